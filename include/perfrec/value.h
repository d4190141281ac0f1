/* Values of flags and keys. Each parser returns -EINVAL with a reason that quotes the value. */
#pragma once

#include <perfrec/error.h>

int value_parse_boolean(const char *text, bool *ret, struct error *error);
int value_parse_number(const char *text, uint64_t minimum, uint64_t maximum, uint64_t *ret, struct error *error);
/* Both want a unit, and more than zero. */
int value_parse_size(const char *text, uint64_t *ret_bytes, struct error *error);
int value_parse_duration(const char *text, uint64_t *ret_ns, struct error *error);

/* A size or a duration, whichever the unit says. Sets one of the two and leaves the other alone. */
int value_parse_limit(const char *text, uint64_t *bytes, uint64_t *ns, struct error *error);

/* "none" or "infinity": no limit. */
bool value_is_none(const char *text);
/* "1%" or "0.5 %", up to 100, in parts per million. */
int value_parse_percent(const char *text, uint32_t *ret_ppm, struct error *error);
/* A zstd level, or 0 for "none". */
int value_parse_compression(const char *text, int32_t *ret_level, struct error *error);
