#include "query/when.h"

#include <ctype.h>
#include <inttypes.h>
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/store.h>
#include <perfrec/text.h>
#include <sys/stat.h>

#define ZONES_PATH "/usr/share/zoneinfo"
#define DIGITS "0123456789"
#define AROUND_NS (5 * NS_PER_MINUTE)

/* What the text says, apart from its zone. */
struct calendar {
        struct tm fields;
        uint64_t fraction_ns;
        int weekday, days_from_today;
        bool has_date, lacks_year, has_time;
        bool is_time_of_day; /* it names no day at all */
        bool is_standard;    /* it has a T or seconds, as in RFC 3339 and in what date(1) prints */
};

static const char *skip_blanks(const char *text)
{
        return text + strspn(text, " \t");
}

static const char *take_fraction(const char *text, uint64_t *ret_ns)
{
        *ret_ns = 0;
        if ((text[0] != '.' && text[0] != ',') || !isdigit((unsigned char)text[1]))
                return text;

        uint64_t unit_ns = NS_PER_S;
        for (text++; isdigit((unsigned char)*text); text++)
                *ret_ns += (uint64_t)(*text - '0') * (unit_ns /= 10);
        return text;
}

static int parse_epoch(const char *text, uint64_t *ret_ns)
{
        uint64_t fraction_ns;
        char *rest;

        uint64_t seconds = strtoull(text, &rest, 10);
        if (!isdigit((unsigned char)*text) || *take_fraction(rest, &fraction_ns) != '\0')
                return -EINVAL;
        *ret_ns = seconds * NS_PER_S + fraction_ns;
        return seconds < INT64_MAX / NS_PER_S ? 0 : -ERANGE;
}

static int parse_offset(const char *text, bool past, uint64_t now_ns, uint64_t *ret_ns)
{
        _cleanup_(buffer_done) struct buffer spelled = { 0 };
        uint64_t offset_ns = 0;

        /* For journalctl a lone M is a month, and a lone m a minute. Other durations ignore the case. */
        for (const char *c = text = skip_blanks(text); *c; c++) {
                bool month =
                        *c == 'M' && c > text && !isalpha((unsigned char)c[-1]) && !isalpha((unsigned char)c[1]);

                buffer_append(&spelled, month ? "month" : c, month ? strlen("month") : 1);
        }
        buffer_append_string(&spelled, "");

        int r = buffer_status(&spelled) ?: parse_duration((const char *)spelled.data, &offset_ns);
        *ret_ns = past ? saturating_sub(now_ns, offset_ns) : saturating_add(now_ns, offset_ns);
        return r;
}

/* Leaves the fields alone unless the format fits. */
static bool take_fields(const char **text, const char *format, struct tm *fields)
{
        struct tm changed = *fields;
        const char *rest = strptime(*text, format, &changed);

        if (rest) {
                *fields = changed;
                *text = rest;
        }
        return rest;
}

static const char *take_day(const char *text, struct calendar *calendar)
{
        static const char *const days[] = { "yesterday", "today", "tomorrow" };
        struct tm named = { .tm_wday = -1 };

        for (int i = 0; i < (int)ELEMENTSOF(days); i++)
                if (strncasecmp(text, days[i], strlen(days[i])) == 0) {
                        calendar->days_from_today = i - 1;
                        return text + strlen(days[i]);
                }

        take_fields(&text, "%a ", &named);
        calendar->weekday = named.tm_wday;
        calendar->has_date =
                take_fields(&text, strspn(text, DIGITS) == 2 ? "%y-%m-%d" : "%Y-%m-%d", &calendar->fields);
        calendar->is_standard =
                calendar->has_date && toupper((unsigned char)text[0]) == 'T' && isdigit((unsigned char)text[1]);
        /* As journalctl and syslog print it. */
        calendar->lacks_year = !calendar->has_date && take_fields(&text, "%b %d", &calendar->fields);
        calendar->has_date |= calendar->lacks_year;
        return text + calendar->is_standard;
}

