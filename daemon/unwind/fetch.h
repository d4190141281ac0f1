/* Finds a mapped file, and has perfrecd-elf compile its unwind table. It blocks for as long as file systems do. */
#pragma once

#include "symbols/deposit.h"
#include <perfrec/quantity.h>
#include <perfrec/unwind.h>

#define FETCHED_TABLE_MAX_BYTES (32 * MIB)

/* All zeroes is none. */
struct fetched_table {
        struct unwind_table table;
        void *bytes;
        size_t n_bytes;
};

void fetched_table_done(struct fetched_table *fetched);

/* -ENOENT if the file is gone, -ENODATA if it has no call frame information, -EBADMSG if what came is no table. */
int table_fetch(struct copier *copier, struct archivist *archivist, const struct use *use,
                struct fetched_table *ret);
