#include "manager/manager.h"
#include "manager/methods.h"
#include <perfrec/text.h>

#define REASON_MAX_BYTES 256U

struct waiting_call {
        struct incident_waiter waiter;
        struct call *call;
        enum verdict verdict;
};

static void reply(struct call *call, enum verdict verdict, const char *path)
{
        json_object *parameters = json_object_new_object();

        json_set_text(parameters, "outcome", verdict == VERDICT_FIRED ? "fired" : "merged");
        if (path)
                json_set_path(parameters, "path", path);
        call_reply(call, parameters);
}

static void waiting_call_free(void *context)
{
        struct waiting_call *waiting = context;

        LIST_REMOVE(&waiting->waiter, link);
        free(waiting);
}

static void on_saved(struct incident_waiter *waiter, const char *path, const struct error *error)
{
        struct waiting_call *waiting = (struct waiting_call *)waiter;

        if (path)
                reply(waiting->call, waiting->verdict, path);
        else
                call_fail(waiting->call, -EIO, error);
        waiting_call_free(waiting);
}

static int refuse_name(const struct triggers *triggers, const char *name, struct error *error)
{
        struct suggestion suggestion = { .word = name };

        ARRAY_FOREACH(trigger, &triggers->all)
                suggestion_offer(&suggestion, (*trigger)->config.base.name);
        if (triggers->all.count == 0)
                return error_set(
                        error, -ENOENT,
                        "There is no trigger named '%.100s': the configuration has no [trigger NAME] section",
                        name);
        if (!suggestion.best[0])
                return error_set(error, -ENOENT, "There is no trigger named '%.100s'; perfrec status lists them",
                                 name);
        return error_set(error, -ENOENT, "There is no trigger named '%.100s'; did you mean %s?", name,
                         suggestion.best);
}

int method_trigger(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        const char *name = NULL, *why = "";
        bool waits = false;
        struct error reason;

        if (json_read_text(parameters, "name", &name, error) < 0 ||
            json_read_text(parameters, "reason", &why, error) < 0 ||
            json_read_bool(parameters, "wait", &waits, error) < 0)
                return -EINVAL;
        if (!name)
                return error_set(error, -EINVAL, "The trigger's name is missing");
        if (strlen(why) > REASON_MAX_BYTES)
                return error_set(error, -EINVAL, "A reason has at most %u bytes", REASON_MAX_BYTES);
        struct trigger *trigger = triggers_find(&manager->triggers, name);
        if (!trigger)
                return refuse_name(&manager->triggers, name, error);
        _cleanup_free_ struct waiting_call *waiting = malloc(sizeof(*waiting));
        if (!waiting)
                return error_no_memory(error);

        error_set(&reason, 0, "requested by uid %u%s%s", call_peer(call).uid, *why ? ": " : "", TEXT_ESCAPED(why));
        enum verdict verdict = triggers_fire(&manager->triggers, trigger, reason.text, error);
        if (verdict != VERDICT_FIRED && verdict != VERDICT_MERGED)
                return error_prefix(error, -EBUSY, "Trigger %s was refused", trigger->config.base.name);
        if (!waits) {
                reply(call, verdict, NULL);
                return 0;
        }

        *waiting = (struct waiting_call){ .waiter.tell = on_saved, .call = call, .verdict = verdict };
        struct incident *incident = triggers_find_incident(&manager->triggers, trigger);
        LIST_INSERT_HEAD(&incident->waiters, &waiting->waiter, link);
        call_defer(call, waiting_call_free, TAKE_PTR(waiting));
        return 0;
}
