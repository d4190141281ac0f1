/* The daemon's command line. */
#pragma once

#include "config/config.h"

/* Returns 1 if there is work to do, and 0 after --help or --version. -EINVAL is wrong usage. */
int options_parse(int argc, char **argv, struct config *ret, struct error *error);
