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

/* In local time, to the millisecond, in a form that can be parsed again. */
#define WHEN_TEXT_BYTES 64
char *when_format(uint64_t wall_ns, char text[static WHEN_TEXT_BYTES]);
#define FORMAT_WHEN(wall_ns) when_format(wall_ns, (char[WHEN_TEXT_BYTES]){ 0 })
