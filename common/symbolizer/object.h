/* All that is known of one program or library. */
#pragma once

#include "finder.h"
#include "function-names.h"
#include "jit-table.h"
#include "source-index.h"
#include "symbol-table.h"

/* Where the split units of a binary are sought, each when it is first needed. */
struct split_places {
        const struct finder *finder;
        struct strings packages;
        size_t n_stored; /* so many of them are in folders that the user has named */
        char *binary_path;
};

/* All zeroes knows nothing. */
struct object {
        ARRAY(GElf_Phdr) segments;
        struct symbol_table table;
        struct source_index *source;
        struct split_places split;
        struct jit_table *jit;           /* of anonymous code, which has nothing else */
        struct function_names functions; /* likewise, of language frames */
        bool stripped;                   /* only its dynamic symbols were found */
        size_t n_bytes;                  /* of memory, roughly; it grows as DWARF is read */
};

/* Borrows the finder. The object must not move. Fails only without memory. */
int object_load(struct object *object, const struct finder *finder, const struct build_id *id,
                const struct mapping *mapping, bool with_source);
void object_done(struct object *object);

/* As symbolizer_resolve(), with nothing demangled. */
int object_resolve(struct object *object, uint64_t file_offset, struct symbol_frame ret[static SYMBOL_FRAMES_MAX]);
