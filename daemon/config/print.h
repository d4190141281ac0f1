/* Shows what files and flags amount to. */
#pragma once

#include "config/config.h"

void config_print(const struct config *config, FILE *stream);
