#include "control/methods.h"

const struct method control_methods[] = {
        { "Flush", method_flush, false },
        { "GetStore", method_get_store, false },
        { 0 },
};
