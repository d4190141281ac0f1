/* Makes a flame graph of any bytes, as folded stacks. No weight may get lost, and no name may end the page's
 * script. */
#include "flame/flame.h"
#include "fuzz.h"

/* Returns 0 if the bytes are refused. */
static size_t count_script_ends(const uint8_t *data, size_t n_bytes)
{
        _cleanup_close_ int fd = file_of(data, n_bytes);
        const struct folded_files files = { .items = &(struct folded_file){ (char[]){ "input" }, fd }, .count = 1 };
        _cleanup_(profile_done) struct profile profile = { 0 }, baseline = { 0 };
        _cleanup_(flame_done) struct flame flame = { .title = "title", .notes = &(struct strings){ 0 } };
        _cleanup_free_ char *page = NULL;
        struct error error = { "" };
        size_t page_bytes = 0, count = 0;
        uint64_t total = 0;

        if (profile_read_folded(&files, &(struct folded_files){ 0 }, true, &profile, &baseline, &error) < 0) {
                require(error.text[0] != '\0');
                return 0;
        }

        const struct profile *before = baseline.entries.count > 0 ? &baseline : NULL;
        flame.comparison = comparison_make(&profile, 0, before, 0, false);
        require(flame_init(&flame) >= 0);
        if (flame_read_profile(&flame, &profile, 0, before, 0) == -EOVERFLOW)
                return 0;

        FILE *file = open_memstream(&page, &page_bytes);
        require(file && flame_finish(&flame) >= 0);
        flame_write_page(&flame, file);
        require(fclose(file) == 0);
        ARRAY_FOREACH(node, &flame.nodes)
                total += node->self[SIDE_PROFILE];
        require(total == profile.events.items[0].period);
        for (const char *rest = page; (rest = strcasestr(rest, "</script")); rest++)
                count++;
        return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        size_t count = count_script_ends(data, n_bytes);

        require(count == 0 || count == count_script_ends((const uint8_t *)"a 1", strlen("a 1")));
        return 0;
}
