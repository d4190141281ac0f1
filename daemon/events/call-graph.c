#include "events/call-graph.h"

#include "events/syntax.h"

#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/generic-events.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <perfrec/unwind.h>

#define DWARF_STACK_BYTES 8192U
/* None of it is stored, so more is affordable. PostgreSQL and ripgrep use up to 25K. The default ring holds 18. */
#define UNWIND_STACK_BYTES 28672U

/* The registers that an unwinder starts from, as bits numbered by asm/perf_regs.h. */
#if defined(__x86_64__)
#define UNWIND_REGISTERS UINT64_C(0xff0fff) /* all but ds, es, fs and gs, which the kernel refuses */
#elif defined(__aarch64__)
#define UNWIND_REGISTERS UINT64_C(0x1ffffffff) /* x0 to x30, sp and pc */
#else
#define UNWIND_REGISTERS UINT64_C(0)
#endif

static uint32_t default_stack_bytes(enum call_graph_mode mode)
{
        return mode == CALL_GRAPH_DWARF ? DWARF_STACK_BYTES : UNWIND_STACK_BYTES;
}

static int parse_mode(const char *text, enum call_graph_mode *ret, struct error *error)
{
        static const struct {
                const char *name;
                enum call_graph_mode mode;
        } modes[] = {
                { "fp", CALL_GRAPH_FP },     { "dwarf", CALL_GRAPH_DWARF }, { "lbr", CALL_GRAPH_LBR },
                { "none", CALL_GRAPH_NONE }, { "no", CALL_GRAPH_NONE },     { "unwind", CALL_GRAPH_UNWIND },
                { "auto", CALL_GRAPH_AUTO },
        };
        struct suggestion suggestion = { .word = text };

        for (size_t i = 0; i < ELEMENTSOF(modes); i++) {
                if (strcasecmp(text, modes[i].name) == 0) {
                        *ret = modes[i].mode;
                        return 0;
                }
                suggestion_offer(&suggestion, modes[i].name);
        }
        return error_unknown(error, "call graph mode", &suggestion);
}

static int parse_limit(const char *mode, const char *text, struct call_graph *call_graph, struct error *error)
{
        uint64_t value = 0;
        bool is_number = parse_u64(text, 0, &value) >= 0;

        if (call_graph->mode == CALL_GRAPH_FP) {
                if (!is_number || value == 0 || value > UINT16_MAX)
                        return error_set(error, -EINVAL, "fp takes from 1 to %u frames, not '%s'", UINT16_MAX,
                                         TEXT_ESCAPED(text));
                call_graph->max_frames = (uint16_t)value;
        } else if (call_graph_copies_stack(call_graph)) {
                if ((!is_number && parse_size(text, &value) < 0) || value == 0 || value > STACK_BYTES_MAX)
                        return error_set(error, -EINVAL, "%s copies from 1 to %u bytes of stack, not '%s'", mode,
                                         STACK_BYTES_MAX, TEXT_ESCAPED(text));
                call_graph->stack_bytes = (uint32_t)ALIGN_TO(value, 8);
        } else {
                return error_set(error, -EINVAL,
                                 "only the call graph modes auto, fp, unwind and dwarf take a number");
        }
        return 0;
}

int call_graph_parse(const char *text, struct call_graph *ret, struct error *error)
{
        struct call_graph call_graph = { 0 };

        _cleanup_free_ char *copy = strdup(text);
        if (!copy)
                return error_no_memory(error);

        char *limit = copy;
        const char *mode = text_strip(strsep(&limit, ","));
        int r = parse_mode(mode, &call_graph.mode, error);
        if (r < 0)
                return r;
        if (call_graph_copies_stack(&call_graph))
                call_graph.stack_bytes = default_stack_bytes(call_graph.mode);

        r = limit ? parse_limit(mode, text_strip(limit), &call_graph, error) : 0;
        if (r >= 0)
                *ret = call_graph;
        return r;
}

int call_graph_apply(const struct call_graph *call_graph, struct event *event, struct error *error)
{
        struct perf_event_attr *attr = &event->attr;

        if (call_graph->mode == CALL_GRAPH_NONE)
                return 0;

        attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
        attr->sample_max_stack = call_graph->max_frames;

        if (call_graph->mode == CALL_GRAPH_AUTO && UNWIND_REGISTERS == 0)
                return 0;
        if (call_graph_copies_stack(call_graph)) {
                if (UNWIND_REGISTERS == 0)
                        return error_set(error, -EOPNOTSUPP, "unwind and dwarf call graphs need x86-64 or aarch64");
                attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
                attr->sample_regs_user = call_graph->mode == CALL_GRAPH_DWARF
                                                 ? UNWIND_REGISTERS
                                                 : unwind_register_mask(UNWIND_ARCH_NATIVE);
                attr->sample_stack_user = call_graph->stack_bytes > 0 ? call_graph->stack_bytes
                                                                      : default_stack_bytes(call_graph->mode);
                event->may_stop_unwinding = call_graph->mode == CALL_GRAPH_AUTO;
                attr->exclude_callchain_user = call_graph->mode == CALL_GRAPH_DWARF;
        } else if (call_graph->mode == CALL_GRAPH_LBR) {
                attr->sample_type |= PERF_SAMPLE_BRANCH_STACK;
                attr->branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK |
                                           PERF_SAMPLE_BRANCH_NO_FLAGS | PERF_SAMPLE_BRANCH_NO_CYCLES;
        }
        return 0;
}

uint64_t event_rate_hz(const struct event *event)
{
        const struct perf_event_attr *attr = &event->attr;

        if (attr->freq)
                return attr->sample_freq;
        return attr_is_clock(attr) && attr->sample_period > 0 ? MAX(NS_PER_S / attr->sample_period, 1) : 0;
}

bool event_drop_stack_copy(struct event *event)
{
        if (!TAKE_STRUCT(event->may_stop_unwinding))
                return false;

        attr_drop_stack_copy(&event->attr);
        return true;
}

int event_stop_unwinding(struct event *event, const char *reason, struct strings *notes)
{
        const char *text = PATH_FORMAT("call graphs follow frame pointers %s", reason);

        return !event_drop_stack_copy(event) || strings_contain(notes, text) ? 0 : strings_add(notes, text);
}
