/* A profile in pprof's format: profile.proto, in gzip. Part of the library "profile". */
#pragma once

#include <perfrec/profile.h>

/* Writes from the descriptor's position on, and leaves it open. The profile should keep threads apart. */
int pprof_write(const struct profile *profile, int fd);
