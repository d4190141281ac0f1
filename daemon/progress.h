/* For a person who watches a run with --duration. Off a terminal, nothing is shown. */
#pragma once

#include "stream/recorder.h"

void progress_show(const struct recorder_totals *totals, uint64_t elapsed_ns, uint64_t duration_ns);
void progress_summarize(const struct recorder_totals *totals, const char *store_path, const char *recording);
