/* From Linux 6.3 until a fix of late 2026, all software events that sample one context switch or page fault share
 * one perf_sample_data. Each writes to its own ring in its own layout, but with the id and the time of the first,
 * which may be another program's and have another clock. This gives such samples back to their events. */
#pragma once

#include <perfrec/attrs.h>
#include <perfrec/record.h>

struct trim_rules;

/* Of one ring. All zeroes at first. */
struct reclaim {
        uint64_t last_id, last_time_ns; /* of the last sample, as the kernel wrote it */
        uint64_t trusted_ns;            /* the last time that was of our clock */
        bool has_doubtful_times;
        uint64_t n_unclaimed; /* samples that several events could have written, or none */
};

bool attr_shares_samples(const struct perf_event_attr *attr);

/* Returns the sample itself if it is right, or a mended copy at the target, or NULL if it is unclaimed. */
struct perf_event_header *reclaim_sample(struct reclaim *reclaim, const struct trim_rules *rules,
                                         struct perf_event_header *record, uint8_t *target);
/* Must see the records before anything else reads their times, if some are doubtful. */
void reclaim_times(struct reclaim *reclaim, uint8_t *records, size_t n_bytes, uint64_t now_ns);