/* ISO 8601's basic format, as in the names of the store's files. */
static const char *take_basic_format(const char *text, struct calendar *calendar)
{
        if (strspn(text, DIGITS) != strlen("YYYYMMDD") || toupper((unsigned char)text[8]) != 'T' ||
            !take_fields(&text, "%Y%m%d", &calendar->fields))
                return NULL;

        size_t n_digits = strspn(++text, DIGITS);
        if ((n_digits != strlen("hhmmss") && n_digits != strlen("hhmm")) ||
            !take_fields(&text, n_digits == strlen("hhmm") ? "%H%M" : "%H%M%S", &calendar->fields))
                return NULL;
        calendar->has_date = calendar->has_time = calendar->is_standard = true;
        return n_digits == strlen("hhmm") ? text : take_fraction(text, &calendar->fraction_ns);
}

/* Returns the rest, which is the zone, or NULL if there is neither a day nor a time. */
static const char *take_calendar(const char *text, struct calendar *calendar)
{
        const char *rest = take_day(text, calendar);
        bool has_day = calendar->has_date || (rest != text && calendar->weekday < 0);

        calendar->is_time_of_day = rest == text;
        calendar->has_time = take_fields(&rest, " %H:%M", &calendar->fields);
        if (calendar->has_time && take_fields(&rest, ":%S", &calendar->fields)) {
                rest = take_fraction(rest, &calendar->fraction_ns);
                calendar->is_standard |= calendar->has_date;
        }
        return has_day || calendar->has_time ? rest : NULL;
}

/* Fills in the day from today's, and says whether the date exists. */
static bool complete_date(struct calendar *calendar, const struct tm *today)
{
        struct tm *fields = &calendar->fields;
        struct tm day = calendar->has_date ? *fields : *today;

        if (calendar->lacks_year)
                day.tm_year = today->tm_year - (day.tm_mon != today->tm_mon ? day.tm_mon > today->tm_mon
                                                                            : day.tm_mday > today->tm_mday);
        day = (struct tm){ .tm_year = day.tm_year,
                           .tm_mon = day.tm_mon,
                           .tm_mday = day.tm_mday + calendar->days_from_today };
        timegm(&day);
        if ((calendar->has_date && day.tm_mday != fields->tm_mday) ||
            (calendar->weekday >= 0 && calendar->weekday != day.tm_wday))
                return false;

        fields->tm_year = day.tm_year;
        fields->tm_mon = day.tm_mon;
        fields->tm_mday = day.tm_mday;
        return true;
}

static int resolve_fixed(struct calendar *calendar, time_t now, long offset_s, time_t *ret)
{
        struct tm today;

        if (!complete_date(calendar, gmtime_r(&(time_t){ now + offset_s }, &today)))
                return -EDOM;
        *ret = timegm(&calendar->fields) - offset_s;
        return 0;
}

/* Where clocks change, a local time may occur twice or never. An abbreviation, if not empty, has to fit. */
static int resolve_local(struct calendar *calendar, time_t now, const char *abbreviation, time_t *ret)
{
        int n_found = 0;
        struct tm today;

        tzset();
        if (!complete_date(calendar, localtime_r(&now, &today)))
                return -EDOM;
        for (int summer = 0; summer <= 1; summer++) {
                struct tm fields = calendar->fields;

                /* A day begins once, even if its midnight is skipped or repeated. */
                fields.tm_isdst = calendar->has_time ? summer : -1;
                time_t time = mktime(&fields);
                bool fits = fields.tm_isdst == summer &&
                            (!calendar->has_time || fields.tm_hour == calendar->fields.tm_hour);
                if (fits && (!*abbreviation || strcasecmp(abbreviation, fields.tm_zone) == 0)) {
                        *ret = time;
                        n_found++;
                }
        }
        if (n_found == 0)
                return *abbreviation ? -EINVAL : -EDOM;
        return n_found == 1 ? 0 : -ENOTUNIQ;
}

