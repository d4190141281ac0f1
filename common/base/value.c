#include <inttypes.h>
#include <perfrec/quantity.h>
#include <perfrec/value.h>

int value_parse_boolean(const char *text, bool *ret, struct error *error)
{
        static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };

        for (size_t i = 0; i < ELEMENTSOF(words); i++)
                if (strcasecmp(text, words[i]) == 0) {
                        *ret = i % 2;
                        return 0;
                }
        return error_set(error, -EINVAL, "'%s' is neither yes nor no", text);
}

int value_parse_number(const char *text, uint64_t minimum, uint64_t maximum, uint64_t *ret, struct error *error)
{
        uint64_t number;

        if (parse_u64(text, 0, &number) < 0 || number < minimum || number > maximum)
                return error_set(error, -EINVAL, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text,
                                 minimum, maximum);
        *ret = number;
        return 0;
}

int value_parse_size(const char *text, uint64_t *ret_bytes, struct error *error)
{
        uint64_t n_bytes;

        if (parse_size(text, &n_bytes) < 0 || n_bytes == 0)
                return error_set(error, -EINVAL, "'%s' is not a size above zero with a unit, such as 256M", text);
        *ret_bytes = n_bytes;
        return 0;
}

int value_parse_duration(const char *text, uint64_t *ret_ns, struct error *error)
{
        uint64_t ns;

        int r = parse_duration(text, &ns);
        if (r == -ERANGE)
                return error_set(error, -EINVAL, "'%s' is too long", text);
        if (r < 0 || ns == 0)
                return error_set(error, -EINVAL,
                                 "'%s' is not a duration above zero with a unit, such as 10s or 1h30min", text);
        *ret_ns = ns;
        return 0;
}

int value_parse_limit(const char *text, uint64_t *bytes, uint64_t *ns, struct error *error)
{
        uint64_t as_bytes = 0, as_ns = 0;
        int size_result = parse_size(text, &as_bytes), duration_result = parse_duration(text, &as_ns);

        if (size_result >= 0 && endswith(text, "m"))
                return error_set(error, -EINVAL, "'%s' could be minutes or mebibytes: write min or M", text);
        if (size_result == -ERANGE || (size_result < 0 && duration_result == -ERANGE))
                return error_set(error, -EINVAL, "'%s' is too large", text);
        if (size_result < 0 && duration_result < 0)
                return error_set(error, -EINVAL,
                                 "'%s' is neither a duration nor a size with a unit, such as 60s or 64M", text);
        if (as_bytes == 0 && as_ns == 0)
                return error_set(error, -EINVAL, "'%s' must be above zero", text);

        if (size_result >= 0)
                *bytes = as_bytes;
        else
                *ns = as_ns;
        return 0;
}

bool value_is_none(const char *text)
{
        return strcasecmp(text, "none") == 0 || strcasecmp(text, "infinity") == 0;
}

int value_parse_percent(const char *text, uint32_t *ret_ppm, struct error *error)
{
        char *end;
        double percent = strtod(text, &end);

        if (end == text || end != text + strspn(text, "0123456789.") || !streq(end + strspn(end, " \t"), "%") ||
            percent > 100)
                return error_set(error, -EINVAL, "'%s' is not a percentage up to 100%%, such as 5%% or 0.5%%",
                                 text);
        *ret_ppm = (uint32_t)((uint64_t)(percent * 20000 + 1) / 2);
        return 0;
}

int value_parse_compression(const char *text, int32_t *ret_level, struct error *error)
{
        const unsigned level_max = 19;
        uint64_t level = 0;

        if (strcasecmp(text, "none") != 0 && (parse_u64(text, 10, &level) < 0 || level > level_max))
                return error_set(error, -EINVAL, "'%s' is neither none nor a zstd level from 1 to %u", text,
                                 level_max);
        *ret_level = (int32_t)level;
        return 0;
}
