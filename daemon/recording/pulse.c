#include "recording/pulse.h"

#define WINDOW_NS (2 * NS_PER_S)
#define STALL_NS (5 * NS_PER_S)

void pulse_take(struct pulse *pulse, const struct output *output, uint64_t n_written, uint64_t now_ns)
{
        uint64_t elapsed_ns = now_ns - pulse->window_start_ns;

        if (elapsed_ns >= WINDOW_NS) {
                pulse->samples_per_s =
                        (double)saturating_sub(n_written, pulse->window_start_samples) * 1e9 / (double)elapsed_ns;
                pulse->window_start_ns = now_ns;
                pulse->window_start_samples = n_written;
        }
        if (output_has_served(output, pulse->ticket)) {
                pulse->ticket = output_ticket(output);
                pulse->ticket_ns = now_ns;
        }
        pulse->stalled = now_ns - pulse->ticket_ns >= STALL_NS;
}
