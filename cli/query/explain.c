/* Why a query found nothing: which filter emptied it, and what could have been meant. */
#include "query/filtered.h"
#include "query/when.h"

#include <perfrec/file.h>
#include <perfrec/own-record.h>
#include <perfrec/replay.h>
#include <perfrec/text.h>
#include <perfrec/workload.h>

#define NAMES_MAX 16384U
#define NAMES_SHOWN 5U

enum filter {
        BY_EVENT,
        BY_CPU,
        BY_CGROUP,
        BY_UNIT,
        BY_COMM,
        BY_PID,
        FILTER_COUNT
};

static const char *const filter_flags[FILTER_COUNT] = {
        "--event", "--cpu", "--cgroup", "--unit", "--comm", "--pid"
};

/* What the samples of the window have, whatever the other filters say. */
struct survey {
        const struct selection *selection;
        struct selection only[FILTER_COUNT]; /* each borrows one filter */
        bool seen[1U << FILTER_COUNT];       /* by the set of filters that a sample failed */
        struct strings names[FILTER_COUNT];
        struct u64map hashes;
};

static void survey_done(struct survey *survey)
{
        for (enum filter filter = 0; filter < FILTER_COUNT; filter++)
                strings_done(&survey->names[filter]);
        u64map_done(&survey->hashes);
}

/* Returns whether it is new. */
static bool note_name(struct survey *survey, enum filter filter, const char *name)
{
        uint64_t hash = hash_text(filter, name);

        return *name && survey->names[filter].count < NAMES_MAX && !u64map_get(&survey->hashes, hash) &&
               u64map_put(&survey->hashes, hash, true) >= 0 && strings_add(&survey->names[filter], name) >= 0;
}

static int survey_sample(void *context, const struct replay_source *source, struct reader_record *record,
                         const struct view *view)
{
        struct survey *survey = context;
        const struct cpuset *cpus = &survey->selection->cpus;
        const char *event = source->file->events.items[record->event].name,
                   *cgroup = view->cgroup ? view->cgroup->path : NULL;
        const bool passes[FILTER_COUNT] = {
                [BY_EVENT] = selection_has_event(survey->selection, event),
                [BY_CPU] = cpuset_has(cpus, record->sample.cpu) || cpuset_count(cpus) == 0,
                [BY_CGROUP] = selection_has_cgroup(&survey->only[BY_CGROUP], cgroup),
                [BY_UNIT] = selection_has_cgroup(&survey->only[BY_UNIT], cgroup),
                [BY_COMM] = selection_has_task(&survey->only[BY_COMM], view),
                [BY_PID] = selection_has_task(&survey->only[BY_PID], view),
        };
        unsigned failed = 0;

        for (enum filter filter = 0; filter < FILTER_COUNT; filter++)
                failed |= (unsigned)!passes[filter] << filter;
        survey->seen[failed] = true;

        note_name(survey, BY_EVENT, event);
        note_name(survey, BY_COMM, view_leader_name(view));
        note_name(survey, BY_COMM, view_name(view));
        if (cgroup && note_name(survey, BY_CGROUP, cgroup)) {
                struct workload workload = workload_from_cgroup(cgroup);

                note_name(survey, BY_UNIT, workload.unit);
        }
        return 0;
}

static int survey_window(const struct query *query, struct survey *survey, struct error *error)
{
        const struct selection *selection = &query->selection;
        const struct selection window = { .since_wall_ns = selection->since_wall_ns,
                                          .until_wall_ns = selection->until_wall_ns };
        _cleanup_(strings_done) struct strings problems = { 0 };

        survey->selection = selection;
        survey->only[BY_CGROUP].cgroups = selection->cgroups;
        survey->only[BY_UNIT].units = selection->units;
        survey->only[BY_COMM].names = selection->names;
        survey->only[BY_PID].pids = selection->pids;
        return replay_run(&(struct replay_part){ query->inputs.items, query->inputs.count, &window }, 1,
                          &(struct replay_handler){ .context = survey, .sample = survey_sample }, &problems, error);
}

static bool some_sample_passes(const struct survey *survey, unsigned filters)
{
        for (unsigned failed = 0; failed < ELEMENTSOF(survey->seen); failed++)
                if (survey->seen[failed] && (failed & filters) == 0)
                        return true;
        return false;
}

/* Leaves out what most names of a kind have in common: the folders, and a unit's type. */
static char *distinctive_part(const char *name, char part[static PATH_MAX])
{
        char *last = *basename(name) ? basename(path_format(part, "%s", name)) : path_format(part, "%s", name);

        if (cgroup_name_is_unit(last) || endswith(last, ".slice"))
                *strrchr(last, '.') = '\0';
        return last;
}

static bool is_near_any(const struct strings *wanted, const char *name)
{
        char wanted_part[PATH_MAX], name_part[PATH_MAX];
        const char *candidate = distinctive_part(name, name_part);

        ARRAY_FOREACH(one, wanted) {
                struct suggestion suggestion = { .word = distinctive_part(*one, wanted_part) };

                suggestion_offer(&suggestion, candidate);
                if (suggestion.best[0] || (strlen(suggestion.word) > 1 && strcasestr(candidate, suggestion.word)))
                        return true;
        }
        return false;
}

