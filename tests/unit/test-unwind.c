/* Made-up tables and stacks, for what no compiler's output shows. */
#include "../../common/unwind/frame.h"
#include "../../common/unwind/rows.h"
#include <dwarf.h>
#include <perfrec/file.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>

#include <cmocka.h>

#define STACK UINT64_C(0x7000000)
#define WORD(n) (STACK + UINT64_C(8) * (n))

/* Each kind of function has 0x80 bytes of code, and as much padding. */
enum {
        PLAIN = 0x110,
        FRAMED = 0x210,
        ENTRY = 0x310,
        STRANGE = 0x410,
        GO = 0x510,
        GO_SWITCH = 0x610,
        KEEPS_CFA = 0x710, /* in r12, or x20 */
        SAVES_IT = 0x810,  /* and uses it for something else */
        BARE = 0x910,      /* these two have bounds, and no rules */
        OTHER_BARE = 0xa10,
        JIT = 0x9010,
        CODE_END = 0xa000
};

struct scene {
        enum unwind_arch arch;
        uint64_t pc, sp, fp, link, stack[12], chain[6];
        size_t n_words, n_chain;
};

static struct location at_cfa(int32_t offset)
{
        return (struct location){ .kind = LOCATION_AT_CFA, .offset = offset };
}

static struct whole_rule described(uint8_t base, int32_t frame_bytes, int32_t pc_offset, int32_t fp_offset)
{
        return (struct whole_rule){
                .rule = { .kind = RULE_DESCRIBED,
                          .cfa = { .kind = LOCATION_REGISTER, .source = base, .offset = frame_bytes },
                          .pc = at_cfa(pc_offset),
                          .fp = fp_offset ? at_cfa(fp_offset) : (struct location){ 0 } }
        };
}

static struct buffer finish(struct table_writer *writer, enum unwind_arch arch)
{
        _cleanup_close_ int fd = memfd_create("table", MFD_CLOEXEC);
        struct buffer image = { 0 };

        assert_int_equal(table_writer_finish(writer, arch, fd), 0);
        assert_int_equal(file_read_fd(fd, UNWIND_TABLE_MAX_BYTES, &image), 0);
        table_writer_done(writer);
        return image;
}

static struct buffer make_image(enum unwind_arch arch)
{
        const struct register_names names = register_names(arch);
        bool is_x86 = arch == UNWIND_ARCH_X86_64;
        uint8_t kept = is_x86 ? 12 : 20;
        struct table_writer writer = { 0 };
        struct whole_rule rules[] = {
                described(names.sp, 16, -8, 0),
                is_x86 ? described(names.fp, 16, -8, -16) : described(names.sp, 32, -24, -32),
                { .rule.kind = RULE_OUTERMOST },
                { .rule = { .kind = RULE_DESCRIBED, .cfa.kind = LOCATION_LOST } },
                is_x86 ? described(names.sp, 24, -8, -16) : described(names.sp, 32, -32, -40),
                { .rule = { .kind = RULE_NONE, .flags = RULE_GO } },
                described(kept, 8, -8, 0),
                described(names.sp, 16, -8, 0),
                { .rule.kind = RULE_NONE },
                { .rule.kind = RULE_NONE },
        };

        rules[GO / 0x100 - 1].rule.flags = RULE_GO;
        rules[SAVES_IT / 0x100 - 1].rule.n_others = 1;
        rules[SAVES_IT / 0x100 - 1].others[0] = (struct location){ LOCATION_AT_CFA, 0, kept, -16 };
        for (size_t i = 0; i < ELEMENTSOF(rules); i++)
                table_writer_add_row(&writer, 0x100 * (i + 1), 0x80,
                                     table_writer_add_rule(&writer, &rules[i].rule));
        return finish(&writer, arch);
}

static enum unwind_place locate(void *table, uint64_t address, const struct unwind_table **ret_table,
                                uint64_t *ret_file_offset)
{
        *ret_table = table;
        *ret_file_offset = address;
        if (address < 0x100 || address >= CODE_END)
                return UNWIND_PLACE_NO_CODE;
        return address >= 0x9000 ? UNWIND_PLACE_NO_TABLE : UNWIND_PLACE_TABLE;
}

