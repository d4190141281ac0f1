/* Decodes side-band records for the parts of the task table. */
#include "table.h"

#include <perfrec/jit.h>
#include <perfrec/own-record.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

/* An MMAP record is the start of an MMAP2 record, with the path in another place. */
static const struct record_mmap2 *as_mmap2(const struct record_mmap *record)
{
        return record->header.type == PERF_RECORD_MMAP2 ? (const struct record_mmap2 *)record : NULL;
}

struct binary *binary_from_record(const struct record_mmap *record, uint64_t time_ns)
{
        const struct record_mmap2 *full = as_mmap2(record);
        const char *path = full ? full->path : record->path;
        struct build_id id = { 0 };
        struct binary *binary;

        if (record->pid != KERNEL_PID)
                binary = binary_from_user_path(path, time_ns);
        else if (startswith(path, KERNEL_NAME))
                binary = binary_new(BINARY_KERNEL, KERNEL_NAME, time_ns);
        else
                binary = binary_new(BINARY_MODULE, path, time_ns);
        if (!binary)
                return NULL;

        binary->starts_at_stext = binary->kind == BINARY_KERNEL && streq(path, KERNEL_NAME "_stext");
        if (full && (record->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID)) {
                id = build_id_make(full->id, MIN(full->id_size, sizeof(full->id)));
        } else if (full) {
                binary->device = makedev(full->major, full->minor);
                binary->inode = full->inode;
                if (binary->kind == BINARY_ANONYMOUS && full->generation == JIT_MARK)
                        id = jit_id_from_key(full->inode);
        }
        binary_settle(binary, &id);
        return binary;
}

static bool maps_into_guest(const struct record_mmap *record)
{
        unsigned mode = record->header.misc & PERF_RECORD_MISC_CPUMODE_MASK;

        return mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
}

static uint32_t protection_of(const struct record_mmap *record)
{
        const struct record_mmap2 *full = as_mmap2(record);

        if (record->header.misc & PERF_RECORD_MISC_MMAP_DATA)
                return full && full->prot != 0 ? full->prot : PROT_READ;
        return full ? full->prot : PROT_READ | PROT_EXEC;
}

static int apply_mmap(struct task_table *table, const struct record_mmap *record, uint64_t time_ns,
                      struct binary *given)
{
        if (record->pid == 0 || maps_into_guest(record))
                return 0;
        if (record->pid != KERNEL_PID && time_ns < table->trusted_from_ns)
                return 0;

        _cleanup_(binary_unrefp) struct binary *made = NULL;
        if (!given && !(made = binary_from_record(record, time_ns)))
                return -ENOMEM;

        const struct record_mmap2 *full = as_mmap2(record);
        struct mapping mapping = {
                .start = record->start,
                .end = saturating_add(record->start, record->length),
                .file_offset = record->file_offset,
                .prot = protection_of(record),
                .flags = full ? full->flags : MAP_PRIVATE,
                .binary = given ? given : made,
        };
        if (record->pid == KERNEL_PID)
                return mapping_is_data(&mapping) ? 0 : kernel_map(&table->kernel, &mapping);
        return processes_map(&table->processes, record->pid, record->tid, &mapping, time_ns);
}

static int apply_task(struct task_table *table, const struct record_task *record, uint64_t time_ns)
{
        if (record->header.size < sizeof(*record))
                return -EBADMSG;
        if (!id_is_task(record->pid) || !id_is_task(record->tid))
                return 0;
        if (record->header.type == PERF_RECORD_FORK)
                return processes_fork(&table->processes, record, time_ns);
        return processes_exit(&table->processes, record, time_ns);
}

static int apply_comm(struct task_table *table, const struct record_comm *record, uint64_t time_ns)
{
        if (!id_is_task(record->pid) || !id_is_task(record->tid))
                return 0;
        return processes_comm(&table->processes, record, time_ns);
}

static int apply_cgroup(struct task_table *table, const struct record_cgroup *record, uint64_t time_ns)
{
        return cgroups_name(&table->cgroups, record->id, record->path, time_ns);
}

static int apply_own(struct task_table *table, const struct perf_event_header *record, uint64_t time_ns)
{
        const struct own_record *own = own_record_cast(record, OWN_CGROUP_PATH);
        if (!own)
                return 0;

        const struct own_cgroup_path *named = (const void *)own->payload;
        return cgroups_name(&table->cgroups, named->cgroup_id, named->path, time_ns);
}

static int apply(struct task_table *table, const struct perf_event_header *record, uint64_t time_ns,
                 struct binary *binary)
{
        const void *body = record;
        /* What a record from inside a loss says, a lost one may have undone. */
        bool trusted = time_ns >= table->trusted_from_ns;

        switch (record->type) {
        case PERF_RECORD_MMAP:
        case PERF_RECORD_MMAP2:
                return apply_mmap(table, body, time_ns, binary);
        case PERF_RECORD_FORK:
        case PERF_RECORD_EXIT:
                return trusted ? apply_task(table, body, time_ns) : 0;
        case PERF_RECORD_COMM:
                return trusted ? apply_comm(table, body, time_ns) : 0;
        case PERF_RECORD_KSYMBOL:
                return trusted ? kernel_apply_ksymbol(&table->kernel, body, time_ns) : 0;
        case PERF_RECORD_CGROUP:
                return apply_cgroup(table, body, time_ns);
        default:
                return apply_own(table, record, time_ns);
        }
}

int task_table_apply(struct task_table *table, const struct perf_event_header *record, uint64_t time_ns,
                     struct binary *binary)
{
        int r = apply(table, record, time_ns, binary);

        /* A record that found no memory is as good as lost. Processes are asked for as they are sampled. */
        if (r == -ENOMEM) {
                task_table_lose(table, time_ns);
                client_ask(&table->client, SNAPSHOT_KERNEL, KERNEL_PID);
        }
        return r;
}
