/* The main thread: starts the recordings, and answers signals and timers until they have ended. */
#pragma once

#include "config/config.h"

/* Logs its failures, and returns the exit status. */
int manager_run(const struct config *config, char *const *argv);