static void check(const struct scene *scene, enum unwind_outcome outcome, const uint64_t *expected, size_t n_bytes)
{
        enum unwind_arch arch = scene->arch ?: UNWIND_ARCH_X86_64;
        bool is_x86 = arch == UNWIND_ARCH_X86_64;
        _cleanup_(buffer_done) struct buffer image = make_image(arch);
        uint64_t registers[UNWIND_REGISTERS_MAX] = { [30] = scene->link }, frames[5];
        struct unwind_table table;
        size_t n_frames;

        registers[is_x86 ? 6 : 29] = scene->fp;
        size_t n_popped = scene->sp ? (scene->sp - STACK) / 8 : 0;
        registers[is_x86 ? 7 : 31] = WORD(n_popped);
        registers[is_x86 ? 8 : 32] = scene->pc;
        const struct unwind_sample sample = { arch,
                                              registers,
                                              scene->stack + n_popped,
                                              8 * ((scene->n_words ?: 12) - n_popped),
                                              .chain = scene->chain,
                                              .n_chain = scene->n_chain };

        assert_int_equal(unwind_table_parse(image.data, image.size, &table), 0);
        assert_int_equal(unwind(&sample, locate, &table, frames, ELEMENTSOF(frames), &n_frames), outcome);
        assert_int_equal(n_frames * sizeof(*frames), n_bytes);
        assert_memory_equal(frames, expected, n_bytes);
}

#define EXPECT(scene, outcome, ...)                                                                                \
        check(&(scene), outcome, (uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))

static void test_jit_frames_join_native_ones(void **state)
{
        const struct scene x86 = { .pc = PLAIN, .fp = WORD(3), .stack = { 0, JIT, 0, 0, PLAIN, 0, ENTRY } };
        const struct scene arm = {
                .arch = UNWIND_ARCH_AARCH64,
                .pc = JIT,
                .fp = WORD(0),
                .stack = { WORD(4), FRAMED, 0, 0, 0, PLAIN | UINT64_C(0x2a) << 48, 0, 0, 0, ENTRY },
        };
        /* Nothing tells where this caller's frame is. */
        const struct scene lost = {
                .arch = UNWIND_ARCH_AARCH64, .pc = JIT, .fp = WORD(0), .stack = { 0, PLAIN, 0, ENTRY }
        };

        (void)state;
        EXPECT(x86, UNWIND_COMPLETE, PLAIN, JIT, PLAIN, ENTRY);
        EXPECT(arm, UNWIND_COMPLETE, JIT, FRAMED, PLAIN, ENTRY);
        EXPECT(lost, UNWIND_NO_TABLE, JIT, PLAIN);
}

static void test_each_failure_is_named_and_adds_no_frame(void **state)
{
        const struct scene data = { .pc = PLAIN, .stack = { 0, 0x5ec2e7 } }, no_pointer = { .pc = JIT, .fp = 8 },
                           circle = { .pc = JIT, .fp = WORD(0), .stack = { WORD(0), JIT } },
                           strange = { .pc = PLAIN, .stack = { 0, STRANGE } },
                           deep = { .pc = PLAIN, .stack = { 0, PLAIN, 0, PLAIN, 0, PLAIN, 0, PLAIN, 0, PLAIN } };

        (void)state;
        EXPECT(data, UNWIND_BAD_ADDRESS, PLAIN);
        EXPECT(no_pointer, UNWIND_NO_TABLE, JIT);
        EXPECT(((struct scene){ .pc = JIT, .fp = 2 * STACK, .chain = { JIT, PLAIN }, .n_chain = 2 }),
               UNWIND_NO_TABLE, JIT);
        EXPECT(circle, UNWIND_NO_TABLE, JIT, JIT);
        EXPECT(strange, UNWIND_BAD_RULE, PLAIN, STRANGE);
        EXPECT(deep, UNWIND_TOO_DEEP, PLAIN, PLAIN, PLAIN, PLAIN, PLAIN);
}

static void test_the_kernels_chain_is_taken_only_through_frame_records(void **state)
{
        struct scene scene = { .pc = PLAIN,
                               .fp = WORD(40),
                               .stack = { 0, FRAMED },
                               .n_words = 2,
                               .chain = { PLAIN, FRAMED + 1, ENTRY },
                               .n_chain = 3 };

        (void)state;
        EXPECT(scene, UNWIND_COMPLETE, PLAIN, FRAMED, FRAMED + 1, ENTRY);
        scene.chain[1] = PLAIN;
        EXPECT(scene, UNWIND_TRUNCATED, PLAIN, FRAMED, PLAIN);
        scene.stack[1] = PLAIN;
        EXPECT(scene, UNWIND_TRUNCATED, PLAIN, PLAIN);
}

