#include "capture-run.h"
#include "unit-cgroup.h"
#include "verbs.h"
#include <inttypes.h>
#include <perfrec/cut.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/mounts.h>
#include <perfrec/quantity.h>
#include <perfrec/value.h>
#include <sys/stat.h>

struct request {
        struct strings settings; /* for the daemon, as KEY=VALUE */
        struct selection past;   /* what --before keeps */
        uint64_t duration_ns, before_ns;
        const char *unit, *recording, *output_path;
        struct cut cut;
};

static void request_done(struct request *request)
{
        strings_done(&request->settings);
        selection_done(&request->past);
}

/* The daemon judges the value. */
static int take_setting(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct request *request = context;

        return strings_addf(&request->settings, "%s=%s", flag->name, value ?: "yes") < 0 ? error_no_memory(error)
                                                                                         : 0;
}

static int take_pids(void *context, __attribute__((unused)) const struct flag *flag, const char *value,
                     struct error *error)
{
        struct request *request = context;
        _cleanup_free_ char *copy = strdup(value);
        uint64_t pid;

        if (!copy)
                return error_no_memory(error);
        for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
                int r = value_parse_number(word, 1, INT32_MAX, &pid, error);
                if (r < 0)
                        return r;
                if (array_append(&request->past.pids, (uint32_t)pid) < 0)
                        return error_no_memory(error);
        }
        return 0;
}

static int take_time(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct request *request = context;

        return value_parse_duration(
                value, streq(flag->name, "before") ? &request->before_ns : &request->duration_ns, error);
}

static int take_unit(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_text(&((struct request *)context)->unit, flag, value, error);
}

static int take_recording(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_text(&((struct request *)context)->recording, flag, value, error);
}

static int take_nothing(__attribute__((unused)) void *context, __attribute__((unused)) const struct flag *flag,
                        __attribute__((unused)) const char *value, __attribute__((unused)) struct error *error)
{
        return 0;
}

static const struct flag capture_flags[] = {
        { "duration", 0, "TIME", "how long (until Ctrl-C)", take_time },
        { "before", 0, "TIME", "add this much of a recording's past", take_time },
        { "recording", 0, "NAME", "the recording for --before (default)", take_recording },
        { "event", 'e', "EVENT", "what to sample (cycles, or else cpu-clock)", take_setting },
        { "freq", 'F', "HZ", "samples per second and CPU (99)", take_setting },
        { "count", 'c', "PERIOD", "sample every so many events instead", take_setting },
        { "call-graph", 0, "MODE", "fp, dwarf, lbr or none (fp)", take_setting },
        { "idle", 0, NULL, "keep time and cycle samples of idle CPUs", take_setting },
        { "cpu", 'C', "CPUS", "only these CPUs, such as 0-3,8", take_setting },
        { "cgroup", 'G', "CGROUP", "only this cgroup and those below it", take_setting },
        { "unit", 0, "UNIT", "only this systemd unit", take_unit },
        { "pid", 'p', "PID[,PID]...", "only these processes and their descendants", take_pids },
        { "mmap-pages", 'm', "SIZE", "each CPU's ring, in pages or as a size", take_setting },
        { "label", 0, "KEY=VALUE", "stored in the file", take_setting },
        /* Habits from perf record, which are the defaults here. */
        { "all-cpus", 'a', NULL, NULL, take_nothing },
        { "with-call-graph", 'g', NULL, NULL, take_nothing },
        { 0 },
};

static int take_output(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_text(&((struct request *)context)->output_path, flag, value, error);
}

static int take_compress(void *context, __attribute__((unused)) const struct flag *flag, const char *value,
                         struct error *error)
{
        uint64_t level = COMPRESSION_NONE;
        int r = value_is_none(value) ? 0 : value_parse_number(value, 1, 19, &level, error);

        ((struct request *)context)->cut.compression_level = (int32_t)level;
        return r;
}

static int take_side_band(void *context, const struct flag *flag, const char *value, struct error *error)
{
        ((struct request *)context)->cut.side_band =
                strcasecmp(value, "all") == 0 ? CUT_SIDE_BAND_ALL : CUT_SIDE_BAND_NEEDED;
        return take_setting(context, flag, value, error);
}

static int take_all_cgroups(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_true(&((struct request *)context)->cut.all_cgroups, flag, value, error);
}

