/* All that is known of one program or library. */
#pragma once

#include "finder.h"
#include "jit-table.h"
#include "source-index.h"
#include "symbol-table.h"

struct debug_file {
        struct found_file file;
        Dwarf *dwarf;
};

/* All zeroes knows nothing. */
struct object {
        ARRAY(GElf_Phdr) segments;
        struct symbol_table table;
        struct debug_file debug, shared; /* dwz moves what several files have in common to the second */
        struct source_index source;
        struct jit_table *jit; /* of anonymous code, which has nothing else */
        bool stripped;         /* only its dynamic symbols were found */
        size_t n_bytes;        /* of memory, roughly */
};

/* Fails only without memory. */
int object_load(struct object *object, const struct finder *finder, const struct build_id *id, const char *path,
                bool with_source);
void object_done(struct object *object);

/* As symbolizer_resolve(), with nothing demangled. */
int object_resolve(struct object *object, uint64_t file_offset, struct symbol_frame ret[static SYMBOL_FRAMES_MAX]);
