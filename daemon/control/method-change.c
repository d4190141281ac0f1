/* The methods that change what is recorded. */
#include "control/choice.h"
#include "control/methods.h"
#include "manager.h"

static int pause_one(struct recording *recording, struct error *error)
{
        return recording_set_paused(recording, true, error);
}

static int resume_one(struct recording *recording, struct error *error)
{
        return recording_set_paused(recording, false, error);
}

static int act_and_reply(struct manager *manager, struct call *call, json_object *parameters, recording_action *act,
                         struct error *error)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        int r = choice_read(&manager->roster, parameters, &names, error);
        if (r >= 0)
                r = choice_apply(&manager->roster, &names, act, error);
        if (r >= 0)
                call_reply(call, NULL);
        return r;
}

int method_pause(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        return act_and_reply(manager, call, parameters, pause_one, error);
}

int method_resume(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        return act_and_reply(manager, call, parameters, resume_one, error);
}

int method_reload(struct manager *manager, struct call *call, _unused_ json_object *parameters, struct error *error)
{
        int r = manager_reload(manager, error);
        if (r >= 0)
                call_reply(call, NULL);
        return r;
}
