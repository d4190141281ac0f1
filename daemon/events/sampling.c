#include "events/sampling.h"

#include "events/call-graph.h"

#include <time.h>

static const char *const term_keys[] = { "period", "freq", "name", "call-graph", "stack-size", "max-stack" };

bool sampling_has_term(const char *key)
{
        for (size_t i = 0; i < ELEMENTSOF(term_keys); i++)
                if (streq(key, term_keys[i]))
                        return true;
        return false;
}

void sampling_terms_offer(struct suggestion *suggestion)
{
        for (size_t i = 0; i < ELEMENTSOF(term_keys); i++)
                suggestion_offer(suggestion, term_keys[i]);
}

static int parse_rate(const struct terms *terms, struct sampling *sampling, struct error *error)
{
        const struct term *period = terms_find(terms, "period"), *freq = terms_find(terms, "freq");

        if (!period && !freq)
                return 0;
        if (period && freq)
                return error_set(error, -EINVAL, "period= and freq= exclude each other");

        sampling->has_own_rate = true;
        sampling->period = sampling->freq_hz = 0;
        return period ? term_number(period, 1, INT64_MAX, &sampling->period, error)
                      : term_number(freq, 1, INT64_MAX, &sampling->freq_hz, error);
}

static int parse_call_graph(const struct terms *terms, struct call_graph *call_graph, struct error *error)
{
        const struct term *mode = terms_find(terms, "call-graph");
        const struct term *stack = terms_find(terms, "stack-size");
        const struct term *frames = terms_find(terms, "max-stack");
        uint64_t stack_bytes = 0, max_frames = 0;

        int r = mode ? call_graph_parse(mode->value, call_graph, error) : 0;
        if (r >= 0 && stack)
                r = term_number(stack, 1, STACK_BYTES_MAX, &stack_bytes, error);
        if (r >= 0 && frames)
                r = term_number(frames, 1, UINT16_MAX, &max_frames, error);
        if (r < 0)
                return r;

        if (stack && !call_graph_copies_stack(call_graph))
                return error_set(error, -EINVAL, "stack-size= needs auto, unwind or dwarf call graphs");
        if (stack)
                call_graph->stack_bytes = (uint32_t)ALIGN_TO(stack_bytes, 8);
        if (frames)
                call_graph->max_frames = (uint16_t)max_frames;
        return 0;
}

int sampling_parse(const struct event_request *request, const struct event_spec *spec, struct sampling *ret,
                   struct error *error)
{
        const struct term *name = terms_find(&spec->terms, "name");

        *ret = (struct sampling){
                .name = name ? name->value : NULL,
                .freq_hz = request->freq_hz,
                .period = request->period,
                .call_graph = request->call_graph,
                .modifiers = spec->modifiers,
                .idle = request->idle,
        };
        ARRAY_FOREACH(term, &spec->terms)
                if (sampling_has_term(term->key) && !term->value[0])
                        return error_set(error, -EINVAL, "the term '%s' needs a value", term->key);

        int r = parse_rate(&spec->terms, ret, error);
        return r < 0 ? r : parse_call_graph(&spec->terms, &ret->call_graph, error);
}

struct perf_event_attr attr_new_dummy(void)
{
        return (struct perf_event_attr){
                .type = PERF_TYPE_SOFTWARE,
                .size = ATTR_BYTES,
                .config = PERF_COUNT_SW_DUMMY,
                .sample_period = 1,
                .sample_type = SAMPLE_TYPE_COMMON,
                .sample_id_all = true,
                .use_clockid = true,
                .clockid = CLOCK_MONOTONIC,
        };
}

static void apply_rate(const struct sampling *sampling, uint64_t default_period, struct perf_event_attr *attr)
{
        uint64_t period = sampling->period > 0 ? sampling->period : default_period;

        attr->freq = sampling->freq_hz > 0 || period == 0;
        if (attr->freq)
                attr->sample_freq = sampling->freq_hz > 0 ? sampling->freq_hz : DEFAULT_FREQ_HZ;
        else
                attr->sample_period = period;

        /* With this bit and a fixed period, the kernel samples every hit of a software event or a tracepoint. At
         * period 1 that is wanted, and the field carries the weight that some tracepoints give to a hit. */
        if (attr->freq || (attr->type == PERF_TYPE_TRACEPOINT && period == 1))
                attr->sample_type |= PERF_SAMPLE_PERIOD;
}

