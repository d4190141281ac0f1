/* Sections as a reader meets them: whole, damaged, and in the other byte order. */
#include "section-fixture.h"

#include <perfrec/file.h>

#define SET _cleanup_(feature_set_done) struct feature_set
#define BUILD_ID_ENTRY(misc, id_bytes, path)                                                                       \
        "w0|h" #misc "|h100|w-1|t0123456789abcdefghij|b" #id_bytes "|03|p" path "|"

static const struct example {
        enum feature feature;
        const char *fields;
} examples[] = {
        { FEATURE_BUILD_ID, BUILD_ID_ENTRY(0x8002, 8, "/bin/sh") },
        { FEATURE_HOSTNAME, "sdb7" },
        { FEATURE_OSRELEASE, "s6.1" },
        { FEATURE_VERSION, "s6.1" },
        { FEATURE_ARCH, "ss390x" },
        { FEATURE_NRCPUS, "w2|w1" },
        { FEATURE_CPUDESC, "sz15" },
        { FEATURE_CPUID, "sIBM" },
        { FEATURE_TOTAL_MEM, "q77" },
        { FEATURE_CMDLINE, "w2|sperf|srecord" },
        { FEATURE_EVENT_DESC, "w2|w64|w1|w64|q2|048|w2|sfaults|q11|q12|w2|w64|q30|048|w0|ssched:switch" },
        { FEATURE_CPU_TOPOLOGY, "w1|s0-1|w2|s0|s1|w1|w2|w3|w4|w1|s0-1|w5|w6" },
        { FEATURE_NUMA_TOPOLOGY, "w2|w0|q9|q8|s0|w1|q7|q6|s1" },
        { FEATURE_BRANCH_STACK, "" },
        { FEATURE_PMU_MAPPINGS, "w2|w4|scpu|w1|ssoftware" },
        { FEATURE_GROUP_DESC, "w1|spair|w0|w2" },
        { FEATURE_CACHE, "w1|w1|w2|w64|w8|w4|sData|s2K|s0" },
        { FEATURE_SAMPLE_TIME, "q5|q9" },
        { FEATURE_MEM_TOPOLOGY, "q1|q4096|q2|q0|q65|q65|q3|q1|q1|q64|q64|q7" },
        { FEATURE_CLOCKID, "q1" },
        { FEATURE_COMPRESSED, "w0|w1|w-3|w7|w8192" },
        { FEATURE_CPU_PMU_CAPS, "w1|sbranches|s32" },
        { FEATURE_CLOCK_DATA, "w1|w4|q1000|q3" },
        { FEATURE_HYBRID_TOPOLOGY, "w1|scpu_atom|s3" },
        { FEATURE_PMU_CAPS, "w3|w1|sa|s1|sx|w0|sy|w2|sb|s2|sc|s3|sz" },
};

static struct feature_set example_set(void)
{
        struct feature_set set = { 0 };

        for (size_t i = 0; i < ELEMENTSOF(examples); i++)
                section_put(&set, examples[i].feature, examples[i].fields, false);
        return set;
}

static int parse_groups(const struct feature_set *set)
{
        _cleanup_(file_events_done) struct file_events events = { 0 };

        for (int i = 0; i < 3; i++)
                assert_non_null(file_events_add(&events, &(struct perf_event_attr){ 0 }, "event"));
        int r = feature_parse_group_desc(set, &events);
        if (r < 0)
                assert_int_equal(events.items[0].group_size, 0);
        return r;
}

