/* The side-band tells of code alone, but perf's unwinder reads a file through the process's mappings: the first
 * segment for the base address, .eh_frame, and the pointers to personality routines among the data. Where those
 * lie follows from where the code does. */
#pragma once

#include <perfrec/view.h>

/* Fills an empty set with the other segments of the space's identified files, where it has nothing mapped. */
int implied_mappings(const struct space *space, struct maps **ret);
