/* Numbers, sizes and durations as people type and read them. */
#pragma once

#include <perfrec/macro.h>

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* All return -EINVAL for other text and -ERANGE for too large a value. */

/* Digits alone. Base 0 takes decimal, or hexadecimal after 0x. */
int parse_u64(const char *text, int base, uint64_t *ret);
/* "512K", "1.5G", "1GiB", "1 GB", "100 bytes": powers of 1024 in any letter case. A unit is required. */
int parse_size(const char *text, uint64_t *ret_bytes);
/* "250ms", "90s", "1h30min", "7 days". A unit is required. */
int parse_duration(const char *text, uint64_t *ret_ns);

#define QUANTITY_TEXT_BYTES 40
char *format_size(uint64_t n_bytes, char text[static QUANTITY_TEXT_BYTES]);
char *format_duration(uint64_t ns, char text[static QUANTITY_TEXT_BYTES]);
#define FORMAT_SIZE(n_bytes) format_size(n_bytes, (char[QUANTITY_TEXT_BYTES]){ 0 })
#define FORMAT_DURATION(ns) format_duration(ns, (char[QUANTITY_TEXT_BYTES]){ 0 })

/* RFC 3339 in UTC, to the nanosecond. */
#define INSTANT_TEXT_BYTES 48
char *format_instant(uint64_t wall_ns, char text[static INSTANT_TEXT_BYTES]);
#define FORMAT_INSTANT(wall_ns) format_instant(wall_ns, (char[INSTANT_TEXT_BYTES]){ 0 })
