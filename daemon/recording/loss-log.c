#include "recording/loss-log.h"
#include <inttypes.h>
#include <perfrec/clock.h>

#define INTERVAL_NS (10 * NS_PER_S)

static const struct {
        enum account account;
        const char *text;
} causes[] = {
        { ACCOUNT_LOST_IN_KERNEL,
          "samples lost in the kernel; a larger --mmap-pages helps if a ring was full, and else a lower rate" },
        { ACCOUNT_DROPPED_QUEUE, "samples lost, dropped as they came faster than they could be merged" },
        { ACCOUNT_DROPPED_DISK, "samples lost, dropped as the disk did not take them" },
        { ACCOUNT_SIDE_BAND_LOST,
          "side-band records lost; names and symbols may be unknown until /proc has been read again" },
        { ACCOUNT_THROTTLED, "times throttled by the kernel; see kernel.perf_event_max_sample_rate" },
};

void loss_log_finish(struct loss_log *log, const char *recording, const struct account_row *totals)
{
        for (size_t i = 0; i < ELEMENTSOF(causes); i++) {
                enum account account = causes[i].account;
                if (totals->of[account] > log->told.of[account])
                        log_recording(LOG_WARNING, recording, account_name(account), "%" PRIu64 " %s.",
                                      totals->of[account] - log->told.of[account], causes[i].text);
        }
        log->told = *totals;
}

void loss_log_update(struct loss_log *log, const char *recording, const struct account_row *totals, uint64_t now_ns)
{
        bool news = false;

        for (size_t i = 0; i < ELEMENTSOF(causes); i++)
                news |= totals->of[causes[i].account] > log->told.of[causes[i].account];
        if (news && rate_limit_allows(&log->limit, now_ns, INTERVAL_NS))
                loss_log_finish(log, recording, totals);
}
