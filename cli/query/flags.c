#include "query/query.h"
#include "query/when.h"

#include <perfrec/file.h>
#include <perfrec/text.h>
#include <perfrec/value.h>

static struct selection *selection_of(void *context)
{
        return &((struct query *)context)->selection;
}

static int take_time(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct query *query = context;
        struct when *when = &query->when;

        if (streq(flag->name, "last")) {
                int r = value_parse_duration(value, &when->length_ns, error);
                if (r < 0)
                        return r;
        } else
                *(flag->letter == 'S' ? &when->since : flag->letter == 'U' ? &when->until : &when->around) = value;

        query->now_wall_ns = query->now_wall_ns ?: clock_read_ns(CLOCK_REALTIME);
        return when_resolve(when, query->now_wall_ns, &query->selection.since_wall_ns,
                            &query->selection.until_wall_ns, error);
}

static int add_text(struct strings *list, const char *text, struct error *error)
{
        if (*text == '\0')
                return error_set(error, -EINVAL, "the value is empty");
        return strings_add(list, text) < 0 ? error_no_memory(error) : 0;
}

/* The files may be another machine's, so the usual mount points count, and not this machine's. */
static int add_cgroup(struct selection *selection, const char *value, struct error *error)
{
        const char *rest = startswith(value, "/sys/fs/cgroup/unified") ?: startswith(value, "/sys/fs/cgroup") ?: startswith(value, "0::") ?: value;
        char *path = PATH_FORMAT("/%s", rest + strspn(rest, "/"));

        if (*value == '\0' || *path == '\0')
                return error_set(error, -EINVAL, "the path is empty or too long");
        for (size_t n = strlen(path); n > 0 && path[n - 1] == '/'; n--)
                path[n - 1] = '\0';
        return strings_add(&selection->cgroups, path) < 0 ? error_no_memory(error) : 0;
}

static int add_unit(struct selection *selection, const char *value, struct error *error)
{
        static const char *const types[] = { ".service", ".scope", ".slice", ".socket", ".mount", ".swap", "*" };
        bool complete = *value == '\0';

        for (size_t i = 0; i < ELEMENTSOF(types); i++)
                complete |= endswith(value, types[i]) != NULL;
        return add_text(&selection->units, complete ? value : PATH_FORMAT("%s.service", value), error);
}

/* Blanks separate too, as pidof and pgrep give them. */
static int add_pids(struct selection *selection, const char *value, struct error *error)
{
        _cleanup_free_ char *copy = strdup(value);
        size_t n_before = selection->pids.count;
        char *rest = copy;
        uint64_t pid;

        for (const char *word; copy && (word = strtok_r(NULL, ", \n", &rest));) {
                int r = value_parse_number(word, 0, INT32_MAX, &pid, error);
                if (r < 0)
                        return r;
                if (array_append(&selection->pids, (uint32_t)pid) < 0)
                        return error_no_memory(error);
        }
        if (!copy)
                return error_no_memory(error);
        return selection->pids.count > n_before ? 0 : error_set(error, -EINVAL, "the value is empty");
}

static int add_cpus(struct selection *selection, const char *value, struct error *error)
{
        struct cpuset cpus;

        if (cpuset_parse(value, &cpus) < 0 || cpuset_count(&cpus) == 0)
                return error_set(error, -EINVAL, "'%s' is not a list of CPUs such as 0-3,8", value);
        CPUSET_FOREACH(cpu, &cpus)
                cpuset_add(&selection->cpus, cpu);
        return 0;
}

/* Commas separate, but for those between the slashes of a PMU's terms. */
static int add_events(struct selection *selection, const char *value, struct error *error)
{
        bool in_terms = false;

        for (const char *end = value;; end++) {
                in_terms ^= *end == '/';
                if (*end != '\0' && (*end != ',' || in_terms))
                        continue;

                int r = add_text(&selection->events, text_strip(PATH_FORMAT("%.*s", (int)(end - value), value)),
                                 error);
                if (r < 0 || *end == '\0')
                        return r;
                value = end + 1;
        }
}

static int take_filter(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct selection *selection = selection_of(context);

        switch (flag->letter) {
        case 'G':
                return add_cgroup(selection, value, error);
        case 'u':
                return add_unit(selection, value, error);
        case 'p':
                return add_pids(selection, value, error);
        case 'C':
                return add_cpus(selection, value, error);
        case 'e':
                return add_events(selection, value, error);
        default:
                return add_text(streq(flag->name, "host") ? &selection->hosts : &selection->names, value, error);
        }
}

static int take_function(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct selection *selection = selection_of(context);

        return add_text(streq(flag->name, "focus") ? &selection->focus : &selection->ignore, value, error);
}

static int take_label(void *context, const struct flag *flag, const char *value, struct error *error)
{
        if (!strchr(value, '='))
                return error_set(error, -EINVAL, "'%s' is not %s", value, flag->argument);
        return add_text(&selection_of(context)->labels, value, error);
}

static int take_recording(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_text(&selection_of(context)->recording, flag, value, error);
}

const struct flag query_flags[] = {
        { "since", 'S', "WHEN", "from this time on: 03:12, -5min, '2026-12-25 03:12 UTC'", take_time },
        { "until", 'U', "WHEN", "before this time", take_time },
        { "last", 0, "TIME", "this much, up to now or --until: 5min", take_time },
        { "around", 0, "WHEN", "five minutes, or as much as --last, with this time in the middle", take_time },
        { "cgroup", 'G', "PATH", "this cgroup and those below it", take_filter },
        { "unit", 'u', "NAME", "this systemd unit", take_filter },
        { "pid", 'p', "PIDS", "these processes or threads", take_filter },
        { "comm", 0, "NAME", "processes or threads of this name", take_filter },
        { "cpu", 'C', "CPUS", "these CPUs", take_filter },
        { "event", 'e', "EVENTS", "these events", take_filter },
        { "focus", 0, "FUNCTION", "the stacks that have this function", take_function },
        { "ignore", 0, "FUNCTION", "the stacks that do not have it", take_function },
        { "recording", 0, "NAME", "this recording (default, or the only one)", take_recording },
        { "host", 0, "NAME", "the files of this host name or machine id", take_filter },
        { "label", 0, "KEY=VALUE", "the files with this label", take_label },
        { 0 },
};
