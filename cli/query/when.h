/* Instants as people type and read them. */
#pragma once

#include <perfrec/error.h>

/* What journalctl --since takes, or RFC 3339. Never gives 0. It sets TZ for a moment, so no other thread may run.
 */
int when_parse(const char *text, uint64_t now_wall_ns, uint64_t *ret_wall_ns, struct error *error);

/* In local time, to the millisecond, in a form that when_parse() takes. */
#define WHEN_TEXT_BYTES 64
char *when_format(uint64_t wall_ns, char text[static WHEN_TEXT_BYTES]);
#define FORMAT_WHEN(wall_ns) when_format(wall_ns, (char[WHEN_TEXT_BYTES]){ 0 })
