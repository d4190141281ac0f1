/* The vital signs of top's window: the machines', and those beside the rows. */
#pragma once

#include "top/rows.h"

#include <perfrec/spikes.h>

/* Of a machine or a row. A figure is NAN if it was not recorded. */
struct signs {
        struct subject subject;
        double of[SYMPTOM_KINDS]; /* averages; of available memory the least, and of growth that to the most */
        double memory_bytes;      /* the most */
        double limit_bytes;
        double weight_s; /* the seconds of CPU time that its worst ranks like; 0 if that is no trouble */
};

/* All zeroes is empty. It borrows from the timeline. */
struct top_signs {
        struct time_span span; /* what they are of */
        ARRAY(struct signs) machines, of_rows;
};

/* A timeline with only the vital signs of the machines, the scope and its unit. The result borrows all but the
 * list of series. */
int signs_narrow(const struct timeline *timeline, const struct row *scope, struct timeline *ret);
void signs_narrowed_done(struct timeline *narrowed);

/* Gives the rows their signs, and adds rows for what is in trouble without using the CPU. */
int top_signs_make(struct top_signs *all, const struct timeline *timeline, struct time_span span,
                   struct top_rows *rows);
void top_signs_done(struct top_signs *signs);

/* NULL if it has none. */
static inline const struct signs *top_signs_of(const struct top_signs *signs, const struct row *row)
{
        return row->signs > 0 ? &signs->of_rows.items[row->signs - 1] : NULL;
}
