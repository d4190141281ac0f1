#include "bundle/jit-names.h"
#include "function-names.h"
#include "jit-table.h"

#include <perfrec/file.h>
#include <perfrec/jit.h>
#include <perfrec/reader.h>
#include <perfrec/runtime.h>
#include <perfrec/tasks.h>

/* No table that the daemon writes has more lines. */
#define SAMPLED_MAX (FUNCTION_TABLE_MAX_BYTES / sizeof(struct function_entry))

struct sampled_functions {
        struct function_names table;
        struct u64map file_offsets;
};

static struct sampled_functions *functions_of(const struct jit_names *names, const struct build_id *id)
{
        return build_id_is_function_table(id) ? u64map_get_pointer(&names->function_tables, jit_id_to_key(id))
                                              : NULL;
}

static int add_functions(struct jit_names *names, const struct build_id *id, int stored_fd)
{
        struct sampled_functions *functions =
                u64map_ensure(&names->function_tables, jit_id_to_key(id), sizeof(*functions));
        if (!functions)
                return -ENOMEM;

        size_t n_before = function_names_bytes(&functions->table);
        int r = function_names_read(&functions->table, stored_fd);
        names->n_bytes += function_names_bytes(&functions->table) - n_before;
        return r;
}

static struct jit_table *table_of(const struct jit_names *names, const struct build_id *id)
{
        return build_id_is_jit(id) ? u64map_get_pointer(&names->tables, jit_id_to_key(id)) : NULL;
}

int jit_names_add(struct jit_names *names, const struct build_id *id, int stored_fd)
{
        struct jit_table *table = NULL;

        if (build_id_is_function_table(id))
                return add_functions(names, id, stored_fd);
        if (table_of(names, id))
                return 0;

        int r = jit_table_read(stored_fd, &table) ?: u64map_put_pointer(&names->tables, jit_id_to_key(id), table);
        if (r < 0)
                jit_table_free(table);
        else
                names->n_bytes += jit_table_bytes(table);
        return r;
}

static int note_address(const struct jit_names *names, const struct view *view, uint64_t address, uint64_t time_ns)
{
        struct mapping mapping;

        if (!space_find(&view->user, address, &mapping))
                return 0;

        struct sampled_functions *functions = functions_of(names, &mapping.binary->id);
        struct jit_table *table = table_of(names, &mapping.binary->id);
        uint64_t file_offset = address - mapping.start + mapping.file_offset;

        if (functions && functions->file_offsets.count < SAMPLED_MAX)
                return u64map_put(&functions->file_offsets, file_offset, true);
        return table ? jit_table_note_sample(table, file_offset, time_ns) : 0;
}

static int note_sample(struct jit_names *names, struct task_table *tasks, const struct sample *sample)
{
        struct view view;

        names->first_sample_ns = MIN(names->first_sample_ns, sample->time_ns);
        names->last_sample_ns = MAX(names->last_sample_ns, sample->time_ns);
        names->has_stack_copies |= sample->user_stack_bytes > 0;
        task_table_view(tasks, sample->pid, sample->tid, 0, sample->time_ns, &view);

        int r = note_address(names, &view, sample->ip, sample->time_ns);
        for (uint32_t i = 0; r >= 0 && i < sample->n_frames; i++)
                r = note_address(names, &view, sample->frames[i], sample->time_ns);
        for (uint32_t i = 0; r >= 0 && i < sample->n_branches; i++)
                r = note_address(names, &view, sample->branches[i].from, sample->time_ns)
                            ?: note_address(names, &view, sample->branches[i].to, sample->time_ns);
        return r;
}

int jit_names_follow(struct jit_names *names, int data_fd, struct error *error)
{
        _cleanup_(reader_freep) struct reader *reader = NULL;
        struct reader_record record;

        if (names->tables.count + names->function_tables.count == 0)
                return 0;

        _cleanup_(task_table_freep) struct task_table *tasks = task_table_new(NULL, 0);
        int r = tasks ? reader_open_fd(data_fd, READER_TIME_ORDER, &reader, error) : -ENOMEM;

        names->first_sample_ns = UINT64_MAX;
        while (r >= 0 && (r = reader_next(reader, &record, error)) > 0)
                if (record.header->type == PERF_RECORD_SAMPLE)
                        r = note_sample(names, tasks, &record.sample);
                else if (task_table_apply(tasks, record.header, record.time_ns, NULL) == -ENOMEM)
                        r = -ENOMEM;
        return r;
}

static int write_jit(const struct jit_names *names, struct jit_table *table, const struct build_id *id, int fd)
{
        /* Nothing says where perf's unwinding will lead. */
        return names->has_stack_copies ? jit_table_write_elf(table, names->first_sample_ns,
                                                             saturating_add(names->last_sample_ns, 1), id, fd)
                                       : jit_table_write_sampled_elf(table, id, fd);
}

static int write_functions_elf(const struct sampled_functions *functions, const struct build_id *id, int fd)
{
        _cleanup_close_ int part_fd = memfd_create("functions", MFD_CLOEXEC);

        return part_fd < 0 ? -errno : function_names_write_part(&functions->table, &functions->file_offsets, part_fd) ?: function_names_write_elf(part_fd, id, fd);
}

int jit_names_make(const struct jit_names *names, const struct build_id *id, enum symbol_file file)
{
        const struct sampled_functions *functions = functions_of(names, id);
        struct jit_table *table = file == SYMBOL_FILE_DEBUG ? table_of(names, id) : NULL;
        if (!table && !functions)
                return -ENOENT;

        _cleanup_close_ int fd = memfd_create("jit-names", MFD_CLOEXEC);
        if (fd < 0)
                return -errno;

        int r = table ? write_jit(names, table, id, fd)
                : file == SYMBOL_FILE_DEBUG
                        ? write_functions_elf(functions, id, fd)
                        : function_names_write_part(&functions->table, &functions->file_offsets, fd);
        return r < 0 ? r : TAKE_FD(fd);
}

void jit_names_done(struct jit_names *names)
{
        U64MAP_FOREACH(slot, &names->tables)
                jit_table_free(u64map_pointer(slot->value));
        u64map_done(&names->tables);
        U64MAP_FOREACH(slot, &names->function_tables) {
                struct sampled_functions *functions = u64map_pointer(slot->value);

                function_names_done(&functions->table);
                u64map_done(&functions->file_offsets);
        }
        u64map_done_free(&names->function_tables);
}
