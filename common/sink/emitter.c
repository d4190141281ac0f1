#include "emitter.h"

#include <limits.h>
#include <perfrec/runtime.h>
#include <perfrec/text.h>
#include <sys/sysmacros.h>

/* The lengths at which perf's own structs end, with the NUL. */
#define PATH_BYTES PATH_MAX
#define KSYMBOL_NAME_BYTES 256U

#define TOUCHED_MAX 16384U

/* Rises by 1 ns. Once the lead is used up, synthesized records share the last instant that is left. */
static uint64_t next_stamp(const struct emitter *emitter)
{
        uint64_t wanted_ns = MAX(emitter->last_ns + 1, saturating_sub(emitter->due_ns, emitter->lead_ns));

        return MAX(MIN(wanted_ns, emitter->due_ns - 1), MAX(emitter->last_ns, 1));
}

struct parts {
        const struct perf_event_header *head;
        size_t head_bytes;
        const char *text; /* may be NULL */
        size_t text_max_bytes;
        uint32_t pid, tid;
};

static int emit_at(struct emitter *emitter, const struct parts *parts, uint64_t time_ns)
{
        size_t length = parts->text ? strnlen(parts->text, parts->text_max_bytes - 1) : 0;
        size_t text_bytes = parts->text ? ALIGN_TO(length + 1, 8) : 0;
        size_t n_bytes = parts->head_bytes + text_bytes + sizeof(struct record_trailer);

        struct perf_event_header *record = emitter_reserve(emitter, n_bytes);
        if (!record)
                return -ENOMEM;

        memset(record, 0, n_bytes);
        memcpy(record, parts->head, parts->head_bytes);
        if (parts->text)
                memcpy((uint8_t *)record + parts->head_bytes, parts->text, length);
        record->size = (uint16_t)n_bytes;
        *record_trailer(record) = (struct record_trailer){
                .pid = parts->pid,
                .tid = parts->tid,
                .time_ns = time_ns,
                .cpu = emitter->cpu,
                .id = emitter_id(emitter, 0, emitter->cpu),
        };
        emitter->records.size += n_bytes;
        emitter->generation++;
        emitter->last_ns = time_ns;
        return 0;
}

static int emit(struct emitter *emitter, const struct parts *parts)
{
        return emit_at(emitter, parts, next_stamp(emitter));
}

int emit_fork(struct emitter *emitter, uint32_t pid, uint32_t tid, uint32_t parent_pid)
{
        struct record_task record = {
                /* The flag keeps a reader from copying the parent's mappings. */
                .header = { .type = PERF_RECORD_FORK, .misc = pid == tid ? PERF_RECORD_MISC_FORK_EXEC : 0 },
                .pid = pid,
                .parent_pid = parent_pid,
                .tid = tid,
                .parent_tid = parent_pid,
                .time_ns = next_stamp(emitter),
        };

        return emit(emitter, &(struct parts){ &record.header, sizeof(record), NULL, 0, pid, tid });
}

int emit_comm(struct emitter *emitter, uint32_t pid, uint32_t tid, const char *name)
{
        struct record_comm record = { .header.type = PERF_RECORD_COMM, .pid = pid, .tid = tid };
        char stand_in[COMM_BYTES];

        /* Without a COMM the thread would keep its parent's name. */
        if (!name[0]) {
                snprintf(stand_in, sizeof(stand_in), ":%u", tid);
                name = stand_in;
        }
        return emit(emitter, &(struct parts){ &record.header, sizeof(record), name, COMM_BYTES, pid, tid });
}

static int emit_ksymbol(struct emitter *emitter, const struct mapping *piece, uint16_t flags)
{
        struct record_ksymbol record = {
                .header.type = PERF_RECORD_KSYMBOL,
                .start = piece->start,
                .length = (uint32_t)MIN(piece->end - piece->start, UINT32_MAX),
                .type = piece->binary->kind == BINARY_BPF ? PERF_RECORD_KSYMBOL_TYPE_BPF
                                                          : PERF_RECORD_KSYMBOL_TYPE_OOL,
                .flags = flags,
        };

        return emit(emitter, &(struct parts){ &record.header, sizeof(record), piece->binary->path,
                                              KSYMBOL_NAME_BYTES, KERNEL_PID, KERNEL_PID });
}

int emit_unregister(struct emitter *emitter, const struct mapping *piece)
{
        return emit_ksymbol(emitter, piece, PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER);
}

static void set_build_id(struct record_mmap2 *record, struct build_id id)
{
        record->header.misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;
        record->id_size = id.size;
        memcpy(record->id, id.bytes, sizeof(record->id));
}

static void set_identity(struct record_mmap2 *record, const struct binary *binary, bool identified)
{
        if ((binary->kind == BINARY_ANONYMOUS && !(identified && build_id_is_function_table(&binary->id))) ||
            binary->known_by_path) {
                record->major = major(binary->device);
                record->minor = minor(binary->device);
                record->inode = binary->inode;
                return;
        }

        set_build_id(record,
                     identified ? binary->id : build_id_placeholder(binary->path, binary->device, binary->inode));
}

uint64_t emitter_jit_key(const struct emitter *emitter, const struct view *view, struct mapping *piece,
                         bool identified)
{
        const struct jit_client *jit = &emitter->jit;

        if (!view || !mapping_may_be_jit(piece))
                return 0;
        if (!jit->follow)
                return identified && build_id_is_jit(&piece->binary->id) ? jit_id_to_key(&piece->binary->id) : 0;

        uint64_t key = jit->follow(jit->context, view, emitter->due_ns);
        if (key != 0)
                piece->file_offset = JIT_EPOCH_BASE(jit->epoch(jit->context, view, emitter->due_ns)) + piece->start;
        return key;
}

