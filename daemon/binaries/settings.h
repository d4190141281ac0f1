/* What the symbol store is to keep. */
#pragma once

#include <stdint.h>

enum symbol_level {
        SYMBOLS_NONE,
        SYMBOLS_TABLES, /* of a separate debug file, all but DWARF */
        SYMBOLS_DWARF,
};

static const char *const symbol_level_names[] = { "none", "tables", "dwarf" };

struct symbol_settings {
        enum symbol_level level;
        uint64_t file_max_bytes;
};
