#include "recording/budget.h"

#define MILLION 1000000U
/* How long captures may keep the governor waiting for a window that it can measure without them. */
#define CAPTURE_WINDOWS_MAX 5U
/* How long it takes until sleeps are no longer unwound, which is for good. */
#define COSTLY_WINDOWS_MAX 5U

static uint64_t highest_rate_hz(const struct recordings *recordings)
{
        uint64_t highest_hz = 0;

        ARRAY_FOREACH(recording, &recordings->all)
                if (recording_is_running(*recording))
                        highest_hz = MAX(highest_hz, (*recording)->setup->highest_wanted_hz);
        return highest_hz;
}

/* Neither a busy client nor a trigger may thin a recording. */
static struct cpu_use read_use(const struct host *host, uint64_t saving_ns)
{
        uint64_t main_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID), pool_ns = pool_cpu_ns(host->pool);
        uint64_t store_ns = store_cpu_ns(host->store), steady_ns = runtimes_steady_cpu_ns(host->runtimes);

        return (struct cpu_use){
                .stream_ns = saturating_sub(clock_read_ns(CLOCK_PROCESS_CPUTIME_ID), main_ns + pool_ns + store_ns) +
                             steady_ns,
                .jobs_ns = saturating_sub(pool_ns, saving_ns) + binaries_helpers_cpu_ns(host->binaries) +
                           saturating_sub(runtimes_helpers_cpu_ns(host->runtimes), steady_ns),
                .store_ns = store_ns,
                .exempt_ns = main_ns + saving_ns,
        };
}

/* The clocks are read one after the other, so a part can seem to go back. */
static struct cpu_use use_since(struct cpu_use before, struct cpu_use now)
{
        return (struct cpu_use){ saturating_sub(now.stream_ns, before.stream_ns),
                                 saturating_sub(now.jobs_ns, before.jobs_ns),
                                 saturating_sub(now.store_ns, before.store_ns),
                                 saturating_sub(now.exempt_ns, before.exempt_ns) };
}

static void judge_window(struct budget *budget, struct recordings *recordings, const struct budget_window *window)
{
        /* What a capture costs can only be estimated, so a short one is waited out. */
        bool has_captures = recordings_count_captures(recordings) > 0 ||
                            recordings->last_capture_end_ns > budget->window_start_ns;

        budget->n_capture_windows = has_captures ? budget->n_capture_windows + 1 : 0;
        if (window->allowed_ns == 0)
                budget->governor = (struct governor){ 0 };
        else if (!has_captures || budget->n_capture_windows > CAPTURE_WINDOWS_MAX)
                budget->governor = governor_step(budget->governor, window);

        bool is_costly = window->allowed_ns > 0 && window->use.stream_ns > window->allowed_ns && !has_captures;
        budget->n_costly_windows = is_costly ? budget->n_costly_windows + 1 : 0;

        binaries_shed(recordings->host->binaries, budget->governor.shedding);
        ARRAY_FOREACH(recording, &recordings->all) {
                (*recording)->halvings = budget->governor.rate.halvings;
                if (budget->n_costly_windows >= COSTLY_WINDOWS_MAX)
                        recording_stop_unwinding_sleeps(*recording);
        }
}

void budget_watch(struct budget *budget, struct recordings *recordings, uint32_t limit_ppm, uint64_t saving_cpu_ns,
                  uint64_t now_ns)
{
        uint64_t elapsed_ns = now_ns - budget->window_start_ns;

        /* Ticks come a little early or late. */
        if (elapsed_ns < GOVERNOR_WINDOW_NS - TICK_NS / 2)
                return;

        const struct host *host = recordings->host;
        uint64_t n_cpus = MAX(cpuset_count(&host->cpus), 1), ns_per_ppm = elapsed_ns / MILLION * n_cpus;
        uint64_t n_other_records = stream_n_other_records(host->stream);
        uint64_t n_wakeups = elapsed_ns / TICK_NS * (n_cpus + 1 + recordings->all.count);
        struct cpu_use use = read_use(host, saving_cpu_ns);
        struct budget_window window = { .allowed_ns = limit_ppm * ns_per_ppm,
                                        .use = use_since(budget->use_before_window, use),
                                        .load = recordings_take_load(recordings),
                                        .highest_hz = highest_rate_hz(recordings) };

        window.load.of_others += (n_other_records - budget->other_records_before_window) * LOAD_OF_OTHER_RECORD +
                                 n_wakeups * LOAD_OF_WAKEUP;
        if (budget->window_start_ns > 0) {
                budget->used_ppm = (uint32_t)((window.use.stream_ns + window.use.jobs_ns + window.use.store_ns +
                                               window.use.exempt_ns) /
                                              ns_per_ppm);
                judge_window(budget, recordings, &window);
        }
        budget->window_start_ns = now_ns;
        budget->use_before_window = use;
        budget->other_records_before_window = n_other_records;
}