static int resolve_in_zone(struct calendar *calendar, time_t now, const char *zone, time_t *ret)
{
        const char *own = getenv("TZ");
        _cleanup_free_ char *saved = own ? strdup(own) : NULL;

        if ((own && !saved) || setenv("TZ", zone, 1) < 0)
                return -ENOMEM;
        int r = resolve_local(calendar, now, "", ret);
        if ((saved ? setenv("TZ", saved, 1) : unsetenv("TZ")) < 0)
                return -ENOMEM;
        tzset();
        return r;
}

static int resolve(struct calendar calendar, const char *zone, uint64_t now_ns, uint64_t *ret_ns)
{
        time_t now = (time_t)(now_ns / NS_PER_S), time = 0;
        struct tm offset = { 0 };
        const char *rest = zone;
        int r;

        if (strcasecmp(zone, "UTC") == 0 || strcasecmp(zone, "Z") == 0 ||
            (take_fields(&rest, "%z", &offset) && !*rest))
                r = resolve_fixed(&calendar, now, offset.tm_gmtoff, &time);
        else
                r = resolve_local(&calendar, now, zone, &time);

        struct stat status;
        if (r < 0 && isalpha((unsigned char)*zone) && stat(PATH_FORMAT(ZONES_PATH "/%s", zone), &status) >= 0 &&
            S_ISREG(status.st_mode))
                r = resolve_in_zone(&calendar, now, zone, &time);
        if (r < 0)
                return r;
        *ret_ns = time < 0 ? 0 : (uint64_t)time * NS_PER_S + calendar.fraction_ns;
        return time < (time_t)(INT64_MAX / NS_PER_S) ? 0 : -ERANGE;
}

/* What a text can mean. */
struct meaning {
        uint64_t wall_ns;
        bool is_time_of_day;
        uint64_t day_before_wall_ns; /* of a time of day that is still to come today; else 0 */
};

static int parse_calendar(const char *text, uint64_t now_ns, struct meaning *ret)
{
        struct calendar calendar = { .weekday = -1 };

        const char *zone = take_basic_format(text, &calendar) ?: take_calendar(text, &calendar);
        if (!zone)
                return -EINVAL;
        /* 2026-12-29-03:10 and 03:10-03:15 were hardly meant as UTC offsets. */
        if (zone[0] == '-' && isdigit((unsigned char)zone[1]) && !calendar.is_standard)
                return -EILSEQ;

        int r = resolve(calendar, skip_blanks(zone), now_ns, &ret->wall_ns);
        ret->is_time_of_day = calendar.is_time_of_day;
        if (r < 0 || !calendar.is_time_of_day || ret->wall_ns <= now_ns)
                return r;
        calendar.days_from_today = -1;
        return resolve(calendar, skip_blanks(zone), now_ns, &ret->day_before_wall_ns);
}

static int parse_any(char *text, uint64_t now_ns, struct meaning *ret)
{
        const char *ago = endswith(text, " ago"), *suffix = ago ?: endswith(text, " left");
        struct store_file file;

        if (strcasecmp(text, "now") == 0) {
                ret->wall_ns = now_ns;
                return 0;
        }
        if (store_name_parse(basename(text), &file) >= 0) {
                ret->wall_ns = file.start_wall_ns;
                return 0;
        }
        if (text[0] == '@')
                return parse_epoch(text + 1, &ret->wall_ns);
        if (text[0] == '-' || text[0] == '+')
                return parse_offset(text + 1, text[0] == '-', now_ns, &ret->wall_ns);
        if (!suffix)
                return parse_calendar(text, now_ns, ret);
        text[suffix - text] = '\0';
        return parse_offset(text, ago, now_ns, &ret->wall_ns);
}

