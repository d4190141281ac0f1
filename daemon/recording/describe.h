/* What the files of a recording say about their events and their origin. */
#pragma once

#include "recording/setup.h"

/* Fails if a feature section cannot be built that the data cannot be read without. */
int describe_setup(const struct setup *setup, const struct host *host, struct description **ret,
                   struct error *error);
