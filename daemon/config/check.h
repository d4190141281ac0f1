/* Holds a configuration against this machine, without privileges and without opening an event. */
#pragma once

#include "config/config.h"

/* -EINVAL, with file and line, for an event or a CPU that is not there. Adds a sentence to the list for whatever
 * this machine or this user cannot tell. */
int config_check(const struct config *config, struct strings *unchecked, struct error *error);
