/* From event names in perf's spelling to attrs that this kernel accepts. */
#pragma once

#include "events/idle-filter.h"
#include "events/multiplexing.h"
#include <perfrec/attrs.h>
#include <perfrec/cpuset.h>
#include <perfrec/error.h>
#include <perfrec/record.h>
#include <perfrec/strings.h>

#define DEFAULT_FREQ_HZ 99U
#define EVENTS_MAX 1024U

/* Every event has these, so all samples start alike and all other records end alike. */
#define SAMPLE_TYPE_COMMON                                                                                         \
        (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU)

enum call_graph_mode {
        CALL_GRAPH_AUTO,
        CALL_GRAPH_FP,
        CALL_GRAPH_UNWIND,
        CALL_GRAPH_DWARF,
        CALL_GRAPH_LBR,
        CALL_GRAPH_NONE,
};

struct call_graph {
        enum call_graph_mode mode;
        uint32_t stack_bytes; /* auto, unwind and dwarf: how much stack is copied */
        uint16_t max_frames;  /* fp: 0 for the kernel's limit */
};

/* What the user asked for. */
struct event_request {
        struct strings specs;     /* one per -e, each perhaps a list; none means the default event */
        uint64_t freq_hz, period; /* at most one is set; with neither, each event has its own default */
        struct call_graph call_graph;
        bool memory;                   /* of a capture: the events are those of enum memory_event */
        bool idle;                     /* keep time and cycle samples of the idle loop */
        uint64_t off_cpu_threshold_ns; /* above 0, an event that times sleeps follows the others */
};

/* The events of a capture of memory, in their order. The first two are laid out alike. */
enum memory_event {
        MEMORY_EVENT_STACKS, /* samples faults as they end; the file's event */
        MEMORY_EVENT_CLOCK,
        MEMORY_EVENT_FAULTS, /* has the address of each as it begins, and no stack */
};

struct event {
        char *name;
        struct perf_event_attr attr;
        /* An event alone has 1, a group's leader the size of the group, and the members, which follow it, 0. */
        uint32_t group_size;
        char *group_name;   /* may be NULL */
        struct cpuset cpus; /* where its PMU counts; empty for everywhere */
        enum idle_filter idle_filter;
        bool times_sleeps;       /* it samples context switches, which the stream makes into time off the CPU */
        bool may_stop_unwinding; /* it unwinds by our default, and not by the user's wish */
        bool highest_precision;  /* :P */
        bool weak_group;         /* :W */
        bool may_include_guests; /* attr.exclude_guest is our default and not the user's wish */
        char *fallback_name;     /* what it is called if cpu-clock takes its place; NULL if nothing may */
        struct multiplexing multiplexing; /* of a leader, once it is open */
};

/* All zeroes is an empty list. */
struct event_list {
        struct event *items;
        size_t count, capacity;
};

/* Set where a group has an event that must get one of a PMU's counters. */
#define READ_FORMAT_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

void event_list_done(struct event_list *list);

/* "auto[,BYTES]", "fp[,FRAMES]", "unwind[,BYTES]", "dwarf[,BYTES]", "lbr" or "none". */
int call_graph_parse(const char *text, struct call_graph *ret, struct error *error);

/* Parses the request, looking names up below the root: "/", or a tree shaped like it. Opens no event.
 * -EINVAL means that the request is wrong; other codes that this machine or this user cannot tell. */
int event_list_parse(const struct event_request *request, int root_fd, struct event_list *ret, struct error *error);

/* Tries the events out on a CPU of this set, disabled, and changes their attrs to what the kernel grants: it drops
 * what an older kernel lacks, clamps rates, and falls back from cycles to cpu-clock. Each change that alters what
 * is recorded adds a sentence to the notes. */
int event_list_negotiate(struct event_list *list, const struct cpuset *online, int root_fd, struct strings *notes,
                         struct error *error);

/* Opens one event, disabled if it leads a group, and returns its descriptor. Either of the last two may be -1.
 * -ENODEV means that the CPU is offline. A refusal names the capability, sysctl or limit behind it. */
int event_open(const struct event *event, uint32_t cpu, int cgroup_fd, int leader_fd, struct error *error);

/* A dummy event that owns a ring and wakes its reader every so many bytes. Reading it gives its count, its time
 * enabled and, where attr.read_format has PERF_FORMAT_LOST after negotiation, the records that it lost.
 * With side_band it reports mmap2, comm, task, ksymbol and cgroup records. */
int event_list_add_dummy(struct event_list *list, bool side_band, uint32_t wakeup_bytes);
