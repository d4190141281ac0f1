#include <perfrec/bucket.h>
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/selection.h>
#include <time.h>

#define HOST_PREFIX "host="
#define MACHINE_ID_DIGITS 32
#define HEX_DIGITS "0123456789abcdef"

uint64_t bucket_date_wall_ns(const char *name)
{
        struct tm day = { 0 };
        const char *end = strptime(name, "date=%Y-%m-%d", &day);
        time_t start = end && *end == '\0' ? timegm(&day) : 0;

        return start > 0 && (uint64_t)start < INT64_MAX / NS_PER_S ? (uint64_t)start * NS_PER_S : 0;
}

bool bucket_is_host(const char *name)
{
        return startswith(name, HOST_PREFIX);
}

static void percent_decode(char *text)
{
        for (const char *from = text; (*text = *from++); text++)
                if (*text == '%' && strspn(from, HEX_DIGITS "ABCDEF") >= 2) {
                        *text = (char)strtoul((char[]){ from[0], from[1], '\0' }, NULL, 16);
                        from += 2;
                }
}

bool bucket_host_may_match(const char *name, const struct strings *hosts, char host[static PATH_MAX])
{
        char *id = strrchr(path_format(host, "%s", name + strlen(HOST_PREFIX)), '-');

        /* A name that the shipper has not made tells nothing. */
        if (hosts->count == 0 || !id || strspn(id + 1, HEX_DIGITS) != BUCKET_ID_DIGITS || id[1 + BUCKET_ID_DIGITS])
                return true;
        *id++ = '\0';
        ARRAY_FOREACH(wanted, hosts)
                if (strlen(*wanted) == MACHINE_ID_DIGITS && startswith(*wanted, id))
                        return true;
        percent_decode(host);
        return patterns_match(hosts, host);
}
