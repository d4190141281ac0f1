/* The vital signs of some inputs, in no order. */
#pragma once

#include <perfrec/timeline.h>
#include <perfrec/vital-input.h>

/* An entry, or several, on the timeline's clock. */
struct vital_piece {
        uint64_t since_ms, until_ms, value;
};

struct vital_pieces {
        struct vital_piece *items;
        size_t count, capacity;
};

/* All zeroes but for the first two fields is empty. */
struct vital_sums {
        atomic_size_t *shared_bytes; /* see struct timeline_sums */
        bool is_coarse;              /* neighbours that are alike become one */
        struct interner series;      /* the vital and the pid, and then the host, cgroup and process with NULs */
        struct buffer key;
        ARRAY(struct vital_pieces) pieces; /* by series */
        uint64_t end_ns; /* of the entries of the input that was added last, on its sample clock; or 0 */
};

/* The summary is as for input_visit_vitals(). */
int vital_sums_add(struct vital_sums *sums, const struct input *input, const struct selection *selection,
                   struct summary *summary, bool has_summary);
void vital_sums_done(struct vital_sums *sums);

/* Adds them to a timeline that has all the rest. */
int vital_sums_join(struct timeline *timeline, const struct selection *selection, struct vital_sums *const *sums,
                    size_t n_sums);
