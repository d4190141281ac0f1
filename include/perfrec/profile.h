/* Samples, summed by stack, task, event and time, with names for their code. Part of the library "profile".
 *
 * The tables refer to each other by index, and hold each thing once, but for a stack whose code was mapped in
 * several ways. Every text is untrusted, is never NULL, and
 * belongs to the profile, in which equal texts are one pointer. */
#pragma once

#include <perfrec/coverage.h>
#include <perfrec/cut.h>
#include <perfrec/progress.h>
#include <perfrec/replay.h>
#include <perfrec/runtime.h>
#include <perfrec/symbolizer.h>

#define PROFILE_UNKNOWN "[unknown]"
/* The outermost frame of a stack that was cut at the depth limit. */
#define PROFILE_TRUNCATED "[stack truncated]"
/* A profile whose tables outgrow this fails with -E2BIG. */
#define PROFILE_MAX_BYTES (UINT64_C(4) << 30)

struct profile_binary {
        const char *path;   /* PROFILE_UNKNOWN for addresses outside any mapping */
        const char *name;   /* the last part of the path */
        struct build_id id; /* empty if there is none */
        enum binary_kind kind;
        enum runtime_kind runtime;  /* if it holds language frames */
        uint64_t start, end;        /* around the addresses of its locations */
        enum missing_names missing; /* why some of those have no name */
};

/* One name in one binary. */
struct profile_function {
        const char *name; /* demangled. For all of a binary's unknown code, "[NAME OF THE BINARY]" */
        const char *system_name;
        uint32_t binary;
        bool known;
        bool marked_inlined; /* by a folded stack */
};

struct profile_frame {
        uint32_t function;
        uint32_t line, start_line; /* of the code and of its function; 0 if unknown */
        const char *file;          /* empty if unknown */
};

struct profile_location {
        /* The offset in the file for BINARY_FILE, else the address. Of a caller, one byte before the return. */
        uint64_t address;
        uint32_t binary;
        uint32_t first_frame, n_frames; /* one or more, innermost first; all but the last are inlined */
};

struct profile_stack {
        uint32_t first, depth; /* in stack_locations: one or more, the sampled instruction first */
};

struct profile_task {
        const char *process, *thread; /* PROFILE_UNKNOWN if unknown */
        const char *cgroup, *host;    /* empty if unknown */
        uint32_t pid, tid;            /* 0 unless the options ask for them */
        uint64_t origin;              /* in origins */
};

/* Only the names of the process and the thread, which it borrows from the view. */
static inline struct profile_task profile_task_of_view(const struct view *view, bool thread_names)
{
        const char *thread = view_name(view), *process = view_leader_name(view);

        if (!*thread)
                thread = view->pid == 0 ? "swapper" : PROFILE_UNKNOWN;
        if (!*process)
                process = thread;
        return (struct profile_task){ .process = process, .thread = thread_names ? thread : process };
}

enum profile_time {
        PROFILE_EVENTS, /* each event for itself; off-CPU time only if the selection names events */
        /* These make one event, in nanoseconds, of all that tell such time. */
        PROFILE_ON_CPU,
        PROFILE_OFF_CPU,
        PROFILE_WALL,
        PROFILE_TIME_COUNT,
};

enum profile_state {
        STATE_RUNNING,
        STATE_BLOCKED,
        STATE_PREEMPTED,
        STATE_COUNT,
};

extern const char *const profile_time_names[PROFILE_TIME_COUNT], *const profile_state_names[STATE_COUNT];

static inline bool profile_time_has_sleeps(enum profile_time time)
{
        return time == PROFILE_OFF_CPU || time == PROFILE_WALL;
}

/* What a file has of the time off the CPU. As bits, since files differ. */
enum profile_sleeps {
        SLEEPS_NONE = 1 << 0,
        SLEEPS_STALLS = 1 << 1,
        SLEEPS_ALL = 1 << 2,
};

/* Events of one name are one. Weights of different events must not be added, unless both are nanoseconds. */
struct profile_event {
        const char *name;
        bool nanoseconds, bytes; /* the unit of its period; with neither, that counts events */
        enum profile_time time;
        uint64_t samples, period;
        uint64_t selected_samples, selected_period; /* the same before the selection's focus and ignore */
        uint64_t min_period, max_period;            /* of one sample */
        double sum_of_squares; /* of the periods that were sampled; sleeps are measured instead */
        uint64_t period_by_state[STATE_COUNT];
        uint64_t unknown_samples; /* whose sampled instruction has no name */
};

/* A sleep's period is spread over the buckets that it lasted, and its sample counts in the last. */
struct profile_entry {
        uint32_t stack, task, event;
        enum profile_state state;
        uint64_t wall_ns; /* the start of its bucket, or 0 without buckets. On the sample clock if a file has no
                             other */
        uint64_t samples, period;
};

struct profile {
        ARRAY(struct profile_binary) binaries;
        ARRAY(struct profile_function) functions;
        ARRAY(struct profile_frame) frames;
        ARRAY(struct profile_location) locations;
        ARRAY(uint32_t) stack_locations;
        ARRAY(struct profile_stack) stacks;
        ARRAY(struct profile_task) tasks;
        ARRAY(struct strings) origins;      /* the facts that tell files apart: machine id, boot id and labels */
        ARRAY(struct profile_event) events; /* those with samples, in the order of the files' lists */
        ARRAY(struct profile_event) empty_events; /* the files' others */
        ARRAY(struct profile_entry) entries;

