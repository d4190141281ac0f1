#include "recording/governor.h"

/* A single window over the budget is a burst, such as a scan of /proc. */
#define WINDOWS_TO_LOWER 2U
#define WINDOWS_TO_RAISE 2U
/* Much of the cost does not depend on the rate, so twice the rate may fit although twice the cost would not. Trying
 * it begins two files if it fails, so the wait doubles each time. */
#define WINDOWS_TO_TRY 15U
#define FAILED_RAISES_MAX 6U

uint64_t governor_rate_hz(uint64_t wanted_hz, uint32_t halvings)
{
        return MAX(wanted_hz >> halvings, MIN(wanted_hz, GOVERNOR_FLOOR_HZ));
}

/* Draining a sample costs less than all that follows. The rest went into following new processes, which a lower
 * rate would not make cheaper. */
uint64_t governor_charge_ns(uint64_t used_ns, uint64_t before_merge_ns)
{
        return MIN(used_ns, 2 * saturating_sub(used_ns, before_merge_ns));
}

static struct governor lower(struct governor governor, uint64_t used_ns, uint64_t allowed_ns, uint64_t highest_hz)
{
        governor.n_under = 0;
        if (++governor.n_over < WINDOWS_TO_LOWER)
                return governor;

        for (; used_ns > allowed_ns && highest_hz >> governor.halvings > GOVERNOR_FLOOR_HZ; used_ns /= 2)
                governor.halvings++;
        return (struct governor){
                .halvings = governor.halvings,
                .n_failed_raises = MIN(governor.n_failed_raises + governor.just_raised, FAILED_RAISES_MAX),
        };
}

static struct governor raise_again(struct governor governor, uint64_t used_ns, uint64_t allowed_ns)
{
        uint64_t target_ns = allowed_ns / 5 * 4;
        bool double_fits = 2 * used_ns <= target_ns;

        governor.n_over = 0;
        governor.n_under = MIN(governor.n_under + 1, WINDOWS_TO_TRY << FAILED_RAISES_MAX);
        if (governor.just_raised && governor.n_under >= WINDOWS_TO_TRY)
                governor = (struct governor){ .halvings = governor.halvings, .n_under = governor.n_under };
        if (governor.halvings == 0 || used_ns > target_ns ||
            governor.n_under < (double_fits ? WINDOWS_TO_RAISE : WINDOWS_TO_TRY) << governor.n_failed_raises)
                return governor;

        governor.halvings--;
        for (used_ns *= 4; governor.halvings > 0 && used_ns <= target_ns; used_ns *= 2)
                governor.halvings--;
        governor.n_under = 0;
        governor.just_raised = true;
        return governor;
}

struct governor governor_step(struct governor governor, uint64_t used_ns, uint64_t allowed_ns, uint64_t highest_hz)
{
        return used_ns > allowed_ns ? lower(governor, used_ns, allowed_ns, highest_hz)
                                    : raise_again(governor, used_ns, allowed_ns);
}
