/* What one target has seen and sent, of what is still in the store.
 *
 * The file has a line with its version and a hash of the destination, and then a line "STATE BYTES CLOSED FAILURES
 * PATH" for each change. Losing its end only means that something is sent again. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/error.h>
#include <perfrec/u64map.h>

enum ledger_state {
        LEDGER_WAITING = 'w',
        LEDGER_DONE = 'd',
        LEDGER_FORGOTTEN = 'f',
};

struct ledger_facts {
        enum ledger_state state;
        uint64_t n_bytes, closed_wall_ns;
        uint64_t n_failures; /* of the batches that it was in */
};

struct ledger_entry {
        struct ledger_facts facts;
        char path[];
};

struct ledger {
        struct u64map entries; /* by the hash of the path */
        char *path;
        uint64_t destination;
        struct buffer changes; /* lines that are not written yet */
        size_t n_lines;
        bool appendable; /* the file is known to end with a whole line */
};

/* A ledger that is absent, or is another destination's, comes out empty. */
int ledger_load(struct ledger *ledger, const char *path, const char *destination, struct error *error);
struct ledger_entry *ledger_find(const struct ledger *ledger, const char *path);
/* Frees an entry that is forgotten. The path may be the entry's own. */
int ledger_set(struct ledger *ledger, const char *path, struct ledger_facts facts);
int ledger_save(struct ledger *ledger, struct error *error);
void ledger_done(struct ledger *ledger);
