/* Saves what is shown, as dump would. */
#include "top/top.h"

#include <inttypes.h>
#include <perfrec/cut.h>
#include <perfrec/file.h>

#define NAME_ATTEMPTS_MAX 1000U

/* The names, cgroups and pids that tell the scope's tasks from others. */
struct shown_tasks {
        struct selection lists;
        struct u64map pids;
        size_t count;
};

static void shown_tasks_done(struct shown_tasks *shown)
{
        selection_done(&shown->lists);
        u64map_done(&shown->pids);
}

static int add_once(struct strings *list, const char *text)
{
        return strings_contain(list, text) ? 0 : strings_add(list, text);
}

/* A unit's name would also select the units within it, and no flag selects what is in no unit. */
static int add_task(struct shown_tasks *shown, const struct row *scope, const struct profile_task *task)
{
        struct selection *lists = &shown->lists;

        if (!scope_has_task(scope, task))
                return 0;
        shown->count++;
        if (*scope->unit && add_once(&lists->cgroups, task->cgroup) < 0)
                return -ENOMEM;
        if (scope->kind == ROW_PROCESS && task->pid != 0 && !streq(task->process, PROFILE_UNKNOWN) &&
            add_once(&lists->names, task->process) < 0)
                return -ENOMEM;
        if (scope->kind == ROW_ALL || (scope->kind == ROW_UNIT && *scope->unit) ||
            u64map_get(&shown->pids, task->pid))
                return 0;
        return u64map_put(&shown->pids, task->pid, 1) ?: array_append(&lists->pids, task->pid);
}

static int find_tasks(struct top *top, struct shown_tasks *shown)
{
        const struct row *scope = &top_view(top)->scope.row;
        int r = 0;

        ARRAY_FOREACH(slice, &top->slices) {
                ARRAY_FOREACH(task, &slice->timeline.tasks)
                        r = r ?: add_task(shown, scope, task);
                ARRAY_FOREACH(task, &slice->profile.tasks)
                        r = r ?: add_task(shown, scope, task);
        }
        return r;
}

/* The result borrows its lists from both. */
static struct selection narrow(const struct selection *flags, const struct shown_tasks *shown)
{
        const struct selection *lists = &shown->lists;
        struct selection selection = *flags;
        size_t n_named = 0;

        /* The flags may name threads, and then their processes would be more. */
        ARRAY_FOREACH(pid, &flags->pids)
                n_named += u64map_get(&shown->pids, *pid);
        if (lists->pids.count > 0 && (flags->pids.count == 0 || n_named >= lists->pids.count))
                selection.pids = lists->pids;
        if (lists->cgroups.count > 0)
                selection.cgroups = lists->cgroups;
        if (flags->names.count == 0)
                selection.names = lists->names;
        return selection;
}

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
        _cleanup_(shown_tasks_done) struct shown_tasks shown = { 0 };
        _cleanup_(top_part_done) struct top_part part = { 0 };
        const char *host = top_view(top)->scope.row.host;
        unsigned n_files = 0;

        if (find_tasks(top, &shown) < 0)
                return error_no_memory(answer);
        if (shown.count == 0)
                return error_set(answer, -ENODATA, "Nothing was sampled in this time, so nothing is saved");

        const struct selection selection = narrow(&top->files.profiling.query.selection, &shown);
        int r = top_files_search(&top->files, top->window, answer);
        if (r < 0)
                return r;
        if (top_part_init(&part, &top->files, &selection, top->window, NULL) < 0)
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
