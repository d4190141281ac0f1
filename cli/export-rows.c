#include "export.h"
#include "rows.h"

#include <perfrec/log.h>

int export_rows(struct profiling *profiling, FILE *stream, struct error *error)
{
        _cleanup_(symbolizer_freep) struct symbolizer *symbolizer = NULL;

        if (symbolizer_new(&profiling->symbols, &symbolizer) < 0)
                return error_no_memory(error);

        struct rows rows = {
                .selection = &profiling->query.selection,
                .symbolizer = symbolizer,
                .time = profiling->options.time,
                .interval_ns = profiling->options.bucket_ns ?: ROWS_DEFAULT_INTERVAL_NS,
                .stream = stream,
                .problems = &profiling->profile.problems,
        };
        ARRAY_FOREACH(input, &profiling->query.inputs) {
                int r = ferror(stream) ? 0 : rows_write(&rows, input, error);
                if (r < 0)
                        return r;
        }

        ARRAY_FOREACH(problem, rows.problems)
                log_warning(0, "Read only a part of %s", *problem);
        profiling->profile.lost_samples = rows.lost_samples;
        return rows.n_rows > 0 ? 0 : query_explain_nothing(&profiling->query, error);
}
