/* The formats of "perfrec export". Each has a file export-NAME.c, and a row in export.c. */
#pragma once

#include "profiling.h"

/* The caller checks the stream for errors. */
typedef int export_function(const struct profiling *profiling, FILE *stream, struct error *error);

export_function export_folded;
export_function export_pprof;

/* This one reads the inputs itself, one by one. Of the profile it fills only the problems and the loss. */
int export_rows(struct profiling *profiling, FILE *stream, struct error *error);
