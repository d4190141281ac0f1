/* Saves what is shown, as dump would. */
#include "top/top.h"

#include <inttypes.h>
#include <perfrec/cut.h>
#include <perfrec/file.h>

#define NAME_ATTEMPTS_MAX 1000U

/* Returns a descriptor. */
static int create(const struct top *top, char name[static PATH_MAX])
{
        time_t seconds = (time_t)(top->window.since_ns / NS_PER_S);
        char stem[64] = "./perf-top";
        struct tm local;
        int fd = -EEXIST;

        if (!top->files.lacks_wall_clock && localtime_r(&seconds, &local))
                strftime(stem, sizeof(stem), "./perf-%Y%m%d-%H%M%S", &local);
        for (unsigned i = 1; fd == -EEXIST && i <= NAME_ATTEMPTS_MAX; i++) {
                path_format(name, "%s%s.data", stem, i > 1 ? PATH_FORMAT("-%u", i) : "");
                fd = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
                fd = fd < 0 ? -errno : fd;
        }
        return fd;
}

/* Returns 0 if the boot has nothing that is shown, and else 1. The answer then tells of the file. */
static int save_boot(struct top *top, const struct replay_part *part, struct error *answer)
{
        _cleanup_(cut_result_done) struct cut_result result = { 0 };
        const struct cut cut = { .parts = part, .n_parts = 1, .cancel = top->files.cancel };
        char name[PATH_MAX], folder[PATH_MAX];
        struct error error;

        int fd = create(top, name);
        if (fd < 0)
                return error_set(answer, fd, "Cannot save in %s: %m", getcwd(folder, sizeof(folder)) ?: ".");

        int r = profile_cut_write(&cut, top->files.profiling.symbolizer, fd, &result, &error);
        if (close(fd) < 0 && r >= 0)
                r = error_set(&error, -errno, "%m");
        if (r < 0 || result.n_samples == 0) {
                unlink(name);
                return r < 0 && r != -ENODATA ? error_set(answer, r, "Cannot save %s: %s", name, error.text) : 0;
        }
        error_set(answer, 0, "Saved %" PRIu64 " samples as %s%s", result.n_samples, name,
                  result.problems.count > 0 ? ", without the damaged parts" : "");
        return 1;
}

int top_save(struct top *top, struct error *answer)
{
        _cleanup_(narrowed_done) struct narrowed narrowed = { 0 };
        _cleanup_(top_part_done) struct top_part part = { 0 };
        const char *host = top_view(top)->scope.row.host;
        unsigned n_files = 0;

        ARRAY_FOREACH(slice, &top->slices)
                if (narrowed_add(&narrowed, &top_view(top)->scope.row, &slice->timeline) < 0)
                        return error_no_memory(answer);
        if (narrowed.n_tasks == 0)
                return error_set(answer, -ENODATA, "Nothing was sampled in this time, so nothing is saved");
        narrowed_finish(&narrowed, &top->files.profiling.query.selection);

        int r = top_files_search(&top->files, top->window, answer);
        if (r < 0)
                return r;
        if (top_part_init(&part, &top->files, &narrowed.selection, top->window, NULL) < 0)
                return error_no_memory(answer);

        const struct inputs inputs = { .items = part.inputs.items, .count = part.inputs.count };
        for (size_t first = 0, count; first < inputs.count; first += count) {
                count = inputs_count_boot(&inputs, first);
                if (*host && !streq(host, inputs.items[first].host))
                        continue;
                r = save_boot(top, &(struct replay_part){ inputs.items + first, count, &part.selection }, answer);
                if (r < 0)
                        return r;
                n_files += (unsigned)r;
        }
        if (n_files > 1)
                return error_prefix(answer, 0, "Each of %u boots got a numbered file. The last", n_files);
        return n_files > 0 ? 0 : error_set(answer, -ENODATA, "The files of this time have been deleted");
}
