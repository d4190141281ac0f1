/* What the merge thread sees of a capture of memory, on its way to the job that follows the pages.
 *
 * A copy of the stack at every page fault would cost too much. So one event gives the address of each, and two
 * others sample stacks: see enum memory_event. */
#pragma once

#include <perfrec/array.h>
#include <perfrec/record.h>

enum access_kind {
        ACCESS_NONE,   /* the process has run */
        ACCESS_FAULT,  /* at a page that was absent */
        ACCESS_SAMPLE, /* the stack of the last fault at this address */
        ACCESS_WRITE,  /* a CPU sample of code that fills memory, at a page that took no fault */
};

struct access {
        enum access_kind kind;
        uint32_t pid;
        uint64_t address, time_ns;
        uint64_t tag; /* of the last two kinds */
};

struct accesses {
        struct access *items;
        size_t count, capacity;
};

/* Until the end says what a sample weighs, its period holds a tag that no other has. The low bits are the faults or
 * the nanoseconds that it stands for, and whether it is a write. */
#define TAG_IS_WRITE (UINT64_C(1) << 31)
static inline uint32_t tag_period(uint64_t tag)
{
        return (uint32_t)(tag % TAG_IS_WRITE);
}

struct fault_log;

/* NULL without memory. */
struct fault_log *fault_log_new(void);
void fault_log_free(struct fault_log *log);

/* For the merge thread. Both return -ENOBUFS if the log is full. */

/* Takes a sample of MEMORY_EVENT_FAULTS, which does not start with a struct sample_head. */
int fault_log_add_fault(struct fault_log *log, const struct perf_event_header *record);
/* Takes a sample of one of the other two events. Returns 1 if it has tagged it for the file, and 0 if it is of no
 * use. */
int fault_log_add_sample(struct fault_log *log, struct sample *sample, bool is_of_clock);

/* For any thread. */

/* The caller frees them. */
struct accesses fault_log_take(struct fault_log *log);

/* Records that have cost time and are in no file, since the last call. */
struct fault_log_work {
        uint64_t n_faults, n_samples;
};

struct fault_log_work fault_log_take_work(struct fault_log *log);
