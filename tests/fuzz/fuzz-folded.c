/* Makes a flame graph of any bytes, as folded stacks. No weight may get lost, and no name may end the page's
 * script. */
#include "../../cli/flame/flame.h"
#include "fuzz.h"

static size_t count_script_ends(struct flame *flame)
{
        _cleanup_free_ char *page = NULL;
        size_t n_bytes = 0, count = 0;
        FILE *file = open_memstream(&page, &n_bytes);

        require(file && flame_finish(flame) >= 0);
        flame_write_page(flame, file);
        require(fclose(file) == 0);
        for (const char *rest = page; (rest = strcasestr(rest, "</script")); rest++)
                count++;
        return count;
}

static void flame_begin(struct flame *flame)
{
        require(flame_init(flame) >= 0);
        flame->title = "title";
        flame->unit = "samples";
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_(flame_done) struct flame flame = { 0 }, empty = { 0 };
        _cleanup_close_ int fd = file_of(data, n_bytes);
        struct error error = { "" };
        uint64_t total = 0;

        flame_begin(&flame);
        if (flame_read_folded(&flame, PATH_FORMAT("/proc/self/fd/%d", fd), FLAME_AFTER, &error) < 0) {
                require(startswith(error.text, "/proc/self/fd/"));
                return 0;
        }

        flame_begin(&empty);
        require(count_script_ends(&flame) == count_script_ends(&empty));
        ARRAY_FOREACH(node, &flame.nodes)
                total += node->self[FLAME_AFTER];
        require(total == flame.total[FLAME_AFTER]);
        return 0;
}
