#include "manager/methods.h"

const struct method control_methods[] = {
        { "Capture", method_capture, true },
        { "Flush", method_flush, false },
        { "GetStatus", method_get_status, false },
        { "GetStore", method_get_store, false },
        { "Pause", method_pause, true },
        { "Reload", method_reload, true },
        { "Resume", method_resume, true },
        { "Rotate", method_rotate, true },
        { "StopCapture", method_stop_capture, true },
        { "Trigger", method_trigger, true },
        { 0 },
};