static void test_go_is_followed_with_and_without_the_leafs_record(void **state)
{
        struct scene scene = { .pc = GO, .fp = WORD(1), .stack = { 0, WORD(4), GO + 1, 0, 0, ENTRY } };

        (void)state;
        EXPECT(scene, UNWIND_COMPLETE, GO, GO + 1, ENTRY);
        /* In a prologue, and then in assembly that has data in the frame pointer. */
        scene.fp = WORD(4);
        scene.stack[1] = 0;
        EXPECT(scene, UNWIND_COMPLETE, GO, GO + 1, ENTRY);
        scene.fp = 77;
        EXPECT(scene, UNWIND_COMPLETE, GO, GO + 1, ENTRY);
}

static void test_go_is_followed_from_the_system_stack_to_the_goroutine(void **state)
{
        struct scene x86 = { .pc = GO,
                             .fp = WORD(1),
                             .stack = { 0, 0xc000, GO_SWITCH },
                             .chain = { GO, GO_SWITCH, GO + 1, ENTRY },
                             .n_chain = 4 };
        /* Here the record of the sampled function lies below the copy. */
        const struct scene arm = { .arch = UNWIND_ARCH_AARCH64,
                                   .pc = GO,
                                   .fp = STACK - 8,
                                   .stack = { GO_SWITCH },
                                   .chain = { GO, GO_SWITCH, GO + 1, ENTRY },
                                   .n_chain = 4 };

        (void)state;
        EXPECT(x86, UNWIND_COMPLETE, GO, GO_SWITCH, GO + 1, ENTRY);
        EXPECT(arm, UNWIND_COMPLETE, GO, GO_SWITCH, GO + 1, ENTRY);
        /* The kernel came by one more record, just below the copy. */
        EXPECT(((struct scene){ .pc = GO,
                                .fp = STACK - 16,
                                .stack = { 0, 0xc000, GO_SWITCH },
                                .chain = { GO, GO + 9, GO_SWITCH, GO + 1, ENTRY },
                                .n_chain = 5 }),
               UNWIND_COMPLETE, GO, GO_SWITCH, GO + 1, ENTRY);
        /* The kernel went another way. */
        x86.fp = 80;
        x86.pc = SAVES_IT;
        x86.stack[1] = GO;
        x86.stack[3] = 0xc000;
        x86.stack[4] = GO_SWITCH;
        EXPECT(x86, UNWIND_TRUNCATED, SAVES_IT, GO, GO_SWITCH);
}

static void test_any_saved_register_may_hold_the_callers_frame(void **state)
{
        struct scene scene = { .pc = SAVES_IT, .stack = { WORD(7), KEEPS_CFA, [7] = ENTRY } };

        (void)state;
        EXPECT(scene, UNWIND_COMPLETE, SAVES_IT, KEEPS_CFA, ENTRY);
        scene.arch = UNWIND_ARCH_AARCH64;
        EXPECT(scene, UNWIND_COMPLETE, SAVES_IT, KEEPS_CFA, ENTRY);
}

static void test_a_fiber_ends_where_its_return_address_was_planted(void **state)
{
        const struct scene ucontext = { .pc = PLAIN, .stack = { 0, 0x200, 0, PLAIN } },
                           boost = { .pc = FRAMED, .fp = WORD(0), .stack = { BARE, BARE } };

        (void)state;
        EXPECT(ucontext, UNWIND_COMPLETE, PLAIN, 0x201);
        EXPECT(boost, UNWIND_COMPLETE, FRAMED, BARE);
}

static void test_an_aarch64_leaf_without_rules_keeps_its_caller(void **state)
{
        struct scene scene = {
                .arch = UNWIND_ARCH_AARCH64, .pc = BARE, .fp = WORD(0), .link = FRAMED, .stack = { 0, ENTRY }
        };

        (void)state;
        EXPECT(scene, UNWIND_COMPLETE, BARE, FRAMED, ENTRY);
        scene.link = OTHER_BARE;
        EXPECT(scene, UNWIND_COMPLETE, BARE, OTHER_BARE, ENTRY);
        /* No leaf: before its first call, and after one. */
        scene.link = ENTRY;
        EXPECT(scene, UNWIND_COMPLETE, BARE, ENTRY);
        scene.link = BARE + 8;
        EXPECT(scene, UNWIND_COMPLETE, BARE, ENTRY);
}

static void test_an_x86_64_leaf_without_rules_keeps_its_caller(void **state)
{
        struct scene scene = { .pc = BARE, .sp = WORD(1), .fp = WORD(4), .stack = { 0, FRAMED, 0, 0, 0, ENTRY } };

        (void)state;
        EXPECT(scene, UNWIND_COMPLETE, BARE, FRAMED, ENTRY);
        /* A pointer to a function, and then an old return address in a proper frame. */
        scene.stack[1] = 0x200;
        EXPECT(scene, UNWIND_COMPLETE, BARE, ENTRY);
        scene.sp = WORD(0);
        scene.stack[0] = FRAMED;
        EXPECT(scene, UNWIND_COMPLETE, BARE, ENTRY);
}