/* The first few, or with `wanted` the first few that are near one of those. */
static char *join(const struct strings *names, const struct strings *wanted, char text[static PATH_MAX])
{
        size_t count = 0;

        *text = '\0';
        ARRAY_FOREACH(name, names)
                if ((!wanted || is_near_any(wanted, *name)) && count++ <= NAMES_SHOWN)
                        path_format(text, "%s%.100s", count > 1 ? PATH_FORMAT("%s, ", text) : "",
                                    count > NAMES_SHOWN ? "..." : *name);
        return text;
}
#define JOINED(names, wanted) join(names, wanted, (char[PATH_MAX]){ 0 })

static int refuse_names(const char *subject, const char *flag, const struct strings *wanted,
                        const struct strings *present, struct error *error)
{
        const char *near = JOINED(present, wanted);

        if (*near)
                return error_set(error, -ENODATA, "No %s matches %s %s; did you mean %s?", subject, flag,
                                 JOINED(wanted, NULL), near);
        return error_set(error, -ENODATA, "No %s matches %s %s; the %ss have %s", subject, flag,
                         JOINED(wanted, NULL), subject,
                         present->count > 0 ? JOINED(present, NULL) : PATH_FORMAT("no %s", flag + strlen("--")));
}

/* Returns 0 if no filter is to blame. */
static int blame_sample_filter(const struct survey *survey, struct error *error)
{
        const struct selection *selection = survey->selection;
        const struct strings *wanted[FILTER_COUNT] = { [BY_EVENT] = &selection->events,
                                                       [BY_CGROUP] = &selection->cgroups,
                                                       [BY_UNIT] = &selection->units,
                                                       [BY_COMM] = &selection->names };

        for (enum filter filter = 0; filter < FILTER_COUNT; filter++)
                if (!some_sample_passes(survey, 1U << filter))
                        return wanted[filter]
                                       ? refuse_names("sample", filter_flags[filter], wanted[filter],
                                                      &survey->names[filter], error)
                                       : error_set(error, -ENODATA, "No sample matches %s", filter_flags[filter]);

        /* Each matches some sample. This leaves as few as it takes to match none together. */
        unsigned culprits = ELEMENTSOF(survey->seen) - 1;
        if (some_sample_passes(survey, culprits))
                return 0;

        _cleanup_(strings_done) struct strings flags = { 0 };
        for (enum filter filter = 0; filter < FILTER_COUNT; filter++)
                if (!some_sample_passes(survey, culprits & ~(1U << filter)))
                        culprits &= ~(1U << filter);
                else if (strings_add(&flags, filter_flags[filter]) < 0)
                        return error_no_memory(error);
        return error_set(error, -ENODATA, "No sample matches all of %s, though each matches some",
                         JOINED(&flags, NULL));
}

/* Returns 0 if no filter is to blame. */
static int blame_file_filter(const struct query *query, struct error *error)
{
        const struct inputs *inputs = &query->inputs;
        const struct selection *selection = &query->selection;
        const struct strings recording = { .items = (char *[]){ PATH_FORMAT("%s", selection->recording ?: "") },
                                           .count = 1 };

        if (inputs->has_wanted_host)
                return inputs->has_wanted_labels
                               ? 0
                               : refuse_names("file", "--label", &selection->labels, &inputs->other_labels, error);
        if (inputs->other_recordings.count > 0)
                return refuse_names("file", "--recording", &recording, &inputs->other_recordings, error);
        return inputs->other_hosts.count > 0
                       ? refuse_names("file", "--host", &selection->hosts, &inputs->other_hosts, error)
                       : 0;
}

int query_explain_missing(const struct query *query, const char *if_some_match, struct error *error)
{
        _cleanup_(survey_done) struct survey survey = { 0 };
        const struct inputs *inputs = &query->inputs;
        uint64_t since_ns = query->selection.since_wall_ns, until_ns = query->selection.until_wall_ns;

        int r = inputs->count > 0 ? filtered_explain_query(query, error) ?: survey_window(query, &survey, error)
                                  : blame_file_filter(query, error);
        if (r >= 0 && survey.seen[0] && if_some_match)
                return error_set(error, -ENODATA, "%s", if_some_match);
        if (r >= 0 && some_sample_passes(&survey, 0))
                r = blame_sample_filter(&survey, error);
        if (r < 0)
                return r;

        bool paused = inputs->count > 0;
        ARRAY_FOREACH(input, inputs)
                paused &= strings_value(&input->facts, FACT_PAUSED) != NULL;
        if (paused)
                return error_set(error, -ENODATA, "The recording was paused for all of that time");

        const char *window = since_ns > 0 && until_ns > 0 ? " --since and --until"
                             : since_ns > 0               ? " --since"
                             : until_ns > 0               ? " --until"
                                                          : "";
        const char *finding = since_ns > query->now_wall_ns ? "That time is in the future"
                              : inputs->count > 0           ? PATH_FORMAT("No sample matches%s", window)
                                                            : "Nothing is recorded for that time";
        if (inputs->oldest_wall_ns == 0 || inputs->has_unseen_dates)
                return error_set(error, -ENODATA, "%s", inputs->count > 0 ? finding : "Found no files that match");
        return error_set(error, -ENODATA, "%s; the files cover %s to %s", finding,
                         FORMAT_WHEN(inputs->oldest_wall_ns),
                         FORMAT_WHEN(query->flushed ? query->now_wall_ns : inputs->newest_wall_ns));
}
