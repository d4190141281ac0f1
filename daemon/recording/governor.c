#include "recording/governor.h"

/* A single window over the budget is a burst, such as a scan of /proc. */
#define WINDOWS_TO_LOWER 2U
#define WINDOWS_TO_RAISE 2U
/* The cost of the samples is an estimate, so twice the rate may fit although twice that cost would not. Trying it
 * begins two files if it fails, so the wait doubles each time. */
#define WINDOWS_TO_TRY 15U
#define FAILED_RAISES_MAX 6U
/* Bounds how long work is still put off once the daemon is within its budget again. */
#define DEBT_MAX_WINDOWS 5U
#define WINDOWS_TO_RISK_NAMES 3U
/* A daemon that is always over would never store a whole binary, so after so many windows one sheds nothing. */
#define WINDOWS_SHED_MAX 10U

uint64_t governor_rate_hz(uint64_t wanted_hz, uint32_t halvings)
{
        return MAX(wanted_hz >> halvings, MIN(wanted_hz, GOVERNOR_FLOOR_HZ));
}

static struct rate_state lower(struct rate_state rate, uint64_t used_ns, uint64_t allowed_ns, uint64_t highest_hz)
{
        rate.n_under = 0;
        if (++rate.n_over < WINDOWS_TO_LOWER)
                return rate;

        for (; used_ns > allowed_ns && highest_hz >> rate.halvings > GOVERNOR_FLOOR_HZ; used_ns /= 2)
                rate.halvings++;
        return (struct rate_state){
                .halvings = rate.halvings,
                .n_failed_raises = MIN(rate.n_failed_raises + rate.just_raised, FAILED_RAISES_MAX),
        };
}

static struct rate_state raise_again(struct rate_state rate, uint64_t used_ns, uint64_t allowed_ns)
{
        uint64_t target_ns = allowed_ns / 5 * 4;
        bool double_fits = 2 * used_ns <= target_ns;

        rate.n_over = 0;
        rate.n_under = MIN(rate.n_under + 1, WINDOWS_TO_TRY << FAILED_RAISES_MAX);
        if (rate.just_raised && rate.n_under >= WINDOWS_TO_TRY)
                rate = (struct rate_state){ .halvings = rate.halvings, .n_under = rate.n_under };
        if (rate.halvings == 0 || used_ns > target_ns ||
            rate.n_under < (double_fits ? WINDOWS_TO_RAISE : WINDOWS_TO_TRY) << rate.n_failed_raises)
                return rate;

        rate.halvings--;
        for (used_ns *= 4; rate.halvings > 0 && used_ns <= target_ns; used_ns *= 2)
                rate.halvings--;
        rate.n_under = 0;
        rate.just_raised = true;
        return rate;
}

/* Whole copies wait until the excess is made up for. Opening files later can cost names, so the jobs alone must
 * have taken twice the budget for a while. */
static void shed(struct governor *governor, const struct budget_window *window, uint64_t used_ns)
{
        uint64_t allowed_ns = window->allowed_ns;
        bool is_well_over =
                window->use.jobs_ns > (governor->n_well_over == WINDOWS_TO_RISK_NAMES ? 1 : 2) * allowed_ns;

        governor->debt_ns =
                MIN(saturating_sub(governor->debt_ns + used_ns, allowed_ns), DEBT_MAX_WINDOWS * allowed_ns);
        governor->n_well_over = is_well_over ? MIN(governor->n_well_over + 1, WINDOWS_TO_RISK_NAMES) : 0;
        governor->n_shed = governor->debt_ns > 0 && governor->n_shed < WINDOWS_SHED_MAX ? governor->n_shed + 1 : 0;
        if (governor->n_shed == 0)
                governor->shedding = SHED_NOTHING;
        else
                governor->shedding =
                        governor->n_well_over == WINDOWS_TO_RISK_NAMES ? SHED_EARLY_OPENS : SHED_WHOLE_COPIES;
}

static uint64_t stream_share_ns(const struct budget_window *window, uint64_t part)
{
        uint64_t whole = window->load.of_rates + window->load.of_captures + window->load.of_others;

        return (uint64_t)((double)window->use.stream_ns * (double)part / (double)MAX(whole, 1));
}

struct governor governor_step(struct governor governor, const struct budget_window *window)
{
        uint64_t rates_ns = stream_share_ns(window, window->load.of_rates);
        uint64_t others_ns =
                stream_share_ns(window, window->load.of_others) + window->use.jobs_ns + window->use.store_ns;
        /* The samples get what the rest leaves. While they are a third of the cost or less, fewer would blind the
         * recording and hardly show. */
        uint64_t room_ns = MAX(saturating_sub(window->allowed_ns, others_ns), others_ns / 2);

        shed(&governor, window, rates_ns + others_ns);
        governor.rate = rates_ns > room_ns ? lower(governor.rate, rates_ns, room_ns, window->highest_hz)
                                           : raise_again(governor.rate, rates_ns, room_ns);
        return governor;
}
