#include "trigger/save.h"
#include <perfrec/cut.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/own-record.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <sys/eventfd.h>
#include <systemd/sd-id128.h>

#define NARROWINGS_MAX 16U
/* So that one capture does not push out all the others. */
#define FILES_PER_BUDGET 2U
/* So much of the recording before an incident shows its usual level. */
#define USUAL_NS (10 * NS_PER_MINUTE)

struct stretch {
        struct selection selection;
        struct inputs inputs;
};

/* The recording, the raised capture, and the recording again if that ended early. */
struct stretches {
        struct stretch all[3];
        struct replay_part parts[3];
        size_t count;
};

static void stretches_done(struct stretches *stretches)
{
        for (size_t i = 0; i < ELEMENTSOF(stretches->all); i++)
                inputs_done(&stretches->all[i].inputs);
}

/* The sample clock begins anew with each boot, so an earlier one may have files of the same times. */
static struct replay_part part_of_this_boot(const struct stretch *stretch)
{
        const struct inputs *inputs = &stretch->inputs;
        struct replay_part part = { .selection = &stretch->selection };
        sd_id128_t boot_id;

        bool known = sd_id128_get_boot(&boot_id) >= 0;
        for (size_t first = 0; first < inputs->count; first += inputs_count_boot(inputs, first)) {
                const char *theirs = strings_value(&inputs->items[first].facts, FACT_BOOT_ID);

                if (!known || (theirs && streq(theirs, SD_ID128_TO_STRING(boot_id)))) {
                        part.inputs = &inputs->items[first];
                        part.n_inputs = inputs_count_boot(inputs, first);
                }
        }
        return part;
}

/* Returns the number of its files. */
static int add_stretch(struct stretches *stretches, const char *path, uint64_t since_ns, uint64_t until_ns,
                       struct error *error)
{
        struct stretch *stretch = &stretches->all[stretches->count];

        if (since_ns >= until_ns)
                return 0;
        stretch->selection = (struct selection){ .since_ns = since_ns, .until_ns = until_ns };
        int r = inputs_add(&stretch->inputs, path, &stretch->selection, error);
        if (r < 0)
                return r;
        stretches->parts[stretches->count] = part_of_this_boot(stretch);
        return (int)stretches->parts[stretches->count++].n_inputs;
}

static int find_stretches(const struct save *save, struct stretches *stretches, struct error *error)
{
        struct time_span raised = { MIN(save->raised.since_ns, save->window.until_ns),
                                    MIN(save->raised.until_ns, save->window.until_ns) };
        uint64_t rest_ns = save->window.since_ns;

        if (*save->raised_path) {
                int r = add_stretch(stretches, save->recording_path, rest_ns, raised.since_ns, error);
                if (r < 0)
                        return r;
                rest_ns = add_stretch(stretches, save->raised_path, raised.since_ns, raised.until_ns, error) > 0
                                  ? raised.until_ns
                                  : raised.since_ns;
        }
        return add_stretch(stretches, save->recording_path, rest_ns, save->window.until_ns, error);
}

static bool is_bound_by_keep_free(const struct save *save)
{
        return save->room_bytes < save->keep.max_bytes / FILES_PER_BUDGET;
}

static const char *describe_limit(const struct save *save, char text[static PATH_MAX])
{
        return is_bound_by_keep_free(save)
                       ? path_format(text, "the %s that keep-free leaves", FORMAT_SIZE(save->room_bytes))
                       : path_format(text, "half of keep = %s", FORMAT_SIZE(save->keep.max_bytes));
}

/* The store makes room as the file grows, for the budget and for the reserve. */
static int on_grown(void *context, uint64_t file_bytes)
{
        struct save *save = context;

        save->n_bytes = file_bytes;
        if (file_bytes > MIN(save->room_bytes, save->keep.max_bytes / FILES_PER_BUDGET))
                return error_set(&save->error, -EFBIG, "even a moment is larger than %s",
                                 describe_limit(save, (char[PATH_MAX]){ 0 }));
        store_report_open(save->store, save->folder, &save->file, file_bytes);
        return 0;
}

static int write_window(struct save *save, int fd)
{
        _cleanup_(stretches_done) struct stretches stretches = { 0 };
        _cleanup_(cut_result_done) struct cut_result result = { 0 };

        int r = find_stretches(save, &stretches, &save->error);
        if (r < 0)
                return r;

        const struct cut cut = { .parts = stretches.parts,
                                 .n_parts = stretches.count,
                                 .compression_level = save->compression_level,
                                 .facts = &save->facts,
                                 .grown = on_grown,
                                 .context = save };
        r = cut_write(&cut, fd, &result, &save->error);
        if (r >= 0)
                r = on_grown(save, result.file_bytes);
        if (r < 0)
                return r;
        ARRAY_FOREACH(problem, &result.problems)
                log_recording(LOG_WARNING, save->folder, "store-error", "%s", *problem);

        /* Synced before it has its name, so that no crash leaves a torn one. */
        if (fsync(fd) < 0)
                return error_set(&save->error, -errno, "cannot sync the file: %m");
        save->n_samples = result.n_samples;
        save->start_wall_ns = result.start.wall_ns;
        return 0;
}

static bool is_disk_full(int code)
{
        return code == -ENOSPC || code == -EDQUOT;
}

static int note_shortening(struct save *save, int code)
{
        const char *limit = is_bound_by_keep_free(save) ? "keep-free" : "the trigger's keep";

        log_recording(LOG_WARNING, save->folder, "capture-shortened", "Shortening a capture to fit into %s.",
                      is_disk_full(code) ? "what is free" : describe_limit(save, (char[PATH_MAX]){ 0 }));
        if (strings_addf(&save->facts, FACT_NOTE "=shortened to fit %s", is_disk_full(code) ? "the disk" : limit) <
            0)
                return error_no_memory(&save->error);
        return 0;
}

