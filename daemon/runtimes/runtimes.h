/* Follows the sampled processes that have a runtime, and has perfrecd-frames make the chains of their samples. */
#pragma once

#include "binaries/binaries.h"
#include "runtimes/bpf.h"
#include "runtimes/protocol.h"

struct runtimes;

struct runtimes_setup {
        struct pool *pool;
        struct store *store;
        struct binaries *binaries;
        uint32_t n_cpus;
        /* Called on a worker when requests are done. */
        void (*wake)(void *context);
        void *context;
};

/* It reads nothing until it is enabled. NULL without memory. */
struct runtimes *runtimes_new(const struct runtimes_setup *setup);
/* Once the merge has stopped. */
void runtimes_stop(struct runtimes *runtimes);
/* Once the pool has stopped, and the events are closed. */
void runtimes_free(struct runtimes *runtimes);

/* For the manager. */

void runtimes_set_enabled(struct runtimes *runtimes, bool enabled);
/* For events whose samples are unwound. The first call loads it. NULL if it is not to be had, or not wanted. */
struct runtime_bpf *runtimes_bpf(struct runtimes *runtimes);
/* It could not be attached to an event. */
void runtimes_note_bpf_error(struct runtimes *runtimes, int code);
/* What all perfrecd-frames have used so far, and the part of it that follows the rate of samples. */
uint64_t runtimes_helpers_cpu_ns(const struct runtimes *runtimes);
uint64_t runtimes_steady_cpu_ns(const struct runtimes *runtimes);

/* Why a process has only native frames. */
enum runtime_problem {
        RUNTIME_PROBLEM_NONE,
        RUNTIME_PROBLEM_NO_BPF, /* the code is that of runtime_bpf_load(), or of attaching */
        RUNTIME_PROBLEM_UNKNOWN_VERSION,
        RUNTIME_PROBLEM_NOT_STARTED,
        RUNTIME_PROBLEM_UNREADABLE, /* its memory cannot be opened */
        RUNTIME_PROBLEM_STALLED,    /* a read of its memory did not return */
        RUNTIME_PROBLEM_TOO_MANY,
        RUNTIME_PROBLEM_HELPER, /* perfrecd-frames did not start, or failed */
};

#define RUNTIME_FAILURES_MAX 8U

/* The texts are untrusted. */
struct runtime_failure {
        uint32_t pid;
        char name[COMM_BYTES];
        enum runtime_kind runtime;
        char version[RUNTIME_VERSION_BYTES]; /* may be empty */
        enum runtime_problem problem;
        int code;
};

/* Of the processes that were sampled lately and have not exited. */
struct runtimes_health {
        uint32_t n_read[RUNTIME_KINDS], n_failed;
        struct runtime_failure failures[RUNTIME_FAILURES_MAX]; /* those sampled last */
        int bpf_error;                                         /* also 0 if it has not been needed */
        int store_error;                                       /* why the names of functions are not being stored */
};
void runtimes_health(struct runtimes *runtimes, struct runtimes_health *ret);

/* The rest is for the merge thread, and never waits. */

/* One sample on its way through perfrecd-frames. Its owner reads the result once it is done. */
struct chain_request {
        atomic_bool is_done;
        struct frames_chain *chain; /* NULL if there is none */
        struct binary *functions;   /* the table that its language frames are in */

        struct runtimes *runtimes;
        atomic_uint references;
        STAILQ_ENTRY(chain_request) link;
        struct frames_sample *sample;
};

struct runtime_process;

/* NULL unless the task's samples are worth a request. Its binaries must be identified. */
struct runtime_process *runtimes_follow(struct runtimes *runtimes, const struct view *view, uint64_t sample_ns,
                                        uint64_t now_ns);
/* Copies the sample's head and the parts that are needed. NULL if no request can come of it. */
struct chain_request *runtimes_read(struct runtime_process *process, const struct frames_sample *head,
                                    const struct unwind_frame *frames, const void *raw_frames, const void *stack);
/* At any time. */
void chain_request_unref(struct chain_request *request);

/* Learns from a side-band record when an image ends, or may have got a runtime. */
void runtimes_witness(struct runtimes *runtimes, const struct perf_event_header *record, uint64_t now_ns);
/* Ends a round of the merge, whose requests then start together. */
void runtimes_advance(struct runtimes *runtimes, uint64_t now_ns);
/* How far the merge may go from this time in one step, if that is less than usual; else TIME_NEVER. */
uint64_t runtimes_due_ns(const struct runtimes *runtimes, uint64_t reached_ns);
