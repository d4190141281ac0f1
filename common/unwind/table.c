#include "format.h"

static bool location_is_valid(const struct location *location)
{
        return location->kind < LOCATION_KINDS && location->source < UNWIND_REGISTERS_MAX &&
               location->target < UNWIND_REGISTERS_MAX;
}

static bool rule_is_valid(const struct unwind_table *table, uint64_t offset)
{
        uint32_t n_bytes = table->header->rules_bytes;

        if (offset % _Alignof(struct unwind_rule) != 0 || offset + sizeof(struct unwind_rule) > n_bytes)
                return false;

        const struct unwind_rule *rule = (const void *)(table->rules + offset);
        if (rule->kind >= RULE_KINDS || rule->n_others > UNWIND_REGISTERS_MAX ||
            offset + sizeof(*rule) + rule->n_others * sizeof(struct location) > n_bytes)
                return false;
        for (size_t i = 0; i < rule->n_others; i++)
                if (!location_is_valid(&rule_others(rule)[i]))
                        return false;
        return location_is_valid(&rule->cfa) && location_is_valid(&rule->pc) && location_is_valid(&rule->fp);
}

/* Rows and operations are checked as they are used. */
int unwind_table_parse(const void *bytes, size_t n_bytes, struct unwind_table *ret)
{
        const struct unwind_header *header = bytes;

        if (n_bytes < sizeof(*header) || n_bytes > UNWIND_TABLE_MAX_BYTES || header->magic != UNWIND_MAGIC)
                return -EBADMSG;
        if (header->version != UNWIND_VERSION)
                return -EPROTONOSUPPORT;

        uint64_t body_bytes = (uint64_t)header->n_operations * sizeof(struct unwind_operation) +
                              (uint64_t)header->n_rules * sizeof(uint32_t) + header->rules_bytes +
                              (uint64_t)header->n_blocks * sizeof(struct unwind_block) + header->rows_bytes;
        if (unwind_register_mask(header->arch) == 0 || header->n_blocks == 0 ||
            header->rules_bytes % _Alignof(struct unwind_block) != 0 || body_bytes != n_bytes - sizeof(*header))
                return -EBADMSG;

        struct unwind_table table = { .arch = header->arch, .header = header };
        table.operations = (const void *)(header + 1);
        table.rule_offsets = (const void *)(table.operations + header->n_operations);
        table.rules = (const void *)(table.rule_offsets + header->n_rules);
        table.blocks = (const void *)(table.rules + header->rules_bytes);
        table.rows = (const void *)(table.blocks + header->n_blocks);

        for (size_t i = 0; i < header->n_rules; i++)
                if (!rule_is_valid(&table, table.rule_offsets[i]))
                        return -EBADMSG;
        for (size_t i = 1; i < header->n_blocks; i++)
                if (table.blocks[i].file_offset <= table.blocks[i - 1].file_offset)
                        return -EBADMSG;

        *ret = table;
        return 0;
}

static inline uint32_t take_number(const struct unwind_table *table, size_t *position)
{
        uint32_t value = 0;

        for (unsigned n_bits = 0; n_bits < 32 && *position < table->header->rows_bytes; n_bits += 7) {
                uint32_t byte = table->rows[(*position)++];

                value |= (byte & 0x7f) << n_bits;
                if (byte < 0x80)
                        return value;
        }
        return UINT32_MAX;
}

const struct unwind_rule *unwind_table_find(const struct unwind_table *table, uint64_t file_offset,
                                            uint32_t *ret_start)
{
        const struct unwind_block *block = table->blocks;

        if (file_offset < block->file_offset)
                return NULL;

        /* No predictor would guess these comparisons, so there is no branch. */
        for (size_t n = table->header->n_blocks; n > 1; n -= n / 2)
                block += block[n / 2].file_offset <= file_offset ? n / 2 : 0;

        size_t position = block->position;
        uint64_t start = block->file_offset;
        for (unsigned i = 0; i < UNWIND_BLOCK_ROWS; i++) {
                uint32_t n_bytes = take_number(table, &position), number = take_number(table, &position);

                if (number >= table->header->n_rules)
                        break;
                if (file_offset < start + n_bytes) {
                        *ret_start = (uint32_t)start;
                        return (const void *)(table->rules + table->rule_offsets[number]);
                }
                start += n_bytes;
        }
        return NULL;
}
