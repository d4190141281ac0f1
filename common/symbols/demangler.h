#pragma once

#include "symbol-table.h"

/* The C++ or Rust name, without parameters or hash, in the text; or else the name itself. */
const char *demangle(const char *name, char text[static SYMBOL_NAME_MAX_BYTES]);
