/* Feature sections spelled out as text, in either byte order. */
#pragma once

#include "fixture.h"

#include <perfrec/feature-parse.h>

/* Fields are separated by '|', and each starts with its type: b, h, w and q are integers of 1, 2, 4 and 8 bytes,
 * s is a string with its length, p one without, z ends with a NUL, t is bare text, T is text after a u64 length,
 * and 0 is a number of zero bytes. */
struct buffer section_spell(const char *fields, bool foreign);
void section_put(struct feature_set *set, enum feature feature, const char *fields, bool foreign);
void assert_section(const struct feature_set *set, enum feature feature, const char *fields);
