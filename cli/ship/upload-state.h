/* What one target has seen and sent, of what is still in the store.
 *
 * The file has a line with its version and a hash of the destination, and then a line "STAGE BYTES CLOSED FAILURES
 * PATH" for each change. STAGE is a letter, which the size of a replaced file may follow. Losing its end only means
 * that something is sent again. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/error.h>
#include <perfrec/u64map.h>

enum upload_stage {
        UPLOAD_WAITING = 'w',
        UPLOAD_DONE = 'd',
        UPLOAD_FORGOTTEN = 'f',
};

struct upload_facts {
        enum upload_stage stage;
        uint64_t n_bytes, closed_wall_ns;
        uint64_t n_failures;     /* of the batches that it was in */
        uint64_t replaced_bytes; /* see struct ship_file */
};

struct upload_entry {
        struct upload_facts facts;
        char path[];
};

struct upload_state {
        struct u64map entries; /* by the hash of the path */
        char *path;
        uint64_t destination;
        struct buffer changes; /* lines that are not written yet */
        size_t n_lines;
        bool appendable; /* the file is known to end with a whole line */
};

/* A file that is absent, or is another destination's, comes out empty. */
int upload_state_load(struct upload_state *state, const char *path, const char *destination, struct error *error);
struct upload_entry *upload_state_find(const struct upload_state *state, const char *path);
/* Frees an entry that is forgotten. The path may be the entry's own. */
int upload_state_set(struct upload_state *state, const char *path, struct upload_facts facts);
int upload_state_save(struct upload_state *state, struct error *error);
void upload_state_done(struct upload_state *state);
