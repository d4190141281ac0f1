/* The parts of `perfrec metrics`. */
#pragma once

#include <perfrec/json.h>

/* From the reply to GetStatus. */
void metrics_print_daemon(FILE *out, json_object *status);
/* From the status file in this folder. With NULL, the configured folder, which may have none. */
void metrics_print_shipper(FILE *out, const char *state_path);
