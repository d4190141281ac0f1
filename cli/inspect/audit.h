/* Holds a file that can be read against what docs/format.md guarantees. */
#pragma once

#include "inspect/census.h"

#include <perfrec/summary.h>

#define AUDIT_MAX_ENTRIES (8U << 20) /* threads, and build-ids */

enum flaw {
        FLAW_OUT_OF_ORDER,
        FLAW_BEHIND_ROUND,
        FLAW_UNNAMED_THREAD,
        FLAW_UNLISTED_BUILD_ID,
        FLAW_COUNT,
};

/* All zeroes is a new one. */
struct audit {
        struct {
                uint64_t count, first_offset;
        } flaws[FLAW_COUNT];
        uint64_t latest_ns;
        uint64_t last_round_ns, settled_ns; /* the latest time at the last round's end, and at the one before */
        struct u64map named_threads, listed_ids;
        struct accounts samples;
        struct summarizer *summarizer;
        bool past_facts; /* the first ones */
};

int audit_begin(struct audit *audit, const struct reader_file *file, struct error *error);
int audit_record(struct audit *audit, const struct census *census, const struct reader_record *record,
                 struct error *error);
/* Adds a sentence for each kind of fault, and for what is only remarkable. Sums are checked only in a whole file.
 */
int audit_end(const struct audit *audit, const struct census *census, bool whole, struct strings *faults,
              struct strings *remarks);
void audit_done(struct audit *audit);
