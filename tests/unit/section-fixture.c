#include "section-fixture.h"

static void append_integer(struct buffer *section, uint64_t value, size_t n_bytes, bool foreign)
{
        bool big_endian = (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) != foreign;

        for (size_t i = 0; i < n_bytes; i++)
                buffer_append(section, &(uint8_t){ (uint8_t)(value >> 8 * (big_endian ? n_bytes - 1 - i : i)) }, 1);
}

static void append_field(struct buffer *section, char type, const char *text, bool foreign)
{
        static const char integers[] = "bhwq";
        size_t length = strlen(text), padded = (length / 64 + 1) * 64;
        const char *integer = strchr(integers, type);

        if (integer) {
                append_integer(section, strtoull(text, NULL, 0), (size_t)1 << (integer - integers), foreign);
                return;
        }
        if (type == '0') {
                buffer_append_zeroes(section, strtoul(text, NULL, 10));
                return;
        }

        assert_non_null(strchr("spztT", type));
        if (type == 's')
                append_integer(section, padded, 4, foreign);
        if (type == 'T')
                append_integer(section, length, 8, foreign);
        buffer_append(section, text, length + (type == 'z'));
        if (type == 's' || type == 'p')
                buffer_append_zeroes(section, padded - length);
}

struct buffer section_spell(const char *fields, bool foreign)
{
        _cleanup_free_ char *copy = strdup(fields);
        struct buffer section = { 0 };
        char *rest;

        assert_non_null(copy);
        for (char *field = strtok_r(copy, "|", &rest); field; field = strtok_r(NULL, "|", &rest))
                append_field(&section, field[0], field + 1, foreign);
        assert_ok(buffer_status(&section));
        return section;
}

void section_put(struct feature_set *set, enum feature feature, const char *fields, bool foreign)
{
        _cleanup_(buffer_done) struct buffer section = section_spell(fields, foreign);

        assert_ok(feature_set_put(set, feature, section.data, section.size));
}

void assert_section(const struct feature_set *set, enum feature feature, const char *fields)
{
        _cleanup_(buffer_done) struct buffer expected = section_spell(fields, false);

        if (!feature_set_has(set, feature))
                fail_msg("%s is missing", feature_name(feature));
        assert_int_equal(set->sections[feature].size, expected.size);
        assert_memory_equal(set->sections[feature].data, expected.data, expected.size);
}
