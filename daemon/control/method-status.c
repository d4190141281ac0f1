#include "control/methods.h"
#include "manager.h"
#include <perfrec/text.h>

int method_get_store(struct manager *manager, struct call *call, __attribute__((unused)) json_object *parameters,
                     __attribute__((unused)) struct error *error)
{
        json_object *reply = json_object_new_object();

        json_set_path(reply, "path", manager->absolute_store_path);
        call_reply(call, reply);
        return 0;
}
