#include "recording/loss-log.h"
#include <inttypes.h>
#include <perfrec/clock.h>

#define INTERVAL_NS (10 * NS_PER_S)
#define RECENT_NS NS_PER_MINUTE

const struct loss_cause loss_causes[LOSS_CAUSES] = {
        { ACCOUNT_LOST_IN_KERNEL, WARNING_SAMPLES_LOST,
          "samples lost in the kernel; a larger --mmap-pages helps if a ring was full, and else a lower rate" },
        { ACCOUNT_DROPPED_QUEUE, WARNING_SAMPLES_LOST,
          "samples lost, dropped as they came faster than they could be merged" },
        { ACCOUNT_DROPPED_DISK, WARNING_SAMPLES_LOST, "samples lost, dropped as the disk did not take them" },
        { ACCOUNT_SIDE_BAND_LOST, WARNING_SIDE_BAND_LOST,
          "side-band records lost; names and symbols may be unknown until /proc has been read again" },
        { ACCOUNT_THROTTLED, WARNING_THROTTLED,
          "times throttled by the kernel; see kernel.perf_event_max_sample_rate" },
};

void loss_log_finish(struct loss_log *log, const char *recording, const struct account_row *totals)
{
        for (size_t i = 0; i < LOSS_CAUSES; i++) {
                enum account account = loss_causes[i].account;
                if (totals->of[account] > log->told.of[account])
                        log_recording(LOG_WARNING, recording, account_name(account), "%" PRIu64 " %s.",
                                      totals->of[account] - log->told.of[account], loss_causes[i].text);
        }
        log->told = *totals;
}

uint64_t loss_log_recent(const struct loss_log *log, size_t cause, uint64_t now_ns)
{
        return now_ns < log->of[cause].last_ns + RECENT_NS ? log->of[cause].n_recent : 0;
}

void loss_log_update(struct loss_log *log, const char *recording, const struct account_row *totals, uint64_t now_ns)
{
        bool news = false;

        for (size_t i = 0; i < LOSS_CAUSES; i++) {
                uint64_t total = totals->of[loss_causes[i].account];

                news |= total > log->told.of[loss_causes[i].account];
                if (total <= log->of[i].total)
                        continue;
                log->of[i].n_recent = loss_log_recent(log, i, now_ns) + total - log->of[i].total;
                log->of[i].total = total;
                log->of[i].last_ns = now_ns;
        }
        if (news && rate_limit_allows(&log->limit, now_ns, INTERVAL_NS))
                loss_log_finish(log, recording, totals);
}
