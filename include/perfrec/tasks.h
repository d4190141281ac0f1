/* The processes, threads, cgroups and kernel code of a machine, kept up by records in time order. */
#pragma once

#include <perfrec/snapshot.h>
#include <perfrec/view.h>

struct task_table;

/* How the table asks for a snapshot. A table without a client, as for reading a file, waits for none. */
struct task_table_client {
        void (*request)(void *context, enum snapshot_kind kind, uint32_t pid);
        void *context;
};

/* The client may be NULL. Side-band records are complete from the given time on. NULL without memory.
 * The caller then asks for a scan of everything; the table does not ask for the first snapshot of the kernel. */
struct task_table *task_table_new(const struct task_table_client *client, uint64_t trusted_from_ns);
void task_table_free(struct task_table *table);
DEFINE_CLEANUP(struct task_table *, task_table_free)

/* Takes in a FORK, EXIT, COMM, MMAP, MMAP2, KSYMBOL, CGROUP or OWN_CGROUP_PATH record, whose strings are known to
 * end, and passes over others. It reads no trailer. For a mapping the binary may be given, and the table takes its
 * own reference; else it is made from the record. After -ENOMEM or -ENOSPC (a limit) the table knows less, and
 * stays usable. */
int task_table_apply(struct task_table *table, const struct perf_event_header *record, uint64_t time_ns,
                     struct binary *binary);
/* To be called once the records up to the snapshot's end have been applied. */
int task_table_apply_snapshot(struct task_table *table, const struct snapshot *snapshot);
/* Side-band records may be missing from here until the given time. Every process is then in doubt: its views wait
 * until a snapshot confirms what was known of it. The caller asks for a scan of everything, within this time. */
#define RESCAN_INTERVAL_NS (10 * NS_PER_S)
void task_table_lose(struct task_table *table, uint64_t until_ns);
/* Asks for the processes in doubt that have been viewed since the last call. Calling it twice a second answers the
 * views in time, and bounds what a loss that never ends can cost. */
void task_table_ask_for_doubted(struct task_table *table);
/* Optional, for where samples have no cgroup id, or one of the wrong hierarchy. The table then asks for the cgroups
 * of processes. */
void task_table_ask_for_cgroups(struct task_table *table);
/* Optional. Leaves views some time to wait for a snapshot, even if their samples are old. */
void task_table_set_now(struct task_table *table, uint64_t now_ns);
/* Forgets tasks whose grace period is over. Costs nothing per living task. */
void task_table_expire(struct task_table *table, uint64_t time_ns);

/* A borrowed view, valid until the next call on the table. The cgroup id may be 0. What the table does not know, it
 * asks for. Never fails: without memory the view is of an unknown task. */
void task_table_view(struct task_table *table, uint32_t pid, uint32_t tid, uint64_t cgroup_id, uint64_t time_ns,
                     struct view *ret);
/* The same, but at no cost if the view is already that one. It is all zeroes, or from an earlier call. */
void task_table_renew_view(struct task_table *table, uint32_t pid, uint32_t tid, uint64_t cgroup_id,
                           uint64_t time_ns, struct view *view);
/* Shows every living thread that is not in doubt, each leader before its other threads. The visitor must not call
 * the table. */
void task_table_visit(struct task_table *table, void (*visit)(void *context, const struct view *view),
                      void *context);
/* The same for one process. */
void task_table_visit_process(struct task_table *table, uint32_t pid,
                              void (*visit)(void *context, const struct view *view), void *context);

/* The settled binary that task_table_apply() would make of an MMAP or MMAP2 record. NULL without memory. */
struct binary *binary_from_record(const struct record_mmap *record, uint64_t time_ns);
