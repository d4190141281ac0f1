/* Instants as people type and read them. */
#pragma once

#include <perfrec/error.h>

/* Each end is what journalctl --since takes, RFC 3339, or the name of a file of the store. NULL leaves it open, and
 * only that gives 0. A time of day that has not come yet today is yesterday's.
 *
 * It sets TZ for a moment, so no other thread may run. */
int when_parse_window(const char *since, const char *until, uint64_t now_wall_ns, uint64_t *ret_since_wall_ns,
                      uint64_t *ret_until_wall_ns, struct error *error);

/* A window as the flags give it. The texts stay as typed, since each end can bear on the other's day. */
struct when {
        const char *since, *until, *around;
        uint64_t length_ns;
};

/* As when_parse_window(). -EINVAL also if the parts contradict each other. */
int when_resolve(const struct when *when, uint64_t now_wall_ns, uint64_t *ret_since_wall_ns,
                 uint64_t *ret_until_wall_ns, struct error *error);

enum when_form {
        WHEN_CLOCK,  /* 03:12:00 */
        WHEN_DATE,   /* 2026-12-25 03:12:00 */
        WHEN_ZONE,   /* 2026-12-25 03:12:00 CET */
        WHEN_OFFSET, /* 2026-12-25T03:12:00+0100, which means the same in any shell */
};

/* In local time, cut off after so many decimals. Each form can be parsed again. */
#define WHEN_TEXT_BYTES 64
char *when_format(uint64_t wall_ns, enum when_form form, uint8_t n_decimals, char text[static WHEN_TEXT_BYTES]);
#define FORMAT_WHEN_AS(wall_ns, form, n_decimals)                                                                  \
        when_format(wall_ns, form, n_decimals, (char[WHEN_TEXT_BYTES]){ 0 })
#define FORMAT_WHEN(wall_ns) FORMAT_WHEN_AS(wall_ns, WHEN_ZONE, 3)
