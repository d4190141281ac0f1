/* What the merge thread and the job that talks to perfrecd-frames share. */
#pragma once

#include "runtimes/frames-helper.h"
#include "runtimes/runtimes.h"

#define PLAIN_PROCESS_SLOTS 256U

STAILQ_HEAD(chain_requests, chain_request);

/* One image of a process. */
struct runtime_process {
        struct runtimes *runtimes;
        uint64_t serial, loaded_at, first_sample_ns;
        uint32_t pid;
        enum runtime_kind runtime;

        /* Under the lock. */
        TAILQ_ENTRY(runtime_process) use_link, work_link;
        uint64_t sampled_ns, ended_ns; /* the second is 0 while it runs */
        uint32_t tid;
        struct chain_requests requests;
        bool has_work;   /* it is in that list */
        bool is_dropped; /* the merge has let go of it, and the job frees it */
        bool needs_raw_frames, needs_stack;
        struct runtime_failure failure;
        uint64_t retry_ns;

        /* The job's. */
        uint32_t parent_pid;          /* until the first attaching: one that is read and may have its code; or 0 */
        uint64_t helper_serial;       /* of the one that is attached to it, or 0 */
        uint64_t failed_ns, pause_ns; /* its last failure, and the pause after that */
};

TAILQ_HEAD(runtime_processes, runtime_process);

struct runtimes {
        struct runtimes_setup setup;
        atomic_bool is_enabled;
        _Atomic(struct runtime_bpf *) bpf;
        atomic_int bpf_error;
        atomic_size_t n_request_bytes;

        pthread_mutex_t lock;
        struct runtime_processes by_use; /* the one sampled last is in front */
        struct runtime_processes work;
        struct runtime_failure refused; /* the last process for which there was no room */
        uint64_t refused_ns;

        /* The merge thread's. */
        struct u64map by_serial, newest; /* the second is by pid */
        bool has_new_work;
        uint64_t swept_ns;
        /* Processes that had no runtime with these mappings. */
        struct plain_process {
                uint64_t serial, until_ns;
                const struct maps *maps;
        } plain[PLAIN_PROCESS_SLOTS];

        /* For sleeper_read(), which loads it. A negative errno if that has failed, and 0 until then. */
        pthread_mutex_t sleeper_lock;
        int sleeper_program_fd;

        /* The job's, for a turn. A job that reads a sleeper takes one too. */
        pthread_mutex_t turn_lock;
        struct job job;
        struct frames_helper helper;
        struct u64map layout_owners; /* the serial of the image whose layout the BPF program has for a pid */
};

void read_job_run(struct job *job);
/* For any job: the raw frames of a blocked thread, as a sample has them. Returns their size, which may be 0. */
uint32_t read_raw_frames(struct runtimes *runtimes, uint32_t pid, uint32_t tid, const struct user_thread *thread,
                         void *ret, size_t room_bytes);
