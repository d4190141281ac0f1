/* Keeps one target up with the store. */
#pragma once

#include "ship/target.h"

/* Logs its failures. Unless once is set, it returns only if it cannot begin. */
int upload_worker_run(const struct ship_config *config, const struct ship_target *target, bool once);