/* Runs the feature's decoder. -ENOSYS if it has none. */
static int parse(const struct feature_set *set, enum feature feature)
{
        _cleanup_(build_id_list_done) struct build_id_list ids = { 0 };
        _cleanup_(file_events_done) struct file_events events = { 0 };

        switch (feature) {
        case FEATURE_BUILD_ID:
                return feature_parse_build_ids(set, &ids);
        case FEATURE_HOSTNAME:
                return feature_parse_string(set, feature, &(const char *){ NULL });
        case FEATURE_NRCPUS:
                return feature_parse_nrcpus(set, &(struct feature_cpus){ 0 });
        case FEATURE_EVENT_DESC:
                return feature_parse_event_desc(set, &events);
        case FEATURE_GROUP_DESC:
                return parse_groups(set);
        case FEATURE_SAMPLE_TIME:
                return feature_parse_sample_time(set, &(uint64_t){ 0 }, &(uint64_t){ 0 });
        case FEATURE_CLOCK_DATA:
                return feature_parse_clock_data(set, &(clockid_t){ 0 }, &(struct clock_pair){ 0 });
        default:
                return -ENOSYS;
        }
}

TEST(short_sections_are_decoded)
{
        SET set = example_set();
        struct feature_cpus cpus;
        struct clock_pair pair;
        uint64_t first_ns, last_ns;
        clockid_t clock_id;
        const char *text;

        assert_ok(feature_parse_string(&set, FEATURE_HOSTNAME, &text));
        assert_string_equal(text, "db7");
        assert_ok(feature_parse_nrcpus(&set, &cpus));
        assert_true(cpus.n_available == 2 && cpus.n_online == 1);
        assert_ok(feature_parse_sample_time(&set, &first_ns, &last_ns));
        assert_true(first_ns == 5 && last_ns == 9);
        assert_ok(feature_parse_clock_data(&set, &clock_id, &pair));
        assert_true(clock_id == CLOCK_MONOTONIC_RAW && pair.wall_ns == 1000 && pair.sample_ns == 3);
}

TEST(events_are_decoded_whatever_the_size_of_their_attrs)
{
        _cleanup_(file_events_done) struct file_events old = { 0 }, recent = { 0 };
        SET set = example_set();

        assert_ok(feature_parse_event_desc(&set, &old));
        assert_ok(feature_parse_group_desc(&set, &old));
        assert_int_equal(old.count, 2);
        assert_true(old.items[0].ids.count == 2 && old.items[0].ids.items[1] == 12);
        assert_true(old.items[0].group_size == 2 && old.items[1].group_size == 0);
        assert_string_equal(old.items[0].group_name, "pair");
        assert_string_equal(old.items[1].name, "sched:switch");
        assert_true(old.items[1].attr.config == 30 && old.items[1].attr.size == ATTR_BYTES);

        section_put(&set, FEATURE_GROUP_DESC, "w1|s{anon_group}|w0|w2", false);
        assert_ok(feature_parse_group_desc(&set, &old));
        assert_null(old.items[0].group_name);

        section_put(&set, FEATURE_EVENT_DESC, "w1|w200|w1|w200|q2|0184|w1|sfaults|q11", false);
        assert_ok(feature_parse_event_desc(&set, &recent));
        assert_true(recent.items[0].attr.config == 2 && recent.items[0].ids.items[0] == 11);
}

TEST(build_ids_of_the_host_are_decoded)
{
        _cleanup_(build_id_list_done) struct build_id_list ids = { 0 };
        SET set = { 0 };

        section_put(&set, FEATURE_BUILD_ID,
                    BUILD_ID_ENTRY(1, 0, "[kernel.kallsyms]") BUILD_ID_ENTRY(0x8004, 20, "[guest]")
                            BUILD_ID_ENTRY(0x8002, 8, "/bin/sh"),
                    false);
        assert_ok(feature_parse_build_ids(&set, &ids));
        assert_int_equal(ids.entries.count, 2);
        assert_true(ids.entries.items[0].kernel && ids.entries.items[0].id.size == 20);
        assert_true(!ids.entries.items[1].kernel && ids.entries.items[1].id.size == 8);
        assert_string_equal((const char *)ids.entries.items[1].id.bytes, "01234567");
        assert_string_equal(ids.entries.items[1].path, "/bin/sh");
}

