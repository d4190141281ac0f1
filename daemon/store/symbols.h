/* How other threads add to the symbol store. The store's thread does the work, and each call waits for it.
 *
 * An entry is all that is stored under one id, and it stays while a file lists that id in its BUILD_ID section. A
 * write fails with -EDQUOT if the budget has no room for now, and with -ENOSPC if the disk has none. */
#pragma once

#include "store/store.h"
#include "store/symbol-disk.h"

/* How long an entry is held, whether or not a closed file lists it. */
enum symbols_hold {
        HOLD_FOR_OPEN_FILES,
        HOLD_FOR_PROCESS, /* until it is wanted with another hold */
        HOLD_FOR_GOOD,    /* the running kernel's, which nothing evicts */
};

/* Holds the entry, and says what it has. To be called once for each file, since it may have left with the last. */
int store_want_symbols(struct store *store, const struct build_id *id, enum symbols_hold hold,
                       struct stored_symbols *ret);

/* The content is so many bytes of a file. */
struct symbol_write {
        struct build_id id;
        enum symbol_file file; /* not a whole binary or debug file */
        struct symbol_source source;
        int fd;
        uint64_t n_bytes;
        bool overwrites;     /* for names: whatever the entry has */
        uint64_t jit_offset; /* the size that the JIT names must have, or else -ESTALE */
};

/* Names take the place of the entry if their source is better, and -EEXIST says that it is not. Names without
 * content only keep the id for their owner. */
int store_write_symbols(struct store *store, struct symbol_write *write);

/* A whole binary or debug file, which its caller copies. */
struct whole_copy {
        struct build_id id;
        enum symbol_file file;
        struct symbol_source source; /* of the entry's names */
        uint64_t max_bytes;
        bool has_all_names; /* so that readers need no others */
        struct draft draft;
        bool succeeded;
};

/* Makes room, and creates the draft. */
int store_begin_copy(struct store *store, struct whole_copy *copy);
/* Must follow. -ESTALE if the names have been replaced meanwhile. */
int store_end_copy(struct store *store, struct whole_copy *copy);

/* Appends the entries that have a whole binary and no names. */
int store_list_unnamed(struct store *store, struct build_ids *ids);

/* These two do not wait for the store's thread. */

/* Whether a file may list this id though nothing is stored under it, and its owner is not known. */
bool store_may_list_unclaimed(const struct store *store, const struct build_id *id);
/* A descriptor of DIR/symbols, for reading. */
int store_open_symbols(const struct store *store);
