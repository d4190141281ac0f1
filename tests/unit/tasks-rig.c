#include "tasks-rig.h"

#include <sys/mman.h>

static void note_request(void *context, enum snapshot_kind kind, uint32_t pid)
{
        struct rig *rig = context;

        rig->n_requests[kind]++;
        rig->last_pid = pid;
}

static uint64_t step(struct rig *rig)
{
        return rig->now_ns += NS_PER_US;
}

static void check(const struct rig *rig, int result)
{
        if (!rig->short_of_memory || result != -ENOMEM)
                assert_ok(result);
}

struct rig *rig_start(struct rig *rig, bool with_client)
{
        struct task_table_client client = { note_request, rig };

        rig->now_ns = 100 * NS_PER_S;
        rig->table = task_table_new(with_client ? &client : NULL, rig->now_ns);
        assert_non_null(rig->table);
        return rig;
}

void rig_done(struct rig *rig)
{
        task_table_free(rig->table);
        ARRAY_FOREACH(view, &rig->held) {
                view_release(*view);
                free(*view);
        }
        array_done(&rig->held);
}

void rig_wait(struct rig *rig, uint64_t ns)
{
        rig->now_ns += ns;
        task_table_expire(rig->table, rig->now_ns);
}

int rig_apply(struct rig *rig, const void *head, size_t head_bytes, const char *text, struct binary *binary)
{
        size_t text_bytes = text ? strlen(text) + 1 : 0;
        _cleanup_free_ struct perf_event_header *record = malloc(head_bytes + text_bytes);

        memcpy(record, head, head_bytes);
        if (text)
                memcpy((char *)record + head_bytes, text, text_bytes);
        record->size = (uint16_t)(head_bytes + text_bytes);
        return task_table_apply(rig->table, record, step(rig), binary);
}

void rig_fork(struct rig *rig, uint32_t pid, uint32_t tid, uint32_t parent_pid, uint32_t parent_tid)
{
        struct record_task record = { { .type = PERF_RECORD_FORK }, pid, parent_pid, tid, parent_tid, 0 };
        check(rig, rig_apply(rig, &record, sizeof(record), NULL, NULL));
}

void rig_exit(struct rig *rig, uint32_t pid, uint32_t tid)
{
        struct record_task record = { .header.type = PERF_RECORD_EXIT, .pid = pid, .tid = tid };
        check(rig, rig_apply(rig, &record, sizeof(record), NULL, NULL));
}

void rig_rename(struct rig *rig, uint32_t pid, uint32_t tid, const char *name)
{
        struct record_comm record = { .header.type = PERF_RECORD_COMM, .pid = pid, .tid = tid };
        check(rig, rig_apply(rig, &record, sizeof(record), name, NULL));
}

void rig_exec(struct rig *rig, uint32_t pid, const char *name)
{
        struct record_comm record = { .header = { PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, 0 },
                                      .pid = pid,
                                      .tid = pid };
        check(rig, rig_apply(rig, &record, sizeof(record), name, NULL));
}

void rig_map(struct rig *rig, uint32_t pid, uint64_t start, uint64_t end, const char *path)
{
        struct record_mmap2 record = { .header.type = PERF_RECORD_MMAP2,
                                       .pid = pid,
                                       .tid = pid,
                                       .start = start,
                                       .length = end - start,
                                       .inode = hash_bytes(0, path, strlen(path)),
                                       .prot = PROT_EXEC };
        check(rig, rig_apply(rig, &record, sizeof(record), path, NULL));
}

struct snapshot *rig_begin(struct rig *rig, enum snapshot_kind kind)
{
        return snapshot_new(kind, step(rig));
}

struct snapshot *rig_begin_process(struct rig *rig, uint32_t pid, const char *name)
{
        struct snapshot *snapshot = rig_begin(rig, SNAPSHOT_PROCESS);

        snapshot->pid = pid;
        snapshot->randomized = true;
        if (name) {
                snapshot->parent_pid = 1;
                show_thread(snapshot, pid, name);
        }
        return snapshot;
}

void rig_deliver(struct rig *rig, struct snapshot *snapshot)
{
        snapshot->end_ns = step(rig);
        check(rig, task_table_apply_snapshot(rig->table, snapshot));
        snapshot_free(snapshot);
}

void show_thread(struct snapshot *snapshot, uint32_t tid, const char *name)
{
        struct snapshot_thread thread = { .tid = tid };

        snprintf(thread.name, sizeof(thread.name), "%s", name);
        assert_ok(array_append(&snapshot->threads, thread));
}

void show_mapping(struct snapshot *snapshot, enum binary_kind kind, uint64_t start, uint64_t end, const char *path)
{
        struct mapping mapping = { .start = start,
                                   .end = end,
                                   .binary = binary_new(kind, path, snapshot->begin_ns) };

        mapping.binary->inode = hash_bytes(0, path, strlen(path));
        binary_settle(mapping.binary, NULL);
        assert_ok(array_append(&snapshot->mappings, mapping));
}

const struct view *rig_view_in(struct rig *rig, uint32_t pid, uint32_t tid, uint64_t cgroup_id)
{
        struct view *view = malloc(sizeof(*view));

        task_table_renew_view(rig->table, pid, tid, cgroup_id, step(rig), &rig->last_view);
        *view = rig->last_view;
        view_hold(view);
        assert_ok(array_append(&rig->held, view));
        return view;
}

const struct view *rig_view(struct rig *rig, uint32_t pid, uint32_t tid)
{
        return rig_view_in(rig, pid, tid, 0);
}

static void count_view(void *context, const struct view *view)
{
        assert_int_not_equal(view->thread_serial, 0);
        ++*(size_t *)context;
}

size_t rig_count_living(struct rig *rig)
{
        size_t count = 0;

        task_table_visit(rig->table, count_view, &count);
        return count;
}

const char *path_at(const struct space *space, uint64_t address)
{
        struct mapping piece;

        return space_find(space, address, &piece) ? piece.binary->path : "";
}

bool is_pending(const struct view *view, const struct sample *sample, uint64_t now_ns)
{
        return view_pending_until_ns(view, sample, now_ns, SILENT_IDS) > now_ns;
}
