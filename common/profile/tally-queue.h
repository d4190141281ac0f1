/* Has the inputs tallied, on all CPUs if the options say so, and hands the tallies over in the order of the inputs.
 * That order is why a profile does not depend on the number of CPUs. */
#pragma once

#include "tally.h"

#include <perfrec/parallel.h>

/* Of tallies that wait for their turn. Past this, only the input whose turn it is goes on. */
#define TALLIES_WAITING_MAX_BYTES (256U << 20)
/* With those that are being filled. */
#define TALLIES_MAX_BYTES (TALLIES_WAITING_MAX_BYTES + PARALLEL_WORKERS_MAX * CHAINS_FULL_BYTES)

/* Any thread may call it, but only one at a time. A failure leaves the error alone. */
typedef int tally_handler(void *context, struct tally *tally);

/* The model gives what the orders for all inputs have in common. Begins the progress, but does not end it. */
int tally_parts(const struct replay_part *parts, size_t n_parts, const struct tally_order *model,
                tally_handler *handle, void *context, struct error *error);
