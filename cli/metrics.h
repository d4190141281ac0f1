/* The parts of `perfrec metrics`. */
#pragma once

#include <perfrec/json.h>

/* From the reply to GetStatus. */
void metrics_print_daemon(FILE *out, json_object *status);
