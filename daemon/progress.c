#include "progress.h"
#include <inttypes.h>
#include <perfrec/log.h>

void progress_show(const struct recorder_totals *totals, uint64_t elapsed_ns, uint64_t duration_ns)
{
        char text[128];

        snprintf(text, sizeof(text), "Recording: %.1f of %.1f s, %" PRIu64 " samples, %" PRIu64 " lost",
                 (double)MIN(elapsed_ns, duration_ns) / NS_PER_S, (double)duration_ns / NS_PER_S,
                 totals->accounts.of[ACCOUNT_WRITTEN], account_row_lost(&totals->accounts));
        log_progress(text);
}

void progress_summarize(const struct recorder_totals *totals, const char *store_path, const char *recording)
{
        if (isatty(STDERR_FILENO))
                log_info("Wrote %" PRIu64 " samples (%" PRIu64 " lost) to %" PRIu64
                         " file%s in %s/%s. Read one with: perf report -i FILE",
                         totals->accounts.of[ACCOUNT_WRITTEN], account_row_lost(&totals->accounts), totals->n_files,
                         totals->n_files == 1 ? "" : "s", store_path, recording);
}
