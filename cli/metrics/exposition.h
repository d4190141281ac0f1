/* The text format of Prometheus. A family's samples must follow its heading without another family between. */
#pragma once

#include <perfrec/macro.h>

enum metric_type {
        METRIC_GAUGE,
        METRIC_COUNTER
};

struct metric {
        const char *name; /* without the prefix perfrec_ */
        enum metric_type type;
        const char *help;
};

/* Names and values in turn. The values may hold any bytes. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

void metric_begin(FILE *out, const struct metric *metric);
/* The value of a metric with "_seconds" in its name is given in nanoseconds. The labels may be NULL. */
void metric_sample(FILE *out, const struct metric *metric, const char *const *labels, uint64_t value);
/* A family of one sample without labels. */
void metric_single(FILE *out, const struct metric *metric, uint64_t value);
