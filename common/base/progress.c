#include <perfrec/clock.h>
#include <perfrec/log.h>
#include <perfrec/progress.h>

#define DELAY_NS (500 * NS_PER_MS)
#define INTERVAL_NS (200 * NS_PER_MS)

void progress_begin(struct progress *progress, uint64_t total)
{
        const char *terminal = getenv("TERM");

        if (!progress)
                return;

        bool can_erase = isatty(STDERR_FILENO) && !(terminal && streq(terminal, "dumb"));
        progress->total = MAX(total, 1);
        progress->done = 0;
        progress->next_ns = can_erase ? clock_read_ns(CLOCK_MONOTONIC) + DELAY_NS : TIME_NEVER;
}

/* A job in the background would write over the shell's prompt. */
static bool is_in_background(void)
{
        pid_t foreground = tcgetpgrp(STDERR_FILENO);

        return foreground > 0 && foreground != getpgrp();
}

void progress_add(struct progress *progress, uint64_t amount)
{
        if (!progress)
                return;

        uint64_t done = atomic_fetch_add(&progress->done, amount) + amount, due_ns = progress->next_ns;
        uint64_t now_ns = clock_read_ns(CLOCK_MONOTONIC);
        char text[128];

        if (now_ns < due_ns || !atomic_compare_exchange_strong(&progress->next_ns, &due_ns, now_ns + INTERVAL_NS) ||
            is_in_background())
                return;
        snprintf(text, sizeof(text), "%s: %u%%", progress->label,
                 (unsigned)(100.0 * (double)MIN(done, progress->total) / (double)progress->total));
        progress->shown = true;
        log_progress(text);
}

void progress_end(struct progress *progress)
{
        if (progress && atomic_exchange(&progress->shown, false))
                log_progress("");
}
