/* The threads that are off the CPU, each with the sample that was taken as it left. Times must not go back. */
#pragma once

#include <perfrec/u64map.h>
#include <perfrec/view.h>

/* A part of one sleep that has not been reported before. It is borrowed. */
struct sleep_part {
        struct perf_event_header *record; /* with the length of the part as its period */
        const struct view *view;
        uint64_t end_ns;
        bool preempted, is_to_be_unwound;
};

struct sleep_listener {
        void (*report)(void *context, const struct sleep_part *part);
        void *context;
};

/* All zeroes is empty. */
struct sleeps {
        struct u64map by_tid;
        struct u64map expected; /* likewise, those that have no sample yet */
        size_t held_bytes;
        uint64_t threshold_ns;
        bool sums_short;         /* sleeps up to the threshold are sampled, and not left out */
        uint64_t short_ns;       /* of those, since the last that was reported */
        uint64_t blind_until_ns; /* a thread that leaves earlier may come back unseen */
        uint64_t swept_ns;

        /* From a loss until the threads are expected anew: its time, and by tid how far later ones had been
         * reported. */
        uint64_t lost_ns;
        struct u64map reported_ns;
};

/* Takes a sample of a context switch, which has a period. -ENOBUFS if there is no room to keep it. */
int sleeps_begin(struct sleeps *sleeps, const struct sample *sample, const struct view *view);
/* Takes a SWITCH_CPU_WIDE record. */
void sleeps_switch(struct sleeps *sleeps, struct perf_event_header *record, struct sleep_listener listener);
/* Reports, up to this time, the sleeps that have passed the threshold. They go on. */
void sleeps_settle(struct sleeps *sleeps, uint64_t time_ns, struct sleep_listener listener);
/* The same for those that have gone unreported for a second. */
void sleeps_settle_most(struct sleeps *sleeps, uint64_t time_ns, struct sleep_listener listener);
/* The same for those that have gone unreported for long, so that any window of a recording shows them. */
void sleeps_settle_long(struct sleeps *sleeps, uint64_t time_ns, struct sleep_listener listener);

/* The rest is for sleeps whose start no sample has shown, so that their threads have to be read. */

#define STALL_MIN_NS NS_PER_S

struct sleep_span {
        uint64_t start_ns; /* tells it from the thread's other sleeps */
        /* What is to be reported. Where a switch ends the sleep, the second is TIME_NEVER. Otherwise it is a stall,
         * whose times fall behind the stream's by what the thread has spent awake. */
        uint64_t from_ns, until_ns;
};

struct sleep_reading {
        uint32_t tid, cpu;
        uint64_t start_ns;
        uint64_t since_ns, read_ns; /* it had not run between these two */
        const struct perf_event_attr *attr;
        struct perf_event_header *record; /* NULL if it could not be read */
        bool was_awake;                   /* that is why */
        uint64_t until_ns;                /* a stall has lasted so long, as the reading proves; or 0 */
        struct view view;
};

/* Returns 1 if the sleep is new, and then a reading or a cancellation must follow. */
int sleeps_expect(struct sleeps *sleeps, uint32_t tid, struct sleep_span span);
/* Gives the sleep its sample, or a stall another. -ENOBUFS if there is no room to keep it. */
int sleeps_fill(struct sleeps *sleeps, const struct sleep_reading *reading, uint64_t time_ns,
                struct sleep_listener listener);
/* Takes the sample of a context switch before sleeps_begin() does. A sleep that is over cannot wait for its reading
 * any longer, or it would be reported in the midst of the thread's next one. So it gets no frames. */
int sleeps_fill_overdue(struct sleeps *sleeps, const struct perf_event_attr *attr, const struct sample *sample,
                        const struct view *view, struct sleep_listener listener);
void sleeps_cancel(struct sleeps *sleeps, uint32_t tid, uint64_t start_ns);
/* A stall is known to have lasted longer. Reports it if it is over, or has gone unreported for long. */
void sleeps_extend(struct sleeps *sleeps, uint32_t tid, struct sleep_span span, bool is_over, uint64_t time_ns,
                   struct sleep_listener listener);
void sleeps_settle_one(struct sleeps *sleeps, uint32_t tid, uint64_t time_ns, struct sleep_listener listener);

/* Drops every sleep, since its wakeup may be among lost switches. If its thread is then expected, the reading shows
 * how much of the time since it has slept through. */
void sleeps_lose(struct sleeps *sleeps, uint64_t time_ns);
/* All threads have been expected anew. */
void sleeps_forget_loss(struct sleeps *sleeps);
/* Drops every sleep, and frees all. */
void sleeps_forget(struct sleeps *sleeps);