        uint64_t bucket_ns;                   /* 0 without buckets */
        uint64_t first_wall_ns, last_wall_ns; /* of the samples; 0 if the files have no wall clock */
        uint64_t duration_ns;                 /* from the first sample or sleep to the last, even without one */
        struct coverage coverage;             /* of the window */
        uint64_t lost_samples;                /* in the window, of any task and event */
        uint64_t hidden_sleeps;               /* selected off-CPU samples that the options left out */
        uint64_t hidden_stalls;               /* the same; they are not among those */
        enum profile_sleeps sleeps;           /* of all inputs */
        struct u64map sleeps_by_input;        /* by its identity */
        struct strings problems;              /* a message for each damaged input */
        struct u64map texts;

        /* Samples before the selection's focus and ignore, if it has any. Those drop only entries and events. */
        struct {
                uint64_t samples, focused, ignored;
                uint64_t by_hidden_frames; /* which the frames of the profile alone would not have kept, or dropped
                                            */
        } filtered;

        /* Folded stacks have one event and one nameless task. Their counts may have fractions, so both samples and
         * periods are multiplied by this. 0 for a profile of recordings. */
        uint64_t folded_scale;
};

struct profile_options {
        uint64_t bucket_ns; /* buckets start at multiples of it; 0 for none */
        /* If not 0, the buckets' width doubles until the samples span no more than so many. */
        uint32_t max_buckets;
        /* Ascending. Buckets are also divided at these times, and an entry has the start of its part. */
        const uint64_t *cuts_ns;
        size_t n_cuts;
        bool pids;    /* keep pids apart */
        bool threads; /* keep pids and tids apart */
        /* With these, each thread has the name of its process, and each cgroup is empty. */
        bool ignores_thread_names, ignores_cgroups;
        bool runtime_frames; /* keep the frames with which a runtime runs and calls its language's functions */
        /* For a user of functions alone, who gets far fewer stacks: a location stands for all with its functions.
         */
        bool ignores_addresses;
        /* For a user who needs only a sketch of what threads ran: a few of each one's samples stand for the rest.
         */
        bool skips_running;
        enum profile_time time;
        bool cuts_sleeps;          /* to the window, as stalls are; otherwise they sum as in perf, by their ends */
        bool allows_missing_time;  /* a file that lacks a part of that time gives the rest */
        const atomic_bool *cancel; /* ends the build with -ECANCELED; may be NULL */
        bool parallel;             /* read several inputs at once, on all CPUs; the result is the same */
        struct progress *progress; /* may be NULL */
};

/* The focus and ignore of the first part hold for all. They see inlined functions and a runtime's frames, whatever
 * the options and the symbolizer leave out. */
int profile_build(const struct replay_part *parts, size_t n_parts, const struct profile_options *options,
                  struct symbolizer *symbolizer, struct profile *ret, struct error *error);

/* As cut_write(), but it obeys the focus and ignore as that does, for which it uses all CPUs. */
int profile_cut_write(const struct cut *cut, struct symbolizer *symbolizer, int fd, struct cut_result *ret,
                      struct error *error);

/* As patterns_match(), but a word is only a name if it is in brackets, or if all its stars are as in operator*,
 * vector<char*> or (*Server).Serve. */
bool function_patterns_match(const struct strings *patterns, const char *name);

static inline bool selection_filters_functions(const struct selection *selection)
{
        return selection->focus.count + selection->ignore.count > 0;
}

struct folded_file {
        char *name; /* for messages */
        int fd;     /* seekable */
};

struct folded_files {
        struct folded_file *items;
        size_t count, capacity;
};

/* The baseline comes from its own files or, if two counts are allowed and every line has them, from the first of
 * those. Otherwise it stays empty. Both profiles start out empty, and are to be released after a failure too. */
int profile_read_folded(const struct folded_files *files, const struct folded_files *baseline_files,
                        bool allows_pairs, struct profile *profile, struct profile *baseline, struct error *error);

/* Obeys the focus and ignore. Fails only without memory. */
int profile_filter_folded(struct profile *profile, const struct selection *selection);

/* All zeroes is an empty profile. */
void profile_done(struct profile *profile);

/* The profile's copy of the text. NULL without memory. */
const char *profile_text(struct profile *profile, const char *text);

/* A number of samples or a period, with a fraction if folded stacks had any. */
#define COUNT_TEXT_BYTES 32
char *format_count(uint64_t count, uint64_t folded_scale, char text[static COUNT_TEXT_BYTES]);
#define FORMAT_COUNT(owner, count) format_count(count, (owner)->folded_scale, (char[COUNT_TEXT_BYTES]){ 0 })

/* Whether counting samples gives the same answer as adding up their periods. */
static inline bool profile_event_is_steady(const struct profile_event *event)
{
        return event->time == PROFILE_EVENTS && !event->bytes && event->min_period == event->max_period;
}

/* What tops the stack of a thread that is off the CPU. */
static inline const char *profile_state_frame(enum profile_state state)
{
        static const char *const names[] = { [STATE_BLOCKED] = "[blocked]", [STATE_PREEMPTED] = "[preempted]" };

        return names[state];
}

/* What follows the name in a heading, as in "wall time". */
static inline const char *profile_event_suffix(const struct profile_event *event)
{
        return event->time != PROFILE_EVENTS && streq(event->name, profile_time_names[event->time]) ? " time" : "";
}

/* Depth 0 is the sampled instruction. */
static inline const struct profile_location *profile_stack_location(const struct profile *profile, uint32_t stack,
                                                                    uint32_t depth)
{
        return &profile->locations
                        .items[profile->stack_locations.items[profile->stacks.items[stack].first + depth]];
}

/* Index 0 is the innermost. */
static inline const struct profile_frame *
profile_location_frame(const struct profile *profile, const struct profile_location *location, uint32_t index)
{
        return &profile->frames.items[location->first_frame + index];
}
