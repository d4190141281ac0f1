/* Drives a task table with records and snapshots. Each step takes a microsecond of the rig's clock. */
#pragma once

#include "fixture.h"

#include <perfrec/clock.h>
#include <perfrec/tasks.h>

struct rig {
        struct task_table *table;
        uint64_t now_ns;
        unsigned n_requests[SNAPSHOT_CGROUPS + 1];
        uint32_t last_pid;
        bool short_of_memory; /* lets records and snapshots fail for that reason */
        struct view last_view;
        ARRAY(struct view *) held;
};

#define RIG(name)                                                                                                  \
        _cleanup_(rig_done) struct rig name##_storage = { 0 };                                                     \
        struct rig *name = rig_start(&name##_storage, true)
#define FILE_RIG(name)                                                                                             \
        _cleanup_(rig_done) struct rig name##_storage = { 0 };                                                     \
        struct rig *name = rig_start(&name##_storage, false)

struct rig *rig_start(struct rig *rig, bool with_client);
void rig_done(struct rig *rig);
/* Lets time pass, and what is due expire. */
void rig_wait(struct rig *rig, uint64_t ns);

/* The head is a record up to its string, which may be NULL. */
int rig_apply(struct rig *rig, const void *head, size_t head_bytes, const char *text, struct binary *binary);
void rig_fork(struct rig *rig, uint32_t pid, uint32_t tid, uint32_t parent_pid, uint32_t parent_tid);
void rig_exit(struct rig *rig, uint32_t pid, uint32_t tid);
void rig_rename(struct rig *rig, uint32_t pid, uint32_t tid, const char *name);
void rig_exec(struct rig *rig, uint32_t pid, const char *name);
void rig_map(struct rig *rig, uint32_t pid, uint64_t start, uint64_t end, const char *path);

/* A snapshot begins now, and ends when it is delivered. */
struct snapshot *rig_begin(struct rig *rig, enum snapshot_kind kind);
/* With a leader, unless the name is NULL. */
struct snapshot *rig_begin_process(struct rig *rig, uint32_t pid, const char *name);
void rig_deliver(struct rig *rig, struct snapshot *snapshot);
void show_thread(struct snapshot *snapshot, uint32_t tid, const char *name);
/* The binary is settled, without an id. */
void show_mapping(struct snapshot *snapshot, enum binary_kind kind, uint64_t start, uint64_t end, const char *path);

/* Held for as long as the rig lives. */
const struct view *rig_view_in(struct rig *rig, uint32_t pid, uint32_t tid, uint64_t cgroup_id);
const struct view *rig_view(struct rig *rig, uint32_t pid, uint32_t tid);
size_t rig_count_living(struct rig *rig);
/* Empty if nothing is known there. */
const char *path_at(const struct space *space, uint64_t address);
bool is_pending(const struct view *view, const struct sample *sample, uint64_t now_ns);
