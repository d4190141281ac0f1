/* All functions of a file have frames of one size, so a stack can be read only with the right tables. */
#include "binaries/unwind-tables.h"
#include "sim.h"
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

uint64_t *stack_copy(const struct truth *truth, uint64_t *words)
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
                top += frame_words(truth->pages[i].file);
                top[-1] = i + 1 < N_ADDRESSES ? truth->addresses[i + 1] : 0;
        }

        words = stack + STACK_COPY_BYTES / sizeof(*words);
        *words++ = (uint64_t)(top - stack) * sizeof(*words);
        return words;
}

static const struct unwind_table *table_of(uint32_t file)
{
        static struct made_table {
                struct unwind_header header;
                uint32_t rule_offset;
                struct unwind_rule rule;
                struct unwind_block block;
                uint8_t row[8];
        } all[1 + N_FILES];
        static struct unwind_table tables[1 + N_FILES];
        struct made_table *made = &all[file];

        *made = (struct made_table){
                .header = { UNWIND_MAGIC, UNWIND_VERSION, UNWIND_ARCH_NATIVE, .n_rules = 1,
                            .rules_bytes = sizeof(made->rule), .n_blocks = 1, .rows_bytes = sizeof(made->row) },
                .rule = { .kind = RULE_DESCRIBED,
                          .cfa = { .kind = LOCATION_REGISTER,
                                   .source = register_names(UNWIND_ARCH_NATIVE).sp,
                                   .offset = 8 * (int32_t)frame_words(file) },
                          .pc = { .kind = LOCATION_AT_CFA, .offset = -8 } },
                .row = { 0xff, 0xff, 0xff, 0xff, 0x0f },
        };
        assert_ok(unwind_table_parse(made, sizeof(*made), &tables[file]));
        return &tables[file];
}

STAND_IN(binaries_unwind_tables);
struct unwind_tables *__wrap_binaries_unwind_tables(UNUSED struct binaries *binaries)
{
        return (struct unwind_tables *)the_sim->tables;
}

STAND_IN(unwind_tables_find);
enum table_state __wrap_unwind_tables_find(UNUSED const struct unwind_tables *tables, const struct binary *binary,
                                           uint64_t now_ns, const struct unwind_table **ret)
{
        uint32_t file = (uint32_t)binary->inode;
        const struct table_times *times = &the_sim->tables[file];

        if (!times->is_collected)
                return times->ordered_ns == 0                       ? TABLE_UNASKED
                       : now_ns < times->ordered_ns + TABLE_WAIT_NS ? TABLE_COMING
                                                                    : TABLE_LATE;
        if (!file_has_table(file))
                return TABLE_NONE;
        *ret = table_of(file);
        return TABLE_READY;
}

STAND_IN(unwind_tables_order);
bool __wrap_unwind_tables_order(UNUSED struct unwind_tables *tables, UNUSED const struct view *view,
                                const struct mapping *mapping, uint64_t now_ns)
{
        struct sim *sim = the_sim;
        struct table_times *times = &sim->tables[mapping->binary->inode];
        uint32_t limit_ms = 20;

        if (sim->troubles.slow_tables && one_in(sim, 6))
                limit_ms = one_in(sim, 3) ? 12000 : 2000;
        times->ordered_ns = now_ns;
        times->due_ns = within_ms(sim, limit_ms);
        return true;
}

STAND_IN(unwind_tables_collect);
void __wrap_unwind_tables_collect(UNUSED struct unwind_tables *tables, UNUSED uint64_t now_ns)
{
        for (size_t file = 0; file < ELEMENTSOF(the_sim->tables); file++)
                the_sim->tables[file].is_collected = the_sim->tables[file].compiled_ns > 0;
}
