/* Processes and their threads: who is alive, who is in grace, and who has been asked for. */
#pragma once

#include "process-cgroup.h"
#include "space.h"
#include <sys/queue.h>

#define THREADS_MAX 524288U

/* Views that wait for a snapshot to confirm what the table believed when they were taken. */
struct check {
        struct live_space space; /* has nothing but their backfill, or not even that if the check is unused */
        struct maps *unconfirmed;
        uint64_t first_view_ns, last_view_ns, n_rounds;
};

/* Of a process that may have changed unseen. */
struct doubt {
        struct check checks[2];   /* the newer first */
        struct live_space recent; /* what records have mapped since a loss ended */
        uint64_t recent_from_ns;  /* when that was */
        uint64_t mapped_ns;       /* of the last of those records */
};

/* One image of a process, which an exec replaces. It is incomplete while its space has a backfill. */
struct process {
        uint32_t pid, parent_pid;
        uint64_t serial;
        char name[COMM_BYTES];
        struct live_space space;
        struct process_cgroup cgroup;
        uint64_t start_ns;    /* 0 if we did not see it start */
        uint64_t next_ask_ns; /* 0 if no answer is due */
        uint64_t complete_ns; /* it is in doubt if a loss ended later */
        uint64_t seen_ns;     /* when it was first seen, or last shown by a snapshot */
        uint32_t references;  /* one from each thread */
        bool leader_exited, was_scanned;
        struct {
                uint64_t start, end;
        } reused; /* spans all addresses that have held different code */
        struct doubt doubt;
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
        uint64_t named_ns;   /* views from before had another name */
        uint64_t renamed_ns; /* of its last COMM record */
        uint64_t n_renames;
        bool is_shown; /* only while a snapshot is applied */
        LIST_ENTRY(thread) siblings;
        TAILQ_ENTRY(thread) grace;
};

struct processes {
        const struct task_table_client *client;
        struct u64map by_pid, threads;
        TAILQ_HEAD(, thread) exited; /* oldest first */
        bool asks_for_cgroups;
        uint64_t last_serial;
        uint64_t known_from_ns;     /* of what happened before, some has been forgotten */
        uint64_t trusted_from_ns;   /* of what happened before, records may have been lost */
        uint64_t sweep_ns;          /* when to look for processes whose exit was lost; 0 for never */
        struct u64map doubted_pids; /* those to ask for in the next round */
        uint64_t n_rounds;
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

static inline bool process_is_doubted(const struct processes *all, const struct process *process)
{
        return process->complete_ns < all->trusted_from_ns;
}

void processes_init(struct processes *all, const struct task_table_client *client);
/* Forgets every task, and frees all memory. */
void processes_clear(struct processes *all);
void processes_expire(struct processes *all, uint64_t time_ns);
/* Puts all processes in doubt, and those that begin before the given time too. */
void processes_lose(struct processes *all, uint64_t until_ns);

/* Finds the thread in the current image of the process. Adds what is missing, a process as incomplete. */
int processes_ensure(struct processes *all, uint32_t pid, uint32_t tid, uint64_t time_ns, struct thread **ret);
/* Does nothing while an answer is due. A process in doubt waits for the next round. */
void processes_ask(struct processes *all, struct process *process, uint64_t time_ns);

int processes_fork(struct processes *all, const struct record_task *record, uint64_t time_ns);
int processes_exit(struct processes *all, const struct record_task *record, uint64_t time_ns);
int processes_comm(struct processes *all, const struct record_comm *record, uint64_t time_ns);
int processes_map(struct processes *all, uint32_t pid, uint32_t tid, const struct mapping *mapping,
                  uint64_t time_ns);
int processes_apply_snapshot(struct processes *all, const struct snapshot *snapshot);

/* Starts the thread's grace, unless that has started. */
void processes_retire(struct processes *all, struct thread *thread, uint64_t time_ns);
void processes_revive(struct processes *all, struct thread *thread);
/* Gives the process and its threads new serials. */
void processes_renumber(struct processes *all, struct process *process, uint64_t start_ns);

/* doubt.c */

void processes_ask_for_doubted(struct processes *all);
/* To be called for every record of a mapping, before the process's space gets it. */
int doubt_note_mapping(const struct processes *all, struct process *process, const struct mapping *mapping,
                       uint64_t time_ns);
/* All that a view of a process in doubt gets. May be NULL. */
struct backfill *doubt_view(struct processes *all, struct process *process, uint64_t time_ns);
/* Answers the views, and takes the snapshot's mappings. Threads that it leaves nameless are for the caller to name.
 */
int doubt_apply_snapshot(struct processes *all, struct process *process, const struct snapshot *snapshot,
                         struct live_space *shown);
void doubt_done(struct doubt *doubt);

static inline void name_copy(char name[static COMM_BYTES], const char *text)
{
        size_t length = strnlen(text, COMM_BYTES - 1);

        memcpy(name, text, length);
        memset(name + length, 0, COMM_BYTES - length);
}
