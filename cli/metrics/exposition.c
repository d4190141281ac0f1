#include "metrics/exposition.h"
#include <inttypes.h>
#include <perfrec/clock.h>
#include <perfrec/text.h>

/* A label of 1 KiB, with every byte escaped. */
#define LABEL_VALUE_MAX_BYTES 4100

void metric_begin(FILE *out, const struct metric *metric)
{
        fprintf(out, "# HELP perfrec_%s %s\n# TYPE perfrec_%s %s\n", metric->name, metric->help, metric->name,
                metric->type == METRIC_COUNTER ? "counter" : "gauge");
}

/* One byte that is not UTF-8 would make node_exporter refuse the whole file. */
static void print_label_value(FILE *out, const char *value)
{
        char escaped[LABEL_VALUE_MAX_BYTES];

        for (const char *c = text_escape(value, escaped, sizeof(escaped)); *c; c++) {
                if (*c == '"' || *c == '\\')
                        fputc('\\', out);
                fputc(*c, out);
        }
}

void metric_sample(FILE *out, const struct metric *metric, const char *const *labels, uint64_t value)
{
        fprintf(out, "perfrec_%s", metric->name);
        for (size_t i = 0; labels && labels[i]; i += 2) {
                fprintf(out, "%s%s=\"", i == 0 ? "{" : "", labels[i]);
                print_label_value(out, labels[i + 1]);
                fputs(labels[i + 2] ? "\"," : "\"}", out);
        }
        if (strstr(metric->name, "_seconds"))
                fprintf(out, " %" PRIu64 ".%09" PRIu64 "\n", (uint64_t)(value / NS_PER_S),
                        (uint64_t)(value % NS_PER_S));
        else
                fprintf(out, " %" PRIu64 "\n", value);
}

void metric_single(FILE *out, const struct metric *metric, uint64_t value)
{
        metric_begin(out, metric);
        metric_sample(out, metric, NULL, value);
}
