/* Made-up tables and stacks, for what no compiler's output shows. */
#include "../../common/unwind/format.h"
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define STACK UINT64_C(0x7000000)
#define WORD(n) (STACK + UINT64_C(8) * (n))

/* Each kind of function has 0x100 bytes of code. */
enum {
        PLAIN = 0x110,
        FRAMED = 0x210,
        ENTRY = 0x310,
        STRANGE = 0x410,
        GO = 0x510,
        JIT = 0x9010,
        CODE_END = 0xa000
};

struct image {
        struct unwind_header header;
        struct unwind_rule rules[6];
        uint32_t offsets[6];
        uint16_t numbers[6];
};

struct scene {
        enum unwind_arch arch;
        uint64_t pc, fp, stack[12], chain[6];
        size_t n_words, n_chain;
};

static struct image make_image(enum unwind_arch arch)
{
        const struct register_names names = register_names(arch);
        const struct saved_register link = { SAVED_AT_CFA, 0, -8 };
        struct unwind_rule framed = { .kind = RULE_OFFSET,
                                      .reg = names.slots[SLOT_FRAME],
                                      .offset = 16,
                                      .saved = { link, { SAVED_AT_CFA, 0, -16 } } };

        if (arch == UNWIND_ARCH_AARCH64)
                framed = (struct unwind_rule){ .kind = RULE_OFFSET,
                                               .reg = names.sp,
                                               .offset = 32,
                                               .saved = { { SAVED_AT_CFA, 0, -24 }, { SAVED_AT_CFA, 0, -32 } } };
        return (struct image){
                { UNWIND_MAGIC, UNWIND_VERSION, (uint16_t)arch, 6, 6 },
                { { .kind = RULE_OFFSET, .reg = names.sp, .offset = 16, .saved = { link } },
                  framed,
                  { .kind = RULE_OUTERMOST },
                  { .kind = RULE_UNSUPPORTED },
                  { .kind = RULE_OFFSET, .is_go = true, .reg = names.sp, .offset = 24, .saved = { link } },
                  { .kind = RULE_NONE } },
                { 0x100, 0x200, 0x300, 0x400, 0x500, 0x600 },
                { 0, 1, 2, 3, 4, 5 },
        };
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
        const struct image image = make_image(arch);
        uint64_t registers[UNWIND_REGISTERS_MAX] = { 0 }, frames[5];
        struct unwind_table table;
        size_t n_frames;

        registers[is_x86 ? 6 : 29] = scene->fp;
        registers[is_x86 ? 7 : 31] = STACK;
        registers[is_x86 ? 8 : 32] = scene->pc;
        const struct unwind_sample sample = { arch,         registers,     scene->stack, 8 * (scene->n_words ?: 12),
                                              scene->chain, scene->n_chain };

        assert_int_equal(unwind_table_parse(&image, sizeof(image), &table), 0);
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
        struct scene scene = { .pc = GO, .fp = WORD(1), .stack = { 0, WORD(6), GO + 1, 0, 0, 0, 0, GO + 2 } };

        (void)state;
        EXPECT(scene, UNWIND_COMPLETE, GO, GO + 1, GO + 2);
        scene.fp = WORD(6);
        scene.stack[1] = 0;
        EXPECT(scene, UNWIND_COMPLETE, GO, GO + 1, GO + 2);
}

#define EXPECT_REFUSED(field, value, error)                                                                        \
        do {                                                                                                       \
                struct image image = make_image(UNWIND_ARCH_X86_64);                                               \
                image.field = (value);                                                                             \
                assert_int_equal(unwind_table_parse(&image, sizeof(image), &table), error);                        \
        } while (0)

static void test_a_damaged_table_is_refused(void **state)
{
        const struct image whole = make_image(UNWIND_ARCH_X86_64);
        struct unwind_table table;

        (void)state;
        for (size_t n_bytes = 0; n_bytes < sizeof(whole); n_bytes++)
                assert_int_equal(unwind_table_parse(&whole, n_bytes, &table), -EBADMSG);
        EXPECT_REFUSED(header.version, UNWIND_VERSION + 1, -EPROTONOSUPPORT);
        EXPECT_REFUSED(header.magic, 0, -EBADMSG);
        EXPECT_REFUSED(header.arch, 3, -EBADMSG);
        EXPECT_REFUSED(header.n_rows, 0x80000006, -EBADMSG);
        EXPECT_REFUSED(rules[5].kind, RULE_KIND_COUNT, -EBADMSG);
        EXPECT_REFUSED(rules[5].reg, UNWIND_REGISTERS_MAX, -EBADMSG);
        EXPECT_REFUSED(rules[5].saved[SLOT_BASE].reg, UNWIND_REGISTERS_MAX, -EBADMSG);
        EXPECT_REFUSED(rules[5].saved[SLOT_BASE].how, SAVED_HOW_COUNT, -EBADMSG);
        EXPECT_REFUSED(offsets[5], 0x500, -EBADMSG);
        EXPECT_REFUSED(numbers[5], 6, -EBADMSG);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(test_jit_frames_join_native_ones),
                cmocka_unit_test(test_each_failure_is_named_and_adds_no_frame),
                cmocka_unit_test(test_the_kernels_chain_is_taken_only_through_frame_records),
                cmocka_unit_test(test_go_is_followed_with_and_without_the_leafs_record),
                cmocka_unit_test(test_a_damaged_table_is_refused),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
