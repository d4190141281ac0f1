#include "events/lookup.h"

#include "events/sampling.h"
#include "events/tracepoint.h"

static int matches_add(struct matches *matches, const char *name, const struct pmu *pmu,
                       const struct pmu_event *counted, struct error *error)
{
        struct match *match = array_push(matches);
        if (!match)
                return error_no_memory(error);

        text_copy(match->name, sizeof(match->name), name);
        match->pmu = pmu;
        match->counted = *counted;
        return 0;
}

/* For an event that was typed without its PMU, and has a namesake on another. */
static int matches_add_qualified(struct matches *matches, const struct event_spec *spec, const struct pmu *pmu,
                                 const struct pmu_event *counted, struct error *error)
{
        char name[EVENT_TEXT_BYTES];

        snprintf(name, sizeof(name), "%s/%s/%s", pmu->name, spec->name, spec->modifier_text);
        return matches_add(matches, name, pmu, counted, error);
}

/* The first that only a PMU could make sense of, or NULL. */
static const struct term *find_pmu_term(const struct event_spec *spec)
{
        ARRAY_FOREACH(term, &spec->terms)
                if (!sampling_has_term(term->key))
                        return term;
        return NULL;
}

static int check_only_sampling_terms(const struct event_spec *spec, struct error *error)
{
        const struct term *term = find_pmu_term(spec);
        if (!term)
                return 0;

        struct suggestion suggestion = { .word = term->key };
        sampling_terms_offer(&suggestion);
        return error_unknown(error, "term", &suggestion);
}

static int find_tracepoints(int root_fd, const struct event_spec *spec, struct matches *matches,
                            struct error *error)
{
        _cleanup_(tracepoints_done) struct tracepoints found = { 0 };

        int r = check_only_sampling_terms(spec, error);
        if (r >= 0)
                r = tracepoints_find(root_fd, spec->name, spec->tracepoint, &found, error);

        /* The name carries no terms or modifiers, since perf sched and its kin look tracepoints up by it. */
        ARRAY_FOREACH(tracepoint, &found) {
                struct pmu_event counted = { .code = { PERF_TYPE_TRACEPOINT, { tracepoint->id } } };

                if (r >= 0)
                        r = matches_add(matches, tracepoint->name, NULL, &counted, error);
        }
        return r;
}

static int find_generic(const struct pmus *pmus, const struct event_spec *spec, const struct event_code *code,
                        struct matches *matches, struct error *error)
{
        const struct pmu_event generic = { .code = *code, .counts_cycles = code_counts_cycles(code) };

        int r = check_only_sampling_terms(spec, error);
        if (r < 0)
                return r;
        if (!pmus->hybrid || code->type == PERF_TYPE_SOFTWARE)
                return matches_add(matches, spec->text, NULL, &generic, error);

        ARRAY_FOREACH(pmu, pmus)
                if (r >= 0 && pmu->is_core) {
                        struct pmu_event counted = generic;

                        pmu_claim_code(pmus, pmu, &counted.code);
                        r = matches_add_qualified(matches, spec, pmu, &counted, error);
                }
        return r;
}

static int error_unknown_name(const struct pmus *pmus, const struct event_spec *spec, struct error *error)
{
        struct suggestion suggestion = { .word = spec->name };
        bool names_pmu = find_pmu_term(spec), has_core = false;
        const char *kind = names_pmu ? "PMU" : "event";

        ARRAY_FOREACH(pmu, pmus) {
                /* By spelling alone, cpu would be nearer to msr than to cpu_core. */
                if (names_pmu && startswith(pmu->name, spec->name)) {
                        text_copy(suggestion.best, sizeof(suggestion.best), pmu->name);
                        return error_unknown(error, kind, &suggestion);
                }
                if (spec->has_slashes)
                        suggestion_offer(&suggestion, pmu->name);
                ARRAY_FOREACH(event, &pmu->events)
                        if (pmu_find_event(pmu, *event))
                                suggestion_offer(&suggestion, *event);
                has_core = has_core || pmu->is_core;
        }

        if (!has_core && streq(spec->name, "cpu") && names_pmu)
                return error_set(error, -EINVAL, "unknown PMU 'cpu': this machine has no hardware counters");
        if (!names_pmu)
                generic_events_offer(&suggestion);
        return error_unknown(error, kind, &suggestion);
}

static int find_sysfs_events(const struct pmus *pmus, const struct event_spec *spec, struct matches *matches,
                             struct error *error)
{
        ARRAY_FOREACH(pmu, pmus) {
                struct pmu_event counted;

                if (!pmu_find_event(pmu, spec->name))
                        continue;
                int r = pmu_encode(pmus, pmu, spec->name, &spec->terms, &counted, error);
                if (r >= 0)
                        r = matches_add_qualified(matches, spec, pmu, &counted, error);
                if (r < 0)
                        return r;
        }

        if (matches->count == 0)
                return error_unknown_name(pmus, spec, error);
        if (matches->count == 1)
                text_copy(matches->items[0].name, sizeof(matches->items[0].name), spec->text);
        return 0;
}

int matches_find(const struct pmus *pmus, const struct event_spec *spec, struct matches *matches,
                 struct error *error)
{
        struct pmu_event counted;
        struct event_code code;

        if (spec->tracepoint[0])
                return find_tracepoints(pmus->root_fd, spec, matches, error);

        const struct pmu *pmu = spec->has_slashes ? pmus_find(pmus, spec->name) : NULL;
        if (pmu) {
                int r = pmu_encode(pmus, pmu, NULL, &spec->terms, &counted, error);
                return r < 0 ? r : matches_add(matches, spec->text, pmu, &counted, error);
        }

        if (generic_event_find(spec->name, &code))
                return find_generic(pmus, spec, &code, matches, error);
        return find_sysfs_events(pmus, spec, matches, error);
}

void matches_done(struct matches *matches)
{
        array_done(matches);
}
