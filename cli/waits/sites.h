/* The places at which programs wait, and which of them hold up no work. */
#pragma once

#include "waits/causes.h"

#include <perfrec/builds.h>
#include <perfrec/interner.h>

#define SITE_NONE UINT32_MAX
/* So much time shows what is usual. */
#define USUAL_NS (10 * NS_PER_MINUTE)

/* Why a wait is set apart, the least certain first. */
enum reason {
        REASON_NONE,
        REASON_NO_STACK,
        REASON_NO_SIGN_OF_WORK,
        REASON_AS_BEFORE,
        REASON_MAIN_LOOP,
        REASON_IDLE,
        REASON_RUNTIME,
        REASON_SLIGHT, /* of CPU pressure */
        REASON_COUNT,
};

/* The processes of one name, blocked in one call from the same functions, or preempted in one function. */
struct site {
        const char *process, *call; /* the second may be NULL */
        enum cause cause;
        enum holdup holdup;
        bool is_sync, is_row_lock, lacks_names;
        uint32_t first_function, n_functions; /* the application's or, without any, the runtime's */
        uint32_t n_own_frames;                /* of the application, with or without names */
        uint64_t ns[SIDE_COUNT], n_samples[SIDE_COUNT];
        struct time_span when[SIDE_COUNT];

        /* What its threads do otherwise; see threads.c. */
        uint32_t n_threads;
        uint64_t in_work_ns, in_loop_ns;
        uint64_t interrupting_ns; /* a weaker sign than those */
        bool was_watched;         /* the baseline would show it, had it been there */

        /* From sites_judge(). */
        enum reason reason;
        bool is_guess;   /* it counts, but would not if it were known to be usual */
        uint32_t holder; /* for a lock, the site that may sync a file while it has the lock; or SITE_NONE */
};

struct site_place {
        uint32_t site;
        uint32_t depth; /* the frames from the outermost to the one that waits, as in wait.n_inner */
};

/* All zeroes is empty. It borrows the profiles, and their texts. */
struct sites {
        ARRAY(struct site) all;
        ARRAY(const char *) functions; /* of each site, the innermost first */
        struct interner keys;
        struct buffer key;
        ARRAY(struct wait_frame) stack;
        struct site_side {
                const struct profile *profile;
                struct wait_frame *frames; /* by function; made at the first use */
                struct interner keys;      /* a stack, its state and a process's name */
                ARRAY(struct site_place) places;
        } sides[SIDE_COUNT];
};

/* Each side is added once. The profile has wall time by thread, in a few buckets. This sorts its entries. */
int sites_add(struct sites *sites, enum side side, struct profile *profile);
/* For an entry that is off the CPU. */
int sites_find(struct sites *sites, enum side which, const struct profile_entry *entry, struct site_place *ret);
/* Whether a baseline could still change a verdict. */
bool sites_have_doubts(const struct sites *sites);
/* After the additions. */
int sites_judge(struct sites *sites);
/* The site at which the entry's time counts: its own, or that of the sync behind which it was queued. */
const struct site *sites_blame(const struct sites *sites, enum side side, const struct site *own,
                               const struct profile_entry *entry);
void sites_done(struct sites *sites);

/* The part of sites_add() that looks at each thread. */
int threads_examine(struct sites *sites, enum side side);

/* Depth 0 is the innermost. Inlined functions are passed over. */
static inline uint32_t stack_function(const struct profile *profile, uint32_t stack, uint32_t depth)
{
        const struct profile_location *location = profile_stack_location(profile, stack, depth);

        return profile_location_frame(profile, location, location->n_frames - 1)->function;
}

static inline bool site_is_in_doubt(const struct site *site)
{
        return site->n_own_frames > 0 && (site->holdup == HOLDUP_UNKNOWN || site->holdup == HOLDUP_LIKELY);
}

/* Widens the span by the entry's bucket. All zeroes is empty. */
static inline void span_add_entry(struct time_span *span, const struct profile *profile,
                                  const struct profile_entry *entry)
{
        span->since_ns = span->until_ns > 0 ? MIN(span->since_ns, entry->wall_ns) : entry->wall_ns;
        span->until_ns = MAX(span->until_ns, saturating_add(entry->wall_ns, profile->bucket_ns));
}

/* Or nearly so. */
static inline bool span_fills_window(struct time_span span, const struct profile *profile)
{
        struct time_span window = profile->coverage.extent;

        return span.until_ns - span.since_ns >= (window.until_ns - window.since_ns) / 4 * 3;
}

/* The same in two profiles. */
static inline uint64_t hash_thread(const struct profile_task *task)
{
        return hash_text((uint64_t)task->pid << 32 | task->tid, task->host);
}