/* INT64_MIN stands for a failure. The stack has two words, r9 is 1, and r10 is not known. */
static int64_t evaluate(const uint8_t *code, size_t n_bytes)
{
        const uint64_t stack[] = { 0x1122334455667788, 1000 };
        struct frame frame = { .registers = { [7] = STACK, [9] = 1 },
                               .known = BIT(7) | BIT(9),
                               .stack = (const uint8_t *)stack,
                               .stack_start = STACK,
                               .stack_bytes = sizeof(stack) };
        struct table_writer writer = { 0 };
        struct unwind_table table;
        uint64_t value;

        struct location location = cfi_translate_expression(
                &writer, (struct dwarf_cursor){ code, code + n_bytes, false }, false, false);
        table_writer_add_row(&writer, 1, 1, 0);
        _cleanup_(buffer_done) struct buffer image = finish(&writer, UNWIND_ARCH_X86_64);
        assert_int_equal(unwind_table_parse(image.data, image.size, &table), 0);
        return frame_find(&frame, &table, &location, &value) ? (int64_t)value : INT64_MIN;
}

#define EXPECT_VALUE(value, ...)                                                                                   \
        assert_int_equal(evaluate((uint8_t[]){ __VA_ARGS__ }, sizeof((uint8_t[]){ __VA_ARGS__ })), value)

static void test_expressions_have_their_values(void **state)
{
        (void)state;
        /* OpenSSL's. */
        EXPECT_VALUE(1008, DW_OP_breg7, 0, DW_OP_breg9, 0, DW_OP_lit8, DW_OP_mul, DW_OP_plus, DW_OP_deref,
                     DW_OP_plus_uconst, 8);
        EXPECT_VALUE(0x7788, DW_OP_bregx, 7, 0, DW_OP_deref_size, 2);
        EXPECT_VALUE(0x0102030485060708, DW_OP_const8u, 8, 7, 6, 0x85, 4, 3, 2, 1);
        EXPECT_VALUE(0xffffffff, DW_OP_const4u, 0xff, 0xff, 0xff, 0xff);
        EXPECT_VALUE(-3, DW_OP_const1s, 0xf9, DW_OP_lit2, DW_OP_div);
        EXPECT_VALUE(-4, DW_OP_consts, 0x79, DW_OP_lit1, DW_OP_shra);
        EXPECT_VALUE(7, DW_OP_const2s, 0xf9, 0xff, DW_OP_abs);
        EXPECT_VALUE(1, DW_OP_lit0, DW_OP_not, DW_OP_lit0, DW_OP_lt);
        EXPECT_VALUE(2, DW_OP_lit5, DW_OP_lit7, DW_OP_swap, DW_OP_minus);
        EXPECT_VALUE(2, DW_OP_lit1, DW_OP_lit2, DW_OP_lit3, DW_OP_rot);
        EXPECT_VALUE(3, DW_OP_lit1, DW_OP_lit2, DW_OP_lit3, DW_OP_rot, DW_OP_pick, 2);
        EXPECT_VALUE(5, DW_OP_lit5, DW_OP_skip, 1, 0, DW_OP_lit6);
        /* 1, doubled four times. */
        EXPECT_VALUE(16, DW_OP_lit1, DW_OP_lit4, DW_OP_swap, DW_OP_dup, DW_OP_plus, DW_OP_swap, DW_OP_lit1,
                     DW_OP_minus, DW_OP_dup, DW_OP_bra, 0xf6, 0xff, DW_OP_drop);

        EXPECT_VALUE(INT64_MIN, DW_OP_breg10, 0);
        EXPECT_VALUE(INT64_MIN, DW_OP_breg7, 16, DW_OP_deref);
        EXPECT_VALUE(INT64_MIN, DW_OP_lit1, DW_OP_lit0, DW_OP_mod);
        EXPECT_VALUE(INT64_MIN, DW_OP_lit1, DW_OP_plus);
        EXPECT_VALUE(INT64_MIN, DW_OP_skip, 0xfd, 0xff);
        EXPECT_VALUE(INT64_MIN, DW_OP_lit1, DW_OP_skip, 9, 0);
        EXPECT_VALUE(INT64_MIN, DW_OP_const4u, 1);
}

