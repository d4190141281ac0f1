/* All functions of a file have frames of one size, so a stack can be read only with the right tables. */
#include "sim.h"
#include "unwind/fetch.h"
#include "unwind/format.h"

#define STACK_POINTER UINT64_C(0x7ffd00000000)

bool file_has_table(uint32_t file)
{
        return file % 13 != 0;
}

static uint32_t frame_words(uint32_t file)
{
        return 2 + 2 * (file % 4);
}

uint64_t *stack_copy(struct sim *sim, const struct truth *truth, uint64_t *words)
{
        enum unwind_arch arch = UNWIND_ARCH_NATIVE;
        bool is_x86 = arch == UNWIND_ARCH_X86_64;
        size_t n_registers = (size_t)__builtin_popcountll(unwind_register_mask(arch));
        uint64_t *registers = words + 1, *stack = registers + n_registers + 1, *top = stack;

        words[0] = PERF_SAMPLE_REGS_ABI_64;
        memset(registers, 0, n_registers * sizeof(*words));
        registers[is_x86 ? 7 : 31] = STACK_POINTER;
        registers[is_x86 ? 8 : 32] = truth->addresses[0];
        registers[n_registers] = STACK_COPY_BYTES;

        /* Whatever is no return address looks like one. */
        for (size_t i = 0; i < STACK_COPY_BYTES / sizeof(*words); i++)
                stack[i] = truth->addresses[0] ^ 2;
        for (uint32_t i = 0; i < N_ADDRESSES; i++) {
                struct table_times *times = &sim->tables[truth->pages[i].file];

                top += frame_words(truth->pages[i].file);
                top[-1] = i + 1 < N_ADDRESSES ? truth->addresses[i + 1] : 0;
                times->needed_ns = times->needed_ns ?: truth->time_ns;
        }

        words = stack + STACK_COPY_BYTES / sizeof(*words);
        *words++ = (uint64_t)(top - stack) * sizeof(*words);
        return words;
}

static int make_table(uint32_t file, struct fetched_table *ret)
{
        struct made_table {
                struct unwind_header header;
                struct unwind_rule rule;
                uint32_t row_offset;
                uint16_t row_rule;
        } *made = calloc(1, sizeof(*made));

        assert_non_null(made);
        made->header = (struct unwind_header){ UNWIND_MAGIC, UNWIND_VERSION, UNWIND_ARCH_NATIVE, 1, 1 };
        made->rule = (struct unwind_rule){ .kind = RULE_OFFSET,
                                           .reg = register_names(UNWIND_ARCH_NATIVE).sp,
                                           .offset = 8 * (int32_t)frame_words(file),
                                           .saved[SLOT_RETURN] = { .how = SAVED_AT_CFA, .offset = -8 } };
        *ret = (struct fetched_table){ .bytes = made,
                                       .n_bytes = offsetof(struct made_table, row_offset) + UNWIND_ROW_BYTES };
        return unwind_table_parse(ret->bytes, ret->n_bytes, &ret->table);
}

STAND_IN(table_fetch);
int __wrap_table_fetch(UNUSED struct copier *copier, UNUSED struct archivist *archivist, const struct use *use,
                       struct fetched_table *ret)
{
        struct sim *sim = the_sim;
        uint32_t file = (uint32_t)use->binary->inode, limit_ms = 20;

        if (sim->troubles.slow_tables && one_in(sim, 6))
                limit_ms = one_in(sim, 3) ? 12000 : 2000;
        fiber_sleep(within_ms(sim, limit_ms));
        if (!file_has_table(file))
                return -ENODATA;
        sim->tables[file].compiled_ns = sim->tables[file].compiled_ns ?: sim->now_ns;
        return make_table(file, ret);
}
