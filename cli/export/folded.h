/* One line for each stack: "process;outermost;...;innermost WEIGHT", in samples or microseconds. */
#pragma once

#include "query/profiling.h"

/* The caller checks the stream for errors. */
int export_folded(const struct profiling *profiling, FILE *stream, struct error *error);