static void test_a_walk_spends_little_on_expressions(void **state)
{
        /* It counts down from 100, and then returns to itself without needing any stack. */
        const uint8_t slow[] = { DW_OP_const1u, 100,  DW_OP_lit1, DW_OP_minus,  DW_OP_dup,
                                 DW_OP_bra,     0xfa, 0xff,       DW_OP_breg16, 0 };
        const uint64_t registers[UNWIND_REGISTERS_MAX] = { [7] = STACK, [8] = PLAIN };
        struct whole_rule whole = described(7, 16, -8, 0);
        struct table_writer writer = { 0 };
        struct unwind_table table;
        uint64_t frames[1024];
        size_t n_frames;

        (void)state;
        whole.rule.pc = cfi_translate_expression(&writer, (struct dwarf_cursor){ slow, slow + sizeof(slow), false },
                                                 false, false);
        table_writer_add_row(&writer, 0x100, 0x80, table_writer_add_rule(&writer, &whole.rule));
        _cleanup_(buffer_done) struct buffer image = finish(&writer, UNWIND_ARCH_X86_64);
        assert_int_equal(unwind_table_parse(image.data, image.size, &table), 0);
        assert_int_equal(unwind(&(struct unwind_sample){ .arch = UNWIND_ARCH_X86_64, .registers = registers },
                                locate, &table, frames, ELEMENTSOF(frames), &n_frames),
                         UNWIND_BAD_RULE);
        assert_in_range(n_frames, 2, 10);
}

#define EXPECT_REFUSED(place, value, error)                                                                        \
        do {                                                                                                       \
                _cleanup_(buffer_done) struct buffer image = make_image(UNWIND_ARCH_X86_64);                       \
                assert_int_equal(unwind_table_parse(image.data, image.size, &table), 0);                           \
                *(__typeof__(value) *)&(place) = (value);                                                          \
                assert_int_equal(unwind_table_parse(image.data, image.size, &table), error);                       \
        } while (0)
#define FIRST_RULE ((const struct unwind_rule *)table.rules)

static void test_a_damaged_table_is_refused(void **state)
{
        _cleanup_(buffer_done) struct buffer whole = make_image(UNWIND_ARCH_X86_64);
        struct unwind_table table;

        (void)state;
        for (size_t n_bytes = 0; n_bytes < whole.size; n_bytes++)
                assert_int_equal(unwind_table_parse(whole.data, n_bytes, &table), -EBADMSG);
        EXPECT_REFUSED(table.header->version, (uint16_t)(UNWIND_VERSION + 1), -EPROTONOSUPPORT);
        EXPECT_REFUSED(table.header->magic, 0U, -EBADMSG);
        EXPECT_REFUSED(table.header->arch, (uint16_t)3, -EBADMSG);
        EXPECT_REFUSED(table.header->n_blocks, 0x80000002U, -EBADMSG);
        EXPECT_REFUSED(table.rule_offsets[1], 2U, -EBADMSG);
        EXPECT_REFUSED(table.rule_offsets[1], table.header->rules_bytes - 4U, -EBADMSG);
        EXPECT_REFUSED(FIRST_RULE->kind, (uint8_t)RULE_KINDS, -EBADMSG);
        EXPECT_REFUSED(FIRST_RULE->n_others, (uint16_t)(UNWIND_REGISTERS_MAX + 1), -EBADMSG);
        EXPECT_REFUSED(FIRST_RULE->cfa.source, (uint8_t)UNWIND_REGISTERS_MAX, -EBADMSG);
        EXPECT_REFUSED(FIRST_RULE->fp.kind, (uint16_t)LOCATION_KINDS, -EBADMSG);
        EXPECT_REFUSED(table.blocks[1].file_offset, 0U, -EBADMSG);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(test_jit_frames_join_native_ones),
                cmocka_unit_test(test_each_failure_is_named_and_adds_no_frame),
                cmocka_unit_test(test_the_kernels_chain_is_taken_only_through_frame_records),
                cmocka_unit_test(test_go_is_followed_with_and_without_the_leafs_record),
                cmocka_unit_test(test_go_is_followed_from_the_system_stack_to_the_goroutine),
                cmocka_unit_test(test_any_saved_register_may_hold_the_callers_frame),
                cmocka_unit_test(test_a_fiber_ends_where_its_return_address_was_planted),
                cmocka_unit_test(test_an_aarch64_leaf_without_rules_keeps_its_caller),
                cmocka_unit_test(test_an_x86_64_leaf_without_rules_keeps_its_caller),
                cmocka_unit_test(test_a_walk_spends_little_on_expressions),
                cmocka_unit_test(test_expressions_have_their_values),
                cmocka_unit_test(test_a_damaged_table_is_refused),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