TEST(absent_and_cut_sections_are_told_apart)
{
        SET set = example_set();

        for (size_t i = 0; i < ELEMENTSOF(examples); i++) {
                enum feature feature = examples[i].feature;

                if (parse(&set, feature) == -ENOSYS)
                        continue;
                assert_ok(parse(&set, feature));
                while (--set.sections[feature].size > 0)
                        assert_int_equal(parse(&set, feature), -EBADMSG);
                feature_set_drop(&set, feature);
                assert_int_equal(parse(&set, feature), -ENODATA);
        }
}

TEST(impossible_values_are_refused)
{
        static const struct example damaged[] = {
                { FEATURE_HOSTNAME, "w3|tdb7" },
                { FEATURE_HOSTNAME, "w0" },
                { FEATURE_HOSTNAME, "w-1|zdb7" },
                { FEATURE_NRCPUS, "w1|w2" },
                { FEATURE_NRCPUS, "w-1|w2" },
                { FEATURE_EVENT_DESC, "w1|w0|w0|sname" },
                { FEATURE_EVENT_DESC, "w1|w-1|064|w0|sname" },
                { FEATURE_EVENT_DESC, "w1|w64|064|w-1|sname|q1" },
                { FEATURE_GROUP_DESC, "w1|sa|w2|w2" },
                { FEATURE_GROUP_DESC, "w1|sa|w-1|w2" },
                { FEATURE_GROUP_DESC, "w2|sa|w0|w2|sb|w1|w2" },
                { FEATURE_BUILD_ID, BUILD_ID_ENTRY(0x8002, 21, "/bin/sh") },
                { FEATURE_BUILD_ID, "w0|h2|h0|092" },
                { FEATURE_BUILD_ID, "w0|h2|h40|028|t/bin" },
        };
        SET set = { 0 };

        for (size_t i = 0; i < ELEMENTSOF(damaged); i++) {
                section_put(&set, damaged[i].feature, damaged[i].fields, false);
                assert_int_equal(parse(&set, damaged[i].feature), -EBADMSG);
        }
        section_put(&set, FEATURE_CLOCK_DATA, "w2|w1|q1|q1", false);
        assert_int_equal(parse(&set, FEATURE_CLOCK_DATA), -EOPNOTSUPP);
}

TEST(the_other_byte_order_becomes_ours)
{
        SET set = { 0 };

        for (size_t i = 0; i < ELEMENTSOF(examples); i++) {
                section_put(&set, examples[i].feature, examples[i].fields, true);
                assert_ok(feature_swap(&set, examples[i].feature));
                assert_section(&set, examples[i].feature, examples[i].fields);
        }

        section_put(&set, FEATURE_CPU_TOPOLOGY, "w1|s0-1|w1|s0-1", true);
        assert_ok(feature_swap(&set, FEATURE_CPU_TOPOLOGY));
        assert_section(&set, FEATURE_CPU_TOPOLOGY, "w1|s0-1|w1|s0-1");

        section_put(&set, FEATURE_TRACING_DATA, "w4096", false);
        assert_ok(feature_swap(&set, FEATURE_TRACING_DATA));
        assert_section(&set, FEATURE_TRACING_DATA, "w4096");
}

TEST(what_cannot_be_swapped_is_dropped)
{
        SET set = example_set();

        for (size_t i = 0; i < ELEMENTSOF(examples); i++) {
                enum feature feature = examples[i].feature;

                if (feature == FEATURE_BRANCH_STACK)
                        continue;
                section_put(&set, FEATURE_NRCPUS, "w2|w1", false);
                section_put(&set, feature, examples[i].fields, true);
                set.sections[feature].size--;
                assert_int_equal(feature_swap(&set, feature), -EBADMSG);
                assert_int_equal(feature_swap(&set, feature), -ENODATA);
        }

        section_put(&set, FEATURE_AUXTRACE, "q0", true);
        assert_int_equal(feature_swap(&set, FEATURE_AUXTRACE), -EOPNOTSUPP);
        assert_false(feature_set_has(&set, FEATURE_AUXTRACE));

        feature_set_drop(&set, FEATURE_NRCPUS);
        section_put(&set, FEATURE_CPU_TOPOLOGY, "w0|w0", true);
        assert_int_equal(feature_swap(&set, FEATURE_CPU_TOPOLOGY), -EBADMSG);
}

