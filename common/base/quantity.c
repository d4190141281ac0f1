#include <ctype.h>
#include <inttypes.h>
#include <perfrec/clock.h>
#include <perfrec/quantity.h>

struct unit {
        const char *spellings; /* each between spaces */
        uint64_t factor;
};

static const struct unit size_units[] = {
        { " b byte bytes ", 1 }, { " k kb kib ", KIB },        { " m mb mib ", MIB },
        { " g gb gib ", GIB },   { " t tb tib ", 1024 * GIB }, { NULL, 0 },
};

static const struct unit duration_units[] = {
        { " ns nsec ", 1 },
        { " us usec ", NS_PER_US },
        { " ms msec ", NS_PER_MS },
        { " s sec secs second seconds ", NS_PER_S },
        { " m min mins minute minutes ", NS_PER_MINUTE },
        { " h hr hrs hour hours ", NS_PER_HOUR },
        { " d day days ", NS_PER_DAY },
        { " w week weeks ", 7 * NS_PER_DAY },
        { " month months ", 2629800 * NS_PER_S },
        { " y year years ", 31557600 * NS_PER_S },
        { NULL, 0 },
};

int parse_u64(const char *text, int base, uint64_t *ret)
{
        char *end;

        if (base == 0)
                base = strncasecmp(text, "0x", 2) == 0 ? 16 : 10;
        if (!isxdigit((unsigned char)text[0]))
                return -EINVAL;

        errno = 0;
        uint64_t value = strtoull(text, &end, base);
        if (*end)
                return -EINVAL;
        if (errno)
                return -ERANGE;
        *ret = value;
        return 0;
}

static uint64_t take_unit(const char **cursor, const struct unit *units)
{
        char word[16] = " ";
        size_t length = 1;

        for (; isalpha((unsigned char)**cursor) && length < sizeof(word) - 2; ++*cursor)
                word[length++] = (char)tolower((unsigned char)**cursor);
        word[length] = ' ';
        while (units->spellings && !strstr(units->spellings, word))
                units++;
        return units->factor;
}

/* Takes one number with its unit and the blanks after it. */
static int take_quantity(const char **cursor, const struct unit *units, uint64_t *ret)
{
        const char *text = *cursor;
        uint64_t whole = 0, value;
        long double fraction = 0, scale = 1;

        if (!isdigit((unsigned char)text[text[0] == '.']))
                return -EINVAL;
        for (; isdigit((unsigned char)*text); text++)
                if (__builtin_mul_overflow(whole, 10, &whole) || __builtin_add_overflow(whole, *text - '0', &whole))
                        return -ERANGE;
        if (*text == '.')
                for (text++; isdigit((unsigned char)*text); text++) {
                        scale /= 10;
                        fraction += scale * (*text - '0');
                }

        text += strspn(text, " \t");
        uint64_t factor = take_unit(&text, units);
        if (factor == 0)
                return -EINVAL;
        if (__builtin_mul_overflow(whole, factor, &value) ||
            __builtin_add_overflow(value, ((uint64_t)(2 * fraction * (long double)factor) + 1) / 2, &value))
                return -ERANGE;

        *cursor = text + strspn(text, " \t");
        *ret = value;
        return 0;
}

int parse_size(const char *text, uint64_t *ret_bytes)
{
        uint64_t n_bytes;

        int r = take_quantity(&text, size_units, &n_bytes);
        if (r < 0)
                return r;
        if (*text)
                return -EINVAL;
        *ret_bytes = n_bytes;
        return 0;
}

int parse_duration(const char *text, uint64_t *ret_ns)
{
        uint64_t total_ns = 0;

        do {
                uint64_t ns;
                int r = take_quantity(&text, duration_units, &ns);
                if (r < 0)
                        return r;
                if (__builtin_add_overflow(total_ns, ns, &total_ns))
                        return -ERANGE;
        } while (*text);

        *ret_ns = total_ns;
        return 0;
}

struct display_unit {
        const char *name;
        uint64_t factor;
};

/* The units descend to a factor of 1. */
static char *format_quantity(uint64_t value, const struct display_unit *unit, char text[static QUANTITY_TEXT_BYTES])
{
        while (unit->factor > 1 && value < unit->factor)
                unit++;
        if (value % unit->factor == 0)
                snprintf(text, QUANTITY_TEXT_BYTES, "%" PRIu64 " %s", value / unit->factor, unit->name);
        else
                snprintf(text, QUANTITY_TEXT_BYTES, "%.1f %s", (double)value / (double)unit->factor, unit->name);
        return text;
}

char *format_size(uint64_t n_bytes, char text[static QUANTITY_TEXT_BYTES])
{
        static const struct display_unit units[] = { { "GiB", GIB }, { "MiB", MIB }, { "KiB", KIB }, { "B", 1 } };
        return format_quantity(n_bytes, units, text);
}

char *format_duration(uint64_t ns, char text[static QUANTITY_TEXT_BYTES])
{
        static const struct display_unit units[] = {
                { "d", NS_PER_DAY }, { "h", NS_PER_HOUR }, { "min", NS_PER_MINUTE },
                { "s", NS_PER_S },   { "ms", NS_PER_MS },  { "us", NS_PER_US },
                { "ns", 1 },
        };
        static const struct display_unit zero = { "s", 1 };
        return format_quantity(ns, ns > 0 ? units : &zero, text);
}

char *format_instant(uint64_t wall_ns, char text[static INSTANT_TEXT_BYTES])
{
        struct timespec time = timespec_from_ns(wall_ns);
        struct tm fields;

        size_t n = strftime(text, INSTANT_TEXT_BYTES, "%FT%T", gmtime_r(&time.tv_sec, &fields));
        snprintf(text + n, INSTANT_TEXT_BYTES - n, ".%09ldZ", time.tv_nsec);
        return text;
}
