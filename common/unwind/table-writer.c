#include "table-writer.h"

#include <perfrec/file.h>

void table_writer_done(struct table_writer *writer)
{
        interner_done(&writer->rules);
        interner_done(&writer->expressions);
        array_done(&writer->blocks);
        buffer_done(&writer->rows);
}

static void note_status(struct table_writer *writer, int r)
{
        size_t n_bytes = writer->rules.keys.size + writer->expressions.keys.size + writer->rows.size +
                         writer->rules.ends.count * sizeof(uint32_t) +
                         writer->blocks.count * sizeof(struct unwind_block);

        if (writer->status == 0)
                writer->status =
                        n_bytes > UNWIND_TABLE_MAX_BYTES - sizeof(struct unwind_header) ? -EFBIG : MIN(r, 0);
}

static uint32_t intern(struct table_writer *writer, struct interner *interner, const void *bytes, size_t n_bytes)
{
        uint32_t number = 0;

        if (writer->status == 0)
                note_status(writer, interner_add(interner, bytes, n_bytes, &number));
        return number;
}

static uint32_t offset_of_key(const struct interner *interner, uint32_t number)
{
        return number > 0 ? (uint32_t)interner->ends.items[number - 1] : 0;
}

uint32_t table_writer_add_rule(struct table_writer *writer, const struct unwind_rule *rule)
{
        return intern(writer, &writer->rules, rule, sizeof(*rule) + rule->n_others * sizeof(struct location));
}

int32_t table_writer_add_expression(struct table_writer *writer, const struct unwind_operation *operations,
                                    size_t count)
{
        uint32_t number = intern(writer, &writer->expressions, operations, count * sizeof(*operations));

        return (int32_t)(offset_of_key(&writer->expressions, number) / sizeof(*operations));
}

static void append_row(struct table_writer *writer, uint64_t n_bytes, uint32_t rule)
{
        struct unwind_block block = { (uint32_t)writer->end_offset, (uint32_t)writer->rows.size };

        if (writer->n_rows++ % UNWIND_BLOCK_ROWS == 0)
                note_status(writer, array_append(&writer->blocks, block));

        buffer_append_uleb128(&writer->rows, (uint32_t)n_bytes);
        buffer_append_uleb128(&writer->rows, rule);
        writer->end_offset += n_bytes;
        note_status(writer, buffer_status(&writer->rows));
}

void table_writer_add_row(struct table_writer *writer, uint64_t file_offset, uint64_t n_bytes, uint32_t rule)
{
        if (saturating_add(file_offset, n_bytes) >= UINT32_MAX)
                note_status(writer, -EFBIG);
        if (writer->status < 0)
                return;

        if (file_offset > writer->end_offset)
                append_row(writer, file_offset - writer->end_offset,
                           table_writer_add_rule(writer, &(struct unwind_rule){ .kind = RULE_NONE }));
        append_row(writer, n_bytes, rule);
}

int table_writer_finish(const struct table_writer *writer, enum unwind_arch arch, int fd)
{
        _cleanup_(buffer_done) struct buffer rule_offsets = { 0 };
        const struct unwind_header header = {
                .magic = UNWIND_MAGIC,
                .version = UNWIND_VERSION,
                .arch = (uint16_t)arch,
                .n_operations = (uint32_t)(writer->expressions.keys.size / sizeof(struct unwind_operation)),
                .n_rules = (uint32_t)writer->rules.ends.count,
                .rules_bytes = (uint32_t)writer->rules.keys.size,
                .n_blocks = (uint32_t)writer->blocks.count,
                .rows_bytes = (uint32_t)writer->rows.size,
        };

        for (uint32_t i = 0; i < header.n_rules; i++)
                buffer_append_u32(&rule_offsets, offset_of_key(&writer->rules, i));

        const struct {
                const void *data;
                size_t n_bytes;
        } parts[] = {
                { &header, sizeof(header) },
                { writer->expressions.keys.data, writer->expressions.keys.size },
                { rule_offsets.data, rule_offsets.size },
                { writer->rules.keys.data, writer->rules.keys.size },
                { writer->blocks.items, writer->blocks.count * sizeof(struct unwind_block) },
                { writer->rows.data, writer->rows.size },
        };
        int r = writer->status ?: writer->n_rows == 0 ? -ENODATA : buffer_status(&rule_offsets);

        for (size_t i = 0, offset = 0; r >= 0 && i < ELEMENTSOF(parts); offset += parts[i++].n_bytes)
                r = file_pwrite_all(fd, parts[i].data, parts[i].n_bytes, offset);
        return r;
}
