#include "format.h"

static bool rule_is_valid(const struct unwind_rule *rule)
{
        for (size_t i = 0; i < SLOT_COUNT; i++)
                if (rule->saved[i].how >= SAVED_HOW_COUNT || rule->saved[i].reg >= UNWIND_REGISTERS_MAX)
                        return false;
        return rule->kind < RULE_KIND_COUNT && rule->reg < UNWIND_REGISTERS_MAX;
}

int unwind_table_parse(const void *bytes, size_t n_bytes, struct unwind_table *ret)
{
        const struct unwind_header *header = bytes;

        if (n_bytes < sizeof(*header) || n_bytes > UNWIND_TABLE_MAX_BYTES || header->magic != UNWIND_MAGIC)
                return -EBADMSG;
        if (header->version != UNWIND_VERSION)
                return -EPROTONOSUPPORT;

        uint64_t body_bytes = (uint64_t)header->n_rules * sizeof(struct unwind_rule) +
                              (uint64_t)header->n_rows * UNWIND_ROW_BYTES;
        if (unwind_register_mask(header->arch) == 0 || header->n_rows == 0 ||
            body_bytes != n_bytes - sizeof(*header))
                return -EBADMSG;

        struct unwind_table table = { .arch = header->arch, .n_rows = header->n_rows };
        table.rules = (const void *)(header + 1);
        table.row_offsets = (const void *)(table.rules + header->n_rules);
        table.row_rules = (const void *)(table.row_offsets + header->n_rows);

        for (size_t i = 0; i < header->n_rules; i++)
                if (!rule_is_valid(&table.rules[i]))
                        return -EBADMSG;
        for (size_t i = 0; i < header->n_rows; i++)
                if (table.row_rules[i] >= header->n_rules ||
                    (i > 0 && table.row_offsets[i] <= table.row_offsets[i - 1]))
                        return -EBADMSG;

        *ret = table;
        return 0;
}

const struct unwind_rule *unwind_table_find(const struct unwind_table *table, uint64_t file_offset)
{
        size_t row = 0;

        if (file_offset < table->row_offsets[0])
                return NULL;

        /* No predictor would guess these comparisons. So there is no branch, and both ways are fetched ahead. */
        for (size_t n = table->n_rows; n > 1; n -= n / 2) {
                __builtin_prefetch(&table->row_offsets[row + n / 4]);
                __builtin_prefetch(&table->row_offsets[row + n / 2 + n / 4]);
                row += table->row_offsets[row + n / 2] <= file_offset ? n / 2 : 0;
        }
        return &table->rules[table->row_rules[row]];
}
