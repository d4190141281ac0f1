#include "perf-model.h"

#include "fixture.h"

static struct model_thread *ensure_thread(struct model *model, uint32_t pid, uint32_t tid,
                                          struct model_space *space)
{
        struct model_thread *thread = u64map_ensure(&model->threads, tid, sizeof(*thread));

        if (thread->space)
                return thread;
        if (!space) {
                space = calloc(1, sizeof(*space));
                assert_ok(array_append(&model->spaces, space));
        }
        *thread = (struct model_thread){ .pid = pid, .space = space };
        return thread;
}

struct model_thread *model_thread(struct model *model, uint32_t pid, uint32_t tid)
{
        struct model_thread *known = u64map_get_pointer(&model->threads, tid);

        if (known)
                return known;
        return ensure_thread(model, pid, tid, pid == tid ? NULL : ensure_thread(model, pid, pid, NULL)->space);
}

const struct model_map *model_find(const struct model_space *space, uint64_t address)
{
        for (size_t i = space->count; i-- > 0;)
                if (address >= space->items[i].start && address < space->items[i].end)
                        return &space->items[i];
        return NULL;
}

static void remove_thread(struct model *model, uint32_t tid)
{
        free(u64map_pointer(u64map_remove(&model->threads, tid)));
}

static void apply_fork(struct model *model, const struct record_task *fork)
{
        if (model_thread(model, fork->parent_pid, fork->parent_tid)->pid != fork->parent_pid)
                remove_thread(model, fork->parent_tid);

        struct model_thread parent = *model_thread(model, fork->parent_pid, fork->parent_tid);
        remove_thread(model, fork->tid);

        struct model_thread *child = model_thread(model, fork->pid, fork->tid);
        memcpy(child->name, parent.name, COMM_BYTES);
        if (fork->pid != fork->parent_pid && !(fork->header.misc & PERF_RECORD_MISC_FORK_EXEC))
                ARRAY_FOREACH(map, parent.space)
                        assert_ok(array_append(child->space, *map));
}

static void assert_padding(const struct perf_event_header *record, const char *text)
{
        size_t offset = (size_t)(text - (const char *)record);

        assert_int_equal(record->size, offset + ALIGN_TO(strlen(text) + 1, 8) + sizeof(struct record_trailer));
}

static void add_map(struct model *model, struct model_space *space, struct model_map map, const char *path)
{
        /* perf trims overlaps only in a process. */
        if (space == &model->kernel)
                ARRAY_FOREACH(other, space)
                        assert_true(other->end <= map.start || other->start >= map.end);

        snprintf(map.path, sizeof(map.path), "%s", path);
        assert_ok(array_append(space, map));
}

static void apply_mmap(struct model *model, const struct record_mmap2 *mmap)
{
        struct model_map map = { .start = mmap->start,
                                 .end = mmap->start + mmap->length,
                                 .file_offset = mmap->file_offset };

        assert_padding(&mmap->header, mmap->path);
        if (mmap->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID)
                map.id = build_id_make(mmap->id, mmap->id_size);
        add_map(model,
                record_in_kernel(&mmap->header) ? &model->kernel : model_thread(model, mmap->pid, mmap->tid)->space,
                map, mmap->path);
}

static void apply_ksymbol(struct model *model, const struct record_ksymbol *symbol)
{
        assert_padding(&symbol->header, symbol->name);
        if (!(symbol->flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER)) {
                add_map(model, &model->kernel,
                        (struct model_map){ .start = symbol->start, .end = symbol->start + symbol->length },
                        symbol->name);
                return;
        }

        const struct model_map *map = model_find(&model->kernel, symbol->start);
        assert_non_null(map);
        model->kernel.items[map - model->kernel.items] = model->kernel.items[model->kernel.count - 1];
        model->kernel.count--;
}

void model_apply(struct model *model, struct perf_event_header *record)
{
        const struct record_comm *comm = (const void *)record;

        assert_int_equal(record->size % 8, 0);
        if (record->type >= RECORD_USER_FIRST)
                return;

        uint64_t time_ns = record->type == PERF_RECORD_SAMPLE ? ((struct sample_head *)record)->time_ns
                                                              : record_trailer(record)->time_ns;
        assert_in_range(time_ns, MAX(model->last_ns, 1), UINT64_MAX - 1);
        model->last_ns = time_ns;

        switch (record->type) {
        case PERF_RECORD_FORK:
                apply_fork(model, (const void *)record);
                break;
        case PERF_RECORD_EXIT:
                remove_thread(model, ((const struct record_task *)record)->tid);
                break;
        case PERF_RECORD_COMM:
                assert_padding(record, comm->name);
                snprintf(model_thread(model, comm->pid, comm->tid)->name, COMM_BYTES, "%s", comm->name);
                break;
        case PERF_RECORD_MMAP2:
                apply_mmap(model, (const void *)record);
                break;
        case PERF_RECORD_KSYMBOL:
                apply_ksymbol(model, (const void *)record);
                break;
        default:
                break;
        }
}

void model_done(struct model *model)
{
        ARRAY_FOREACH(space, &model->spaces) {
                array_done(*space);
                free(*space);
        }
        array_done(&model->spaces);
        array_done(&model->kernel);
        u64map_done_free(&model->threads);
        model->last_ns = 0;
}
