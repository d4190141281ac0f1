#include "control/methods.h"

const struct method control_methods[] = {
        { "Capture", method_capture, true }, { "StopCapture", method_stop_capture, true },
        { "Flush", method_flush, false },    { "GetStore", method_get_store, false },
        { "Trigger", method_trigger, true }, { 0 },
};
