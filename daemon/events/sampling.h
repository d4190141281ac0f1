/* How an event is sampled: all of its attr but what it counts. */
#pragma once

#include "events/event.h"
#include "events/pmu.h"

/* What an event's own terms say, over the request. */
struct sampling {
        const char *name;         /* NULL without name=; points into the terms */
        uint64_t freq_hz, period; /* at most one is set */
        bool has_own_rate;
        struct call_graph call_graph;
        struct modifiers modifiers;
        bool idle;
};

/* Whether this is one of the terms that every event takes. */
bool sampling_has_term(const char *key);
void sampling_terms_offer(struct suggestion *suggestion);
int sampling_parse(const struct event_request *request, const struct event_spec *spec, struct sampling *ret,
                   struct error *error);

/* Sets the attr and the flags of an event that has no leader, or else of a member of the leader's group. */
int sampling_apply(const struct sampling *sampling, const struct pmu_event *counted, const struct event *leader,
                   struct event *event, struct error *error);

/* A dummy event with the layout and the clock that all of ours share, and nothing that Linux 5.4 lacks. */
struct perf_event_attr attr_new_dummy(void);

/* Decides whether the kernel or we leave out the event's idle samples, if anyone does. */
void sampling_filter_idle(struct event *event, enum idle_filter filter);
