/* The methods of io.perfrecd.varlink. */
#pragma once

#include "control/call.h"

/* Ends with an entry that has no name. */
extern const struct method control_methods[];

method_function method_capture;
method_function method_stop_capture;
method_function method_flush;
method_function method_get_status;
method_function method_get_store;
method_function method_trigger;
method_function method_pause;
method_function method_reload;
method_function method_resume;
method_function method_rotate;
