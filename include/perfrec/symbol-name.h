/* What the names of functions look like. */
#pragma once

#include <perfrec/macro.h>

/* Longer names are cut. Templates make names of some tens of thousands of bytes. */
#define SYMBOL_NAME_MAX_BYTES (256U * 1024)

/* Whether it is BINARY+0xSTART, which stands for a function without a symbol, and only within one build. */
static inline bool symbol_name_is_bounds(const char *name)
{
        const char *plus = strrchr(name, '+'), *digits = plus && plus > name ? startswith(plus, "+0x") : NULL;

        return digits && *digits && !digits[strspn(digits, "0123456789abcdef")];
}