static void apply_exclusions(uint32_t flags, struct event *event)
{
        struct perf_event_attr *attr = &event->attr;

        if (flags & (MODIFIER_USER | MODIFIER_KERNEL | MODIFIER_HYPERVISOR)) {
                attr->exclude_user = !(flags & MODIFIER_USER);
                attr->exclude_kernel = !(flags & MODIFIER_KERNEL);
                attr->exclude_hv = !(flags & MODIFIER_HYPERVISOR);
        }

        /* Guests are left out unless asked for: perf report warns of samples from them. */
        attr->exclude_guest = !(flags & MODIFIER_GUEST);
        attr->exclude_host = (flags & MODIFIER_GUEST) && !(flags & MODIFIER_HOST);
        event->may_include_guests = !(flags & (MODIFIER_GUEST | MODIFIER_HOST));
}

/* Only the two clocks honour exclude_idle. Other events ignore the bit or refuse it. Counters run on while the CPU
 * idles, so where samples carry their values we need the idle ones, to know how much to leave out. */
void sampling_filter_idle(struct event *event, enum idle_filter filter)
{
        bool by_kernel = filter == IDLE_FILTER_TASK && attr_is_clock(&event->attr) &&
                         !(event->attr.sample_type & PERF_SAMPLE_READ);

        event->attr.exclude_idle = by_kernel;
        event->idle_filter = by_kernel ? IDLE_FILTER_NONE : filter;
}

static void apply_idle(const struct sampling *sampling, bool counts_cycles, struct event *event)
{
        if (sampling->modifiers.flags & MODIFIER_NO_IDLE)
                sampling_filter_idle(event, IDLE_FILTER_TASK);
        else if (!sampling->idle && (attr_is_clock(&event->attr) || counts_cycles))
                sampling_filter_idle(event, IDLE_FILTER_LOOP);
}

static void apply_modifiers(const struct modifiers *modifiers, bool leads, struct event *event)
{
        struct perf_event_attr *attr = &event->attr;

        apply_exclusions(modifiers->flags, event);
        event->highest_precision = modifiers->flags & MODIFIER_HIGHEST_PRECISION;
        event->weak_group = modifiers->flags & MODIFIER_WEAK;
        attr->precise_ip = (event->highest_precision ? PRECISION_MAX : modifiers->precision) & PRECISION_MAX;
        attr->pinned = leads && (modifiers->flags & MODIFIER_PINNED);
        attr->exclusive = leads && (modifiers->flags & MODIFIER_EXCLUSIVE);
        if (modifiers->flags & MODIFIER_READ) {
                attr->sample_type |= PERF_SAMPLE_READ;
                attr->read_format |= PERF_FORMAT_GROUP;
        }
}

/* The member only counts. Readers make samples for it out of the leader's, and look at its attr to see what these
 * hold. */
static void follow_leader(const struct perf_event_attr *leader, struct perf_event_attr *attr)
{
        attr->sample_period = 0;
        attr->read_format = leader->read_format;
        attr->sample_type = leader->sample_type & ~(uint64_t)PERF_SAMPLE_BRANCH_STACK;
        attr->sample_regs_user = leader->sample_regs_user;
        attr->sample_stack_user = leader->sample_stack_user;
        attr->sample_max_stack = leader->sample_max_stack;
        attr->exclude_callchain_user = leader->exclude_callchain_user;
}

int sampling_apply(const struct sampling *sampling, const struct pmu_event *counted, const struct event *leader,
                   struct event *event, struct error *error)
{
        struct perf_event_attr *attr = &event->attr;
        bool is_tracepoint = counted->code.type == PERF_TYPE_TRACEPOINT;

        *attr = attr_new_dummy();
        attr->type = counted->code.type;
        attr->config = counted->code.config[0];
        attr->config1 = counted->code.config[1];
        attr->config2 = counted->code.config[2];
        attr->read_format = PERF_FORMAT_ID | PERF_FORMAT_LOST;
        apply_modifiers(&sampling->modifiers, !leader, event);
        apply_idle(sampling, counted->counts_cycles, event);

        bool only_counts = leader && (leader->attr.sample_type & PERF_SAMPLE_READ) && !sampling->has_own_rate;
        if (only_counts)
                follow_leader(&leader->attr, attr);
        event->may_stop_unwinding = only_counts && leader->may_stop_unwinding;
        attr->sample_type |= PERF_SAMPLE_CGROUP | (is_tracepoint ? PERF_SAMPLE_RAW : 0);
        if (only_counts)
                return 0;

        apply_rate(sampling, is_tracepoint ? 1 : counted->default_period, attr);
        return call_graph_apply(&sampling->call_graph, event, error);
}
