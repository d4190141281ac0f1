#pragma once

#include "symbol-table.h"

/* libiberty, and so perf, leaves a longer C++ name as it is unless told otherwise. */
#define DEMANGLER_USUAL_MAX_BYTES 1024U

/* The C++, Rust or Go name, without parameters or hash, in the text; or else the name itself. If the text is too
 * short, it ends in "...". */
const char *demangle(const char *name, char text[static SYMBOL_NAME_MAX_BYTES]);
/* Whether some perf would leave the name mangled, or show it otherwise. */
bool perf_cannot_demangle(const char *name);
