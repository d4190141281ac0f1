#include "capture/request.h"
#include "client/unit-cgroup.h"
#include "files/cut-file.h"
#include <perfrec/value.h>

void capture_request_done(struct capture_request *request)
{
        strings_done(&request->settings);
        query_done(&request->past);
}

/* The daemon judges the value. */
static int take_setting(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct capture_request *request = context;

        return strings_addf(&request->settings, "%s=%s", flag->name, value ?: "yes") < 0 ? error_no_memory(error)
                                                                                         : 0;
}

/* As the flag of this name that selects from recordings. */
static int take_filter(void *context, const struct flag *flag, const char *value, struct error *error)
{
        const struct flag *same = query_flags;

        while (!streq(same->name, flag->name))
                same++;
        return same->take(&((struct capture_request *)context)->past, same, value, error);
}

static int take_scope(void *context, const struct flag *flag, const char *value, struct error *error)
{
        if (strings_value(&((struct capture_request *)context)->settings, flag->name))
                return error_set(error, -EINVAL, "a capture takes it only once");

        int r = take_filter(context, flag, value, error);
        return r < 0 ? r : take_setting(context, flag, value, error);
}

static int take_time(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct capture_request *request = context;

        return value_parse_duration(
                value, streq(flag->name, "before") ? &request->before_ns : &request->duration_ns, error);
}

static int take_memory(void *context, _unused_ const struct flag *flag, _unused_ const char *value,
                       _unused_ struct error *error)
{
        ((struct capture_request *)context)->memory = true;
        return 0;
}

static int take_nothing(_unused_ void *context, _unused_ const struct flag *flag, _unused_ const char *value,
                        _unused_ struct error *error)
{
        return 0;
}

static const struct flag capture_flags[] = {
        { "duration", 0, "TIME", "how long (until Ctrl-C)", take_time },
        { "before", 0, "TIME", "add this much of a recording's past", take_time },
        { "recording", 0, "NAME", "the recording for --before (default, or the only one)", take_filter },
        { "event", 'e', "EVENT", "what to sample (cpu-clock)", take_setting },
        { "freq", 'F', "HZ", "samples per second and CPU (99)", take_setting },
        { "count", 'c', "PERIOD", "sample every so many events instead", take_setting },
        { "call-graph", 0, "MODE", "auto, fp, unwind, dwarf, lbr or none (auto)", take_setting },
        { "idle", 0, NULL, "keep samples of the idle loop too", take_setting },
        { "off-cpu", 0, "[=TIME]", "also record sleeps, or those longer than this", take_setting },
        { "memory", 0, NULL, "find a leak: growth in bytes, by stack (-o memory.perf.data)", take_memory },
        { "cpu", 'C', "CPUS", "only these CPUs, such as 0-3,8 (all but isolated ones)", take_scope },
        { "cgroup", 'G', "CGROUP", "only this cgroup and those below it", take_scope },
        { "unit", 'u', "UNIT", "only this systemd unit", take_filter },
        { "pid", 'p', "PIDS", "only these processes and their descendants", take_filter },
        { "mmap-pages", 'm', "SIZE", "each CPU's ring, in pages or as a size", take_setting },
        { "label", 0, "KEY=VALUE", "stored in the file", take_setting },
        /* Habits from perf record, which are the defaults here. */
        { "all-cpus", 'a', NULL, NULL, take_nothing },
        { "with-call-graph", 'g', NULL, NULL, take_nothing },
        { 0 },
};

static const struct flag output_flags[] = {
        { "output", 'o', "FILE", "where to write, or - for standard output", flag_set_text },
        { 0 },
};

static int resolve_unit(struct capture_request *request, struct error *error)
{
        struct selection *selection = &request->past.selection;
        _cleanup_free_ char *path = NULL;

        if (selection->units.count + selection->cgroups.count > 1)
                return error_set(error, -EINVAL, "A capture takes one --unit or one --cgroup");
        if (selection->units.count == 0)
                return 0;

        int r = unit_cgroup_find(selection->units.items[0], &path, error);
        if (r < 0)
                return r;
        if (strings_addf(&request->settings, "cgroup=%s", path) < 0 || strings_add(&selection->cgroups, path) < 0)
                return error_no_memory(error);
        return 0;
}

int capture_request_parse(struct capture_request *request, struct cli *cli, struct error *error)
{
        const struct verb_usage usage = {
                .synopsis = "perfrec capture [--duration TIME] [--before TIME] [OPTION]... -o FILE",
                .summary = "Records other events, or at another rate, for a while, and writes one file.",
                .groups = (const struct flag_group[]){ { NULL, capture_flags, request },
                                                       { "Output", output_flags, &request->output },
                                                       { "Format", cut_flags, &request->cut },
                                                       { 0 } },
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;
        if (cli->n_operands > 0)
                return error_set(
                        error, -EINVAL,
                        "capture runs no command such as '%s'; name the file with -o, or a process with -p",
                        cli->operands[0]);
        if (request->past.selection.recording && request->before_ns == 0)
                return error_set(error, -EINVAL, "--recording needs --before");
        if (request->memory && request->before_ns > 0)
                return error_set(error, -EINVAL, "--memory takes no --before, since no recording has page faults");
        if (request->memory && !request->output)
                request->output = "memory.perf.data";
        if (!request->output)
                return error_set(error, -EINVAL, "Name the file to write with -o");

        r = resolve_unit(request, error);
        return r < 0 ? r : 1;
}

json_object *capture_request_parameters(const struct capture_request *request)
{
        json_object *parameters = json_object_new_object();
        json_object *settings = json_set(parameters, "settings", json_object_new_array());
        json_object *pids = json_set(parameters, "pids", json_object_new_array());

        ARRAY_FOREACH(setting, &request->settings)
                json_append(settings, json_object_new_string(*setting));
        if (request->cut.side_band != CUT_SIDE_BAND_AUTO)
                json_append(settings, json_text(request->cut.side_band == CUT_SIDE_BAND_ALL ? "side-band=all"
                                                                                            : "side-band=needed"));
        ARRAY_FOREACH(pid, &request->past.selection.pids)
                json_append(pids, json_object_new_int64(*pid));
        if (request->memory)
                json_set_bool(parameters, "memory", true);
        if (request->duration_ns > 0)
                json_set_u64(parameters, "duration_ns", request->duration_ns);
        return parameters;
}