static const struct flag file_flags[] = {
        { "output", 'o', "FILE", "where it goes (perf.data)", take_output },
        { "compress", 0, "LEVEL|none", "zstd level (none)", take_compress },
        { "side-band", 0, "needed|all", "which records of tasks and mappings it gets", take_side_band },
        { "all-cgroups", 0, NULL, "keep the cgroup field in an uncompressed file too", take_all_cgroups },
        { 0 },
};

static int resolve_unit(struct request *request, struct error *error)
{
        _cleanup_free_ char *path = NULL;

        if (strings_value(&request->settings, "cgroup"))
                return error_set(error, -EINVAL, "--unit and --cgroup exclude each other");
        int r = unit_cgroup_find(request->unit, &path, error);
        if (r < 0)
                return r;
        return strings_addf(&request->settings, "cgroup=%s", path) < 0 ? error_no_memory(error) : 0;
}

static json_object *make_parameters(const struct request *request)
{
        json_object *parameters = json_object_new_object();
        json_object *settings = json_set(parameters, "settings", json_object_new_array());
        json_object *pids = json_set(parameters, "pids", json_object_new_array());

        ARRAY_FOREACH(setting, &request->settings)
                json_append(settings, json_object_new_string(*setting));
        ARRAY_FOREACH(pid, &request->past.pids)
                json_append(pids, json_object_new_int64(*pid));
        if (request->duration_ns > 0)
                json_set_u64(parameters, "duration_ns", request->duration_ns);
        return parameters;
}

static int find_recording(const struct cli *cli, const char *name, char **ret_path, struct error *error)
{
        _cleanup_free_ char *store = NULL;

        int r = client_find_store(cli, &store, error);
        if (r < 0)
                return r;
        const char *path = PATH_FORMAT("%s/%s", store, name);
        if (access(path, R_OK | X_OK) < 0)
                return error_set(error, -errno, "--before needs a recording, which --recording can name: %s: %m",
                                 path);
        *ret_path = strdup(path);
        return *ret_path ? 0 : error_no_memory(error);
}

/* The daemon also takes a path that starts with the mount point. */
static int select_cgroup(struct selection *selection, const char *name)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
        char mount[PATH_MAX];

        name += strspn(name, "/");
        const char *below = mounts_find_perf_cgroups(root_fd, mount) < 0 ? NULL : startswith(name, mount);
        if (below && (*below == '/' || *below == '\0'))
                name = below + strspn(below, "/");

        int length = (int)strlen(name);
        while (length > 0 && name[length - 1] == '/')
                length--;
        return length == 0 ? 0 : strings_addf(&selection->cgroups, "/%.*s", length, name);
}

/* Done as soon as the capture runs, since retention may delete the files before it ends. */
static int gather_past(struct request *request, const struct capture_run *run, const char *folder,
                       struct inputs *inputs, struct error *error)
{
        struct selection *past = &request->past;
        const char *cpus = strings_value(&request->settings, "cpu"),
                   *cgroup = strings_value(&request->settings, "cgroup");

        past->since_ns = saturating_sub(run->start_ns, request->before_ns);
        past->until_ns = run->start_ns + 1;
        if (cpus)
                (void)cpuset_parse(cpus, &past->cpus);
        if (cgroup && select_cgroup(past, cgroup) < 0)
                return error_no_memory(error);
        client_flush(run->cli);
        return inputs_add(inputs, folder, past, error);
}

/* Makes a file beside the output, and returns its descriptor. */
static int create_draft(const char *path, char draft[static PATH_MAX], struct error *error)
{
        struct stat status;

        if (stat(path, &status) >= 0 && !S_ISREG(status.st_mode))
                return error_set(error, -EEXIST, "Cannot write %s: it is not a regular file", path);
        int fd = mkostemp(path_format(draft, "%s.XXXXXX", path), O_CLOEXEC);
        return fd < 0 ? error_set(error, -errno, "Cannot write %s: %m", path) : fd;
}

static int check_output(const char *path, struct error *error)
{
        char draft[PATH_MAX];
        _cleanup_close_ int fd = create_draft(path, draft, error);

        if (fd >= 0)
                unlink(draft);
        return MIN(fd, 0);
}