int emit_mapping(struct emitter *emitter, const struct view *view, const struct mapping *piece, bool identified,
                 uint64_t jit_key)
{
        uint32_t pid = view ? view->pid : KERNEL_PID, tid = view ? view->tid : KERNEL_PID;
        const struct binary *binary = piece->binary;
        bool kernel = pid == KERNEL_PID;
        const char *path = binary->kind == BINARY_KERNEL ? KERNEL_NAME : jit_key != 0 ? JIT_NAME : binary->path;
        const struct build_id jit_id = jit_id_from_key(jit_key);

        if (binary->kind == BINARY_BPF || binary->kind == BINARY_TRAMPOLINE)
                return emit_ksymbol(emitter, piece, 0);
        if ((identified || jit_key != 0) &&
            build_id_list_add(&emitter->build_ids, jit_key != 0 ? &jit_id : &binary->id, kernel, path) < 0)
                return -ENOMEM;

        struct record_mmap2 record = {
                .header = { .type = PERF_RECORD_MMAP2,
                            .misc = kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER },
                .pid = pid,
                .tid = kernel ? 0 : tid,
                .start = piece->start,
                .length = piece->end - piece->start,
                .file_offset = piece->file_offset,
                .prot = piece->prot,
                /* perf takes all that has this flag for anonymous. */
                .flags = jit_key != 0 ? piece->flags & ~(uint32_t)MAP_HUGETLB : piece->flags,
        };
        if (jit_key != 0)
                set_build_id(&record, jit_id);
        else
                set_identity(&record, binary, identified);
        if (mapping_is_data(piece))
                record.header.misc |= PERF_RECORD_MISC_MMAP_DATA;

        /* Readers relocate the kernel by the symbol in the name, whose address stands in for the offset. */
        if (binary->kind == BINARY_KERNEL) {
                path = binary->starts_at_stext ? KERNEL_NAME "_stext" : KERNEL_NAME "_text";
                record.file_offset = piece->start;
        }
        return emit(emitter, &(struct parts){ &record.header, sizeof(record), path, PATH_BYTES, pid, tid });
}

int emit_own(struct emitter *emitter, enum own_kind kind, const void *payload, size_t n_bytes)
{
        if (n_bytes > OWN_PAYLOAD_MAX_BYTES || !emitter_reserve(emitter, OWN_RECORD_MIN_BYTES + n_bytes))
                return -ENOMEM;

        own_record_append(&emitter->records, kind, payload, n_bytes);
        emitter->generation++;
        return 0;
}

int emit_cgroup(struct emitter *emitter, uint64_t id, const char *path)
{
        struct record_cgroup record = { .header.type = PERF_RECORD_CGROUP, .id = id };

        /* The readers that refuse the field in samples refuse this record too. */
        if (!(emitter->description->events.items[0].attr.sample_type & PERF_SAMPLE_CGROUP)) {
                struct own_cgroup_path own = { .cgroup_id = id };
                text_copy(own.path, sizeof(own.path), path);
                return emit_own(emitter, OWN_CGROUP_PATH, &own, sizeof(own.cgroup_id) + strlen(own.path) + 1);
        }

        return emit(emitter,
                    &(struct parts){ &record.header, sizeof(record), path, PATH_BYTES, KERNEL_PID, KERNEL_PID });
}

int emit_thread_cgroup(struct emitter *emitter, const struct own_thread_cgroup *entry)
{
        return emit_own(emitter, OWN_THREAD_CGROUP, entry, sizeof(*entry));
}

struct perf_event_header *emit_copy(struct emitter *emitter, const struct perf_event_header *record, uint32_t event)
{
        struct perf_event_header *copy = emitter_reserve(emitter, record->size);
        if (!copy)
                return NULL;

        memcpy(copy, record, record->size);
        struct record_trailer *trailer = record_trailer(copy);
        trailer->time_ns = emitter->last_ns = emitter->due_ns;
        trailer->id = emitter_id(emitter, event, emitter->cpu);
        emitter->records.size += record->size;
        emitter->generation++;
        return copy;
}

int emit_loss(struct emitter *emitter, uint64_t count)
{
        /* Some readers add up the one kind and some the other. */
        struct record_lost lost = { .header.type = PERF_RECORD_LOST,
                                    .id = emitter_id(emitter, 0, emitter->cpu),
                                    .count = count };
        struct record_lost_samples samples = { .header.type = PERF_RECORD_LOST_SAMPLES, .count = count };

        int r = emit_at(emitter, &(struct parts){ &lost.header, sizeof(lost), NULL, 0, KERNEL_PID, KERNEL_PID },
                        emitter->due_ns);
        if (r < 0)
                return r;
        return emit_at(emitter,
                       &(struct parts){ &samples.header, sizeof(samples), NULL, 0, KERNEL_PID, KERNEL_PID },
                       emitter->due_ns);
}

void emitter_touch(struct emitter *emitter, const struct view *view, const struct mapping *piece)
{
        const struct binary *binary = piece->binary;

        if (!emitter->listener.touched || binary->kind != BINARY_FILE || binary_state(binary) != BINARY_IDENTIFIED)
                return;

        uint64_t key = hash_bytes(0, &binary->id, sizeof(binary->id)), process_key = key + view->pid;
        if (u64map_get(&emitter->touched, process_key))
                return;
        if (emitter->touched.count >= TOUCHED_MAX)
                u64map_done(&emitter->touched);

        /* To forget costs only another call. */
        bool first = !u64map_get(&emitter->touched, key);
        (void)u64map_put(&emitter->touched, key, true);
        (void)u64map_put(&emitter->touched, process_key, true);
        emitter->listener.touched(emitter->listener.context, view, piece, first);
}
