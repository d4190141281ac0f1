/* The daemon's command line. */
#pragma once

#include "config/config.h"

/* Reads the flags, and the files that they lead to; each call reads them afresh.
 * Returns 1 if there is work to do, and 0 after --help or --version. -EINVAL is wrong usage. */
int options_parse(int argc, char **argv, struct config *ret, struct error *error);
