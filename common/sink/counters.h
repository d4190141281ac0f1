/* Counter values in samples. perf charges a sample with the rise of each value since the last one of the same id in
 * the file, so a file holds sums of the rises that its own samples saw. */
#pragma once

#include "emitter.h"

/* All zeroes is empty. */
struct counters {
        /* The last value, by the id that it came with: several may feed one id of the file. Those that fall out of
         * use move to the older map, and then go. */
        struct u64map recent, older;
        struct u64map sums; /* by the file's id */
};

/* The values are those of the sample's copy, and the first belongs to the given event. */
int counters_rebase(struct counters *counters, const struct emitter *emitter, uint32_t first_event,
                    const struct sample *sample, uint64_t *values);
void counters_skip(struct counters *counters, uint32_t first_event, const struct sample *sample);
void counters_begin_file(struct counters *counters);
/* Every counter starts again from 0, within the same file. */
void counters_restart(struct counters *counters);
void counters_done(struct counters *counters);