/* The sample clock starts anew with each boot, so files of earlier ones can seem to be in the window. */
static struct replay_part past_of_boot(const struct request *request, const struct inputs *past, uint64_t boot)
{
        struct replay_part part = { .selection = &request->past };

        for (size_t i = 0; i < past->count && !part.inputs; i++)
                if (past->items[i].boot == boot) {
                        part.inputs = &past->items[i];
                        part.n_inputs = inputs_count_boot(past, i);
                }

        uint64_t covered_ns = part.inputs ? saturating_sub(request->past.until_ns, part.inputs->start_ns) : 0;
        ARRAY_FOREACH(problem, &past->problems)
                log_warning(0, "%s", *problem);
        if (covered_ns < request->before_ns)
                log_warning(0, "The recording reaches back only %s of the %s asked for.",
                            FORMAT_DURATION(covered_ns), FORMAT_DURATION(request->before_ns));
        return part;
}

static int write_output(const struct request *request, const struct inputs *past, const struct inputs *present,
                        struct error *error)
{
        const struct replay_part parts[] = { past_of_boot(request, past, present->items[0].boot),
                                             { present->items, present->count, &(struct selection){ 0 } } };
        _cleanup_(cut_result_done) struct cut_result result = { 0 };
        struct cut cut = request->cut;
        char draft[PATH_MAX];

        _cleanup_close_ int fd = create_draft(request->output_path, draft, error);
        if (fd < 0)
                return fd;
        cut.parts = parts;
        cut.n_parts = ELEMENTSOF(parts);
        int r = cut_write(&cut, fd, &result, error);
        if (r >= 0 && rename(draft, request->output_path) < 0)
                r = error_set(error, -errno, "Cannot write %s: %m", request->output_path);
        if (r < 0) {
                unlink(draft);
                return r;
        }

        ARRAY_FOREACH(problem, &result.problems)
                log_warning(0, "%s", *problem);
        log_info("Wrote %" PRIu64 " samples (%" PRIu64 " lost, %s) to %s.", result.n_samples, result.n_lost,
                 FORMAT_SIZE(result.file_bytes), request->output_path);
        return 0;
}

static int capture(const struct cli *cli, struct request *request, struct error *error)
{
        _cleanup_(capture_run_done) struct capture_run run = { .cli = cli, .client = CLIENT_INIT, .signal_fd = -1 };
        _cleanup_(inputs_done) struct inputs past = { 0 }, present = { 0 };
        _cleanup_free_ char *past_folder = NULL;

        int r = check_output(request->output_path, error);
        if (r >= 0 && request->unit)
                r = resolve_unit(request, error);
        if (r >= 0 && request->before_ns > 0)
                r = find_recording(cli, request->recording ?: "default", &past_folder, error);
        if (r >= 0)
                r = capture_run_start(&run, make_parameters(request), error);
        if (r >= 0 && past_folder)
                r = gather_past(request, &run, past_folder, &past, error);
        if (r >= 0)
                r = capture_run_wait(&run, request->duration_ns, error);
        if (r >= 0)
                r = inputs_add(&present, run.folder, &(struct selection){ 0 }, error);
        if (r < 0)
                return r;
        if (present.count == 0)
                return error_set(error, -ENODATA, "The daemon left no readable file in %s", run.folder);

        return write_output(request, &past, &present, error);
}

int verb_capture(struct cli *cli, int argc, char **argv, struct error *error)
{
        _cleanup_(request_done) struct request request = { .output_path = "perf.data" };
        const struct usage usage = {
                .synopsis = "perfrec capture [--duration TIME] [--before TIME] [OPTION]... [-o FILE]",
                .summary = "Records other events, or at another rate, for a while, and writes one file.",
                .groups = (const struct flag_group[]){ { NULL, capture_flags, &request },
                                                       { "The file", file_flags, &request },
                                                       { NULL, cli_flags, cli },
                                                       { 0 } },
        };

        int first = flags_parse(&usage, argc, argv, error);
        if (first <= 0)
                return first;
        if (first < argc)
                return error_set(
                        error, -EINVAL,
                        "capture runs no command such as '%s'; name the file with -o, or a process with -p",
                        argv[first]);
        if (request.recording && request.before_ns == 0)
                return error_set(error, -EINVAL, "--recording needs --before");
        return capture(cli, &request, error);
}