/* The window closes in on the instant of firing until it fits. */
static int write_within_budget(struct save *save, int fd)
{
        uint64_t fired_ns = save->fired.sample_ns;

        save->room_bytes = store_usage(save->store, save->folder).max_capture_bytes;
        for (unsigned i = 0;; i++) {
                int r = write_window(save, fd);
                if ((r != -EFBIG && !is_disk_full(r)) || i == NARROWINGS_MAX)
                        return r;
                if (is_disk_full(r))
                        store_report_full(save->store, save->folder);
                if (i == 0 && (r = note_shortening(save, r)) < 0)
                        return r;

                save->window.since_ns += (fired_ns - save->window.since_ns) / 2;
                save->window.until_ns -= (save->window.until_ns - fired_ns) / 2;
                if (ftruncate(fd, 0) < 0 || lseek(fd, 0, SEEK_SET) < 0)
                        return error_set(&save->error, -errno, "cannot empty the file: %m");
        }
}

/* One save runs at a time, so an unfinished file is what a crash left. Gives the least name of a new file:
 * retention goes by names, and windows may begin together. */
static int survey_folder(int folder_fd, uint64_t *ret_least_wall_ns)
{
        _cleanup_(store_files_done) struct store_files files = { 0 };
        uint64_t next_wall_ns = 0;

        int r = store_list(folder_fd, ".", &files);
        if (r < 0)
                return r;
        ARRAY_FOREACH(file, &files)
                if (file->state == STORE_NEW)
                        (void)store_remove(folder_fd, *file);
                else
                        next_wall_ns = saturating_add(file->start_wall_ns, NS_PER_US);
        *ret_least_wall_ns = next_wall_ns;
        return 0;
}

/* Only the cut finds out where the file starts. */
static int name_file(struct save *save, int folder_fd, uint64_t least_wall_ns)
{
        struct store_file named = { MAX(save->start_wall_ns, least_wall_ns) / NS_PER_US * NS_PER_US, STORE_CLOSED };

        if (renameat(folder_fd, STORE_NAME(save->file), folder_fd, STORE_NAME(named)) < 0)
                return error_set(&save->error, -errno, "cannot rename %s: %m", STORE_NAME(save->file));
        save->file = named;
        return 0;
}

static int save_file(struct save *save)
{
        _cleanup_close_ int folder_fd = store_open_for_writing(save->store, save->folder, &save->error);
        if (folder_fd < 0)
                return folder_fd;

        /* Without the list, the new name could be that of an earlier capture. */
        uint64_t least_wall_ns;
        int r = survey_folder(folder_fd, &least_wall_ns);
        if (r < 0)
                return error_set(&save->error, r, "cannot list %s: %m", save->folder);

        _cleanup_close_ int fd = store_create(folder_fd, save->fired.wall_ns, &save->file);
        if (fd < 0)
                return error_set(&save->error, fd, "cannot create a file in %s: %m", save->folder);

        r = write_within_budget(save, fd);
        store_report_open(save->store, save->folder, NULL, 0);
        if (r >= 0)
                r = name_file(save, folder_fd, least_wall_ns);
        if (r < 0)
                (void)store_remove(folder_fd, save->file);
        return r;
}

/* The window is the one that was asked for, however much of it was saved. */
static void describe_growth(struct save *save, struct time_span window)
{
        _cleanup_(stretches_done) struct stretches stretches = { 0 };
        struct spikes_request request = {
                .window = { MAX(saturating_sub(window.since_ns, USUAL_NS), 1), window.until_ns },
                .incident_since_wall_ns = clock_pair_to_wall(save->fired, window.since_ns),
                .fired_wall_ns = save->fired.wall_ns,
                .kinds = save->kinds,
        };
        struct error ignored;

        text_copy(request.cgroup, sizeof(request.cgroup), save->cgroup);
        if (add_stretch(&stretches, save->recording_path, request.window.since_ns, window.until_ns, &ignored) > 0)
                save->helper_cpu_ns =
                        growth_describe(&request, stretches.parts[0], save->symbols_path, save->growth);
}

static void save_run(struct job *job)
{
        struct save *save = JOB_OWNER(job, struct save, job);
        struct time_span window = save->window;
        int notify_fd = save->notify_fd;

        save->worker = pthread_self();
        save->first_cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        save->result = save_file(save);
        if (save->result >= 0) {
                store_hand_over(save->store, save->folder, save->file);
                describe_growth(save, window);
        }
        if (is_disk_full(save->result))
                store_report_full(save->store, save->folder);
        store_leave(save->store, save->folder);
        save->last_cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        save->is_done = true;
        eventfd_write(notify_fd, 1);
}

int save_start(struct save *save, struct pool *pool, int notify_fd)
{
        int r = store_join(save->store, save->folder);
        if (r < 0)
                return r;

        save->job = (struct job){ .run = save_run, .key = (uintptr_t)save_run, .priority = JOB_NORMAL };
        save->notify_fd = notify_fd;
        pool_submit(pool, &save->job, 0, TIME_NEVER);
        return 0;
}

uint64_t save_cpu_ns(const struct save *save)
{
        uint64_t first_ns = save->first_cpu_ns;
        if (first_ns == 0)
                return 0;

        /* Read first, since the worker goes on to other jobs. */
        uint64_t now_ns = thread_cpu_ns(save->worker);
        return saturating_sub(save->last_cpu_ns ?: now_ns, first_ns) + save->helper_cpu_ns;
}

void save_free(struct save *save)
{
        if (!save)
                return;
        strings_done(&save->facts);
        free(save);
}
