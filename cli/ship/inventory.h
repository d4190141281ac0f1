/* What a store holds that can be shipped. */
#pragma once

#include <perfrec/error.h>
#include <perfrec/strings.h>
#include <perfrec/u64map.h>

struct inventory {
        const char *store_path;
        bool captures, symbols; /* whether they are wanted */
        struct strings paths;   /* relative to the store, and sorted */
        /* Closed files that were deleted since the look before, even if no look ever saw them. */
        struct strings deleted;
        int notify_fd;
        struct u64map folders; /* by watch */
};

/* Symbols are listed after the files, so whatever was stored for a listed file is among them. */
int inventory_take(struct inventory *inventory, struct error *error);
bool inventory_has(const struct inventory *inventory, const char *path);
void inventory_done(struct inventory *inventory);