/* Sections get no spare room, so that the sanitizers see any access past their end. */
static void swap_and_parse(const struct buffer *section, enum feature feature)
{
        SET set = { .present = UINT32_C(1) << feature };
        uint8_t *copy = malloc(section->size);

        assert_non_null(copy);
        set.sections[feature] =
                (struct buffer){ .data = memcpy(copy, section->data, section->size), .size = section->size };
        if (feature != FEATURE_NRCPUS)
                section_put(&set, FEATURE_NRCPUS, "w2|w1", false);

        int r = feature_swap(&set, feature);
        assert_int_equal(r, feature_set_has(&set, feature) ? 0 : -EBADMSG);
        assert_int_not_equal(parse(&set, feature), -ENOMEM);
}

TEST(no_damaged_byte_leads_outside_the_section)
{
        for (size_t i = 0; i < ELEMENTSOF(examples); i++) {
                _cleanup_(buffer_done) struct buffer section = section_spell(examples[i].fields, true);

                for (size_t at = 0; at < section.size; at++)
                        for (unsigned bit = 1; bit < 256; bit *= 2) {
                                section.data[at] ^= (uint8_t)bit;
                                swap_and_parse(&section, examples[i].feature);
                                section.data[at] ^= (uint8_t)bit;
                        }
        }
}

TEST(attrs_are_swapped_with_their_bit_fields)
{
        /* disabled, mmap, precise_ip = 1, sample_id_all and cgroup, as each kind of compiler lays them out */
        const char *flags = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? "b0x01|b0x81|b0x04|b0|b0x01|03"
                                                                   : "b0x80|b0x80|b0xa0|b0|b0x80|03";
        _cleanup_(buffer_done) struct buffer stored = section_spell(
                PATH_FORMAT("w1|w128|q2|q3|q4|q5|%s|w6|w7|q8|q9|q10|q11|w12|w13|q14|w15|h16|h0|w17|w0|q18", flags),
                true);
        const struct perf_event_attr expected = {
                .type = 1,
                .size = 128,
                .config = 2,
                .sample_period = 3,
                .sample_type = 4,
                .read_format = 5,
                .disabled = 1,
                .mmap = 1,
                .precise_ip = 1,
                .sample_id_all = 1,
                .cgroup = 1,
                .wakeup_events = 6,
                .bp_type = 7,
                .config1 = 8,
                .config2 = 9,
                .branch_sample_type = 10,
                .sample_regs_user = 11,
                .sample_stack_user = 12,
                .clockid = 13,
                .sample_regs_intr = 14,
                .aux_watermark = 15,
                .sample_max_stack = 16,
                .aux_sample_size = 17,
                .sig_data = 18,
        };

        assert_int_equal(stored.size, ATTR_BYTES);
        feature_swap_attr(stored.data, stored.size);
        assert_memory_equal(stored.data, &expected, ATTR_BYTES);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(short_sections_are_decoded),
                cmocka_unit_test(events_are_decoded_whatever_the_size_of_their_attrs),
                cmocka_unit_test(build_ids_of_the_host_are_decoded),
                cmocka_unit_test(absent_and_cut_sections_are_told_apart),
                cmocka_unit_test(impossible_values_are_refused),
                cmocka_unit_test(the_other_byte_order_becomes_ours),
                cmocka_unit_test(what_cannot_be_swapped_is_dropped),
                cmocka_unit_test(no_damaged_byte_leads_outside_the_section),
                cmocka_unit_test(attrs_are_swapped_with_their_bit_fields),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