static int parse(const char *text, uint64_t now_ns, struct meaning *ret, struct error *error)
{
        _cleanup_free_ char *copy = strdup(text);

        switch (copy ? parse_any(text_strip(copy), now_ns, ret) : -ENOMEM) {
        case 0:
                ret->wall_ns = MAX(ret->wall_ns, 1);
                return 0;
        case -EILSEQ:
                return error_set(error, -EINVAL,
                                 "the end of '%s' could be a time or a UTC offset; write one time, such as "
                                 "'2026-12-25 03:12', with a space before any offset",
                                 text);
        case -ENOMEM:
                return error_no_memory(error);
        case -EDOM:
                return error_set(error, -EINVAL, "there is no such day or local time as '%s'", text);
        case -ENOTUNIQ:
                return error_set(error, -EINVAL,
                                 "'%s' comes twice, as the clocks are set back; add an offset, such as +02:00",
                                 text);
        case -ERANGE:
                return error_set(error, -EINVAL, "'%s' is too far away%s", text,
                                 strchr(text, '@') ? "; @ takes seconds" : "");
        default:
                return error_set(
                        error, -EINVAL,
                        "'%s' is not a time such as 03:12, '2026-12-25 03:12:00 UTC', -5min or @1798168320", text);
        }
}

int when_parse_window(const char *since, const char *until, uint64_t now_wall_ns, uint64_t *ret_since_wall_ns,
                      uint64_t *ret_until_wall_ns, struct error *error)
{
        struct meaning start = { 0 }, end = { 0 };

        int r = since ? parse(since, now_wall_ns, &start, error) : 0;
        if (r >= 0 && until)
                r = parse(until, now_wall_ns, &end, error);
        if (r < 0)
                return r;

        /* A window may well end later today. So its end goes back a day only along with its start, or if that is
         * nearer. */
        uint64_t since_ns = start.day_before_wall_ns ?: start.wall_ns;
        bool ends_yesterday =
                end.day_before_wall_ns > since_ns &&
                (start.is_time_of_day || now_wall_ns - end.day_before_wall_ns < end.wall_ns - now_wall_ns);

        *ret_since_wall_ns = since_ns;
        *ret_until_wall_ns = ends_yesterday ? end.day_before_wall_ns : end.wall_ns;
        return 0;
}

int when_resolve(const struct when *when, uint64_t now_wall_ns, uint64_t *ret_since_wall_ns,
                 uint64_t *ret_until_wall_ns, struct error *error)
{
        uint64_t since_ns, until_ns, length_ns = when->length_ns;

        if (when->around && (when->since || when->until))
                return error_set(error, -EINVAL,
                                 "--around sets both ends, so it does not go with --since or --until; --last sets "
                                 "its length");
        if (length_ns > 0 && when->since)
                return error_set(error, -EINVAL, "--last and --since both set the start; give one of them");

        int r = when_parse_window(when->around ?: when->since, when->until, now_wall_ns, &since_ns, &until_ns,
                                  error);
        if (r < 0)
                return r;
        if (when->around) {
                length_ns = length_ns ?: AROUND_NS;
                until_ns = saturating_add(since_ns, length_ns / 2);
        }
        *ret_since_wall_ns = length_ns > 0 ? MAX(saturating_sub(until_ns ?: now_wall_ns, length_ns), 1) : since_ns;
        /* A window that reaches the present is left open, so that no note misses its end. */
        *ret_until_wall_ns =
                when->around && *ret_since_wall_ns < now_wall_ns && until_ns > now_wall_ns ? 0 : until_ns;
        return 0;
}

char *when_format(uint64_t wall_ns, enum when_form form, uint8_t n_decimals, char text[static WHEN_TEXT_BYTES])
{
        char day[16] = "", clock[16], fraction[16], zone[16] = "";
        struct tm fields = { 0 };

        tzset();
        localtime_r(&(time_t){ (time_t)(wall_ns / NS_PER_S) }, &fields);
        if (form != WHEN_CLOCK)
                strftime(day, sizeof(day), form == WHEN_OFFSET ? "%FT" : "%F ", &fields);
        strftime(clock, sizeof(clock), "%T", &fields);
        snprintf(fraction, sizeof(fraction), ".%09" PRIu64, wall_ns % NS_PER_S);
        if (form == WHEN_ZONE || form == WHEN_OFFSET)
                strftime(zone, sizeof(zone), form == WHEN_ZONE ? " %Z" : fields.tm_gmtoff ? "%z" : "Z", &fields);
        snprintf(text, WHEN_TEXT_BYTES, "%s%s%.*s%s", day, clock, n_decimals > 0 ? n_decimals + 1 : 0, fraction,
                 zone);
        return text;
}
