/* Processes and their threads: who is alive, who is in grace, and who has been asked for. */
#pragma once

#include "process-cgroup.h"
#include "space.h"
#include <sys/queue.h>

#define THREADS_MAX 524288U

/* One image of a process, which an exec replaces. It is incomplete while its space has a backfill. */
struct process {
        uint32_t pid, parent_pid;
        uint64_t serial;
        char name[COMM_BYTES];
        struct live_space space;
        struct process_cgroup cgroup;
        uint64_t start_ns;    /* 0 if we did not see it start */
        uint64_t next_ask_ns; /* 0 if no answer is due */
        uint32_t references;  /* one from each thread */
        bool leader_exited;
        LIST_HEAD(, thread) threads;
};

struct thread {
        struct process *process;
        uint64_t serial;
        char name[COMM_BYTES];
        struct cgroup_entry *cgroup; /* of its last sample, which saves the next one a lookup */
        uint32_t tid;
        bool exited;
        bool reuses_tid;   /* its fork displaced another thread from the table */
        uint64_t alive_ns; /* when it was first seen, or last shown by a snapshot */
        uint64_t exit_ns;
        LIST_ENTRY(thread) siblings;
        TAILQ_ENTRY(thread) grace;
};

struct processes {
        const struct task_table_client *client;
        struct u64map by_pid, threads;
        TAILQ_HEAD(, thread) exited; /* oldest first */
        bool asks_for_cgroups;
        uint64_t last_serial;
        uint64_t known_from_ns; /* of what happened before, records were lost or exits have been forgotten */
};

/* 0 is the idle task or one outside our pid namespace, and -1 one that has lost its id on the way out. */
static inline bool id_is_task(uint32_t id)
{
        return id != 0 && id != UINT32_MAX;
}

static inline struct process *processes_find(const struct processes *all, uint32_t pid)
{
        return u64map_get_pointer(&all->by_pid, pid);
}

static inline struct thread *processes_find_thread(const struct processes *all, uint32_t tid)
{
        return u64map_get_pointer(&all->threads, tid);
}

void processes_init(struct processes *all, const struct task_table_client *client);
/* Forgets every task, and frees all memory. */
void processes_clear(struct processes *all);
void processes_expire(struct processes *all, uint64_t time_ns);

/* Finds the thread in the current image of the process. Adds what is missing, a process as incomplete. */
int processes_ensure(struct processes *all, uint32_t pid, uint32_t tid, uint64_t time_ns, struct thread **ret);
/* Does nothing while an answer is due. */
void processes_ask(struct processes *all, struct process *process, uint64_t time_ns);

int processes_fork(struct processes *all, const struct record_task *record, uint64_t time_ns);
int processes_exit(struct processes *all, const struct record_task *record, uint64_t time_ns);
int processes_comm(struct processes *all, const struct record_comm *record, uint64_t time_ns);
int processes_map(struct processes *all, uint32_t pid, uint32_t tid, const struct mapping *mapping,
                  uint64_t time_ns);
int processes_apply_snapshot(struct processes *all, const struct snapshot *snapshot);

/* Starts the thread's grace, unless that has started. */
void processes_retire(struct processes *all, struct thread *thread, uint64_t time_ns);

static inline void name_copy(char name[static COMM_BYTES], const char *text)
{
        size_t length = strnlen(text, COMM_BYTES - 1);

        memcpy(name, text, length);
        memset(name + length, 0, COMM_BYTES - length);
}
