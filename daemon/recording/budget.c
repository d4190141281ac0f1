#include "recording/budget.h"
#include "drain/crew.h"

#define MILLION 1000000U
/* How long captures may keep the governor waiting for a window that it can measure without them. */
#define CAPTURE_WINDOWS_MAX 5U

static uint64_t highest_rate_hz(const struct roster *roster)
{
        uint64_t highest_hz = 0;

        ARRAY_FOREACH(recording, &roster->recordings)
                if (recording_is_running(*recording))
                        highest_hz = MAX(highest_hz, (*recording)->setup->highest_wanted_hz);
        return highest_hz;
}

static void judge_window(struct budget *budget, struct roster *roster, uint32_t limit_ppm, uint64_t elapsed_ns,
                         struct cpu_use use)
{
        uint64_t ns_per_ppm = elapsed_ns * MAX(cpuset_count(&roster->machine->cpus), 1) / MILLION;

        budget->used_ppm = (uint32_t)(use.total_ns / ns_per_ppm);
        /* Neither a busy client nor a trigger may thin a recording. */
        uint64_t charged_ns = governor_charge_ns(saturating_sub(use.total_ns, use.exempt_ns), use.before_merge_ns);

        /* What a capture costs was asked for, and must not slow the recordings. Their own part can only be
         * estimated. */
        struct load load = roster_take_load(roster);
        bool has_captures =
                roster_count_captures(roster) > 0 || roster->last_capture_end_ns > budget->window_start_ns;
        budget->n_capture_windows = has_captures ? budget->n_capture_windows + 1 : 0;
        if (has_captures && limit_ppm > 0 && budget->n_capture_windows <= CAPTURE_WINDOWS_MAX)
                return;
        if (load.of_captures > 0)
                charged_ns = (uint64_t)((double)charged_ns * (double)load.of_recordings /
                                        (double)(load.of_recordings + load.of_captures));

        budget->governor = limit_ppm == 0 ? (struct governor){ 0 }
                                          : governor_step(budget->governor, charged_ns, limit_ppm * ns_per_ppm,
                                                          highest_rate_hz(roster));
        ARRAY_FOREACH(recording, &roster->recordings)
                (*recording)->halvings = budget->governor.halvings;
}

void budget_watch(struct budget *budget, struct roster *roster, uint32_t limit_ppm, uint64_t saving_cpu_ns,
                  uint64_t now_ns)
{
        uint64_t elapsed_ns = now_ns - budget->window_start_ns;

        /* Ticks come a little early or late. */
        if (elapsed_ns < GOVERNOR_WINDOW_NS - TICK_NS / 2)
                return;

        const struct machine *machine = roster->machine;
        struct cpu_use before = budget->use_before_window, now;

        now.exempt_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) + saving_cpu_ns;
        now.before_merge_ns = crew_cpu_ns(machine->crew) + resolver_cpu_ns(machine->resolver);
        now.total_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
        if (budget->window_start_ns > 0)
                judge_window(budget, roster, limit_ppm, elapsed_ns,
                             (struct cpu_use){ now.total_ns - before.total_ns, now.exempt_ns - before.exempt_ns,
                                               now.before_merge_ns - before.before_merge_ns });
        budget->window_start_ns = now_ns;
        budget->use_before_window = now;
}
