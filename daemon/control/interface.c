#include "control/interface.h"
#include "control/interface-texts.h"
#include <perfrec/file.h>

const char *interface_description(const char *name)
{
        if (streq(name, CONTROL_INTERFACE))
                return IO_PERFRECD;
        return streq(name, SERVICE_INTERFACE) ? ORG_VARLINK_SERVICE : NULL;
}

bool interface_declares(const char *description, const char *method, const char *parameter)
{
        const char *word = strstr(description, PATH_FORMAT("\nmethod %s(", method));
        const char *end = word ? strstr(word, ") ->") : NULL;

        for (; end && word < end; word += strcspn(word, "(\n ") + 1) {
                const char *rest = startswith(word, parameter);
                if (rest && *rest == ':' && !strpbrk(parameter, "(\n "))
                        return true;
        }
        return false;
}

static int get_info(_unused_ struct manager *manager, struct call *call, _unused_ json_object *parameters,
                    _unused_ struct error *error)
{
        json_object *reply = json_object_new_object();

        json_set_text(reply, "vendor", "perfrecd");
        json_set_text(reply, "product", "perfrecd");
        json_set_text(reply, "version", PERFREC_VERSION);
        json_set_text(reply, "url", "man:perfrecd(8)");

        json_object *interfaces = json_set(reply, "interfaces", json_object_new_array());
        json_append(interfaces, json_text(SERVICE_INTERFACE));
        json_append(interfaces, json_text(CONTROL_INTERFACE));
        call_reply(call, reply);
        return 0;
}

static int get_description(_unused_ struct manager *manager, struct call *call, json_object *parameters,
                           _unused_ struct error *error)
{
        const char *name = json_get_text(parameters, "interface"), *description = interface_description(name);

        if (!description) {
                call_refuse(call, "InterfaceNotFound", "interface", name);
                return 0;
        }

        json_object *reply = json_object_new_object();
        json_set(reply, "description", json_object_new_string(description));
        call_reply(call, reply);
        return 0;
}

const struct method service_methods[] = {
        { "GetInfo", get_info, false },
        { "GetInterfaceDescription", get_description, false },
        { 0 },
};
