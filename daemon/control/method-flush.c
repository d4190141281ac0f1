/* The methods whose reply waits for the files. */
#include "control/choice.h"
#include "control/methods.h"
#include "manager.h"
#include <perfrec/quantity.h>

#define FLUSH_PATIENCE_NS (5 * NS_PER_S)
#define POLL_MIN_US 2000U

struct flush {
        const struct manager *manager;
        struct call *call;
        struct strings names; /* empty for all */
        uint64_t asked_ns;
        struct archivist_wait symbols_wait;
        sd_event_source *timer;
};

static void flush_free(void *context)
{
        struct flush *flush = context;

        sd_event_source_disable_unref(flush->timer);
        strings_done(&flush->names);
        free(flush);
}

DEFINE_CLEANUP(struct flush *, flush_free)

/* 1 once all is written, 0 while there is hope. */
static int flush_check(const struct flush *flush, uint64_t waited_ns, struct error *error)
{
        int result = 1;

        if (flush->manager->stopping)
                return error_set(error, -EBUSY, "The daemon is stopping");
        ARRAY_FOREACH(recording, &flush->manager->roster.recordings) {
                if (!choice_includes(&flush->names, *recording))
                        continue;
                if (!recording_flush(*recording, flush->asked_ns)) {
                        if (waited_ns >= FLUSH_PATIENCE_NS)
                                return error_set(error, -ETIMEDOUT,
                                                 "%s: The latest samples have not reached the disk within %s",
                                                 (*recording)->name, FORMAT_DURATION(FLUSH_PATIENCE_NS));
                        result = 0;
                } else if (result > 0 && output_error((*recording)->output) < 0) {
                        error_set(error, output_error((*recording)->output), "%s: Cannot write: %m",
                                  (*recording)->name);
                        result = -EIO;
                }
        }
        return result;
}

static int on_poll(sd_event_source *timer, _unused_ uint64_t time_us, void *context)
{
        struct flush *flush = context;
        uint64_t waited_ns = clock_now_ns() - flush->asked_ns;
        struct error error;

        int r = flush_check(flush, waited_ns, &error);
        if (r == 0 ||
            (r > 0 && !archivist_has_caught_up(flush->manager->machine.archivist, &flush->symbols_wait))) {
                sd_event_source_set_time_relative(timer, POLL_MIN_US + waited_ns / NS_PER_US / 8);
                return sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
        }
        if (r < 0)
                call_fail(flush->call, r, &error);
        else
                call_reply(flush->call, NULL);
        flush_free(flush);
        return 0;
}

/* The action may be NULL. */
static int act_and_flush(struct manager *manager, struct call *call, json_object *parameters, recording_action *act,
                         struct error *error)
{
        _cleanup_(flush_freep) struct flush *flush = malloc(sizeof(*flush));
        if (!flush)
                return error_no_memory(error);
        *flush = (struct flush){ .manager = manager, .call = call };

        int r = choice_read(&manager->roster, parameters, &flush->names, error);
        if (r >= 0 && act)
                r = choice_apply(&manager->roster, &flush->names, act, error);
        if (r < 0)
                return r;

        flush->asked_ns = clock_now_ns();
        r = sd_event_add_time(manager->loop, &flush->timer, CLOCK_MONOTONIC,
                              clock_to_local_ns(flush->asked_ns) / NS_PER_US, 1, on_poll, flush);
        if (r < 0)
                return error_set(error, r, "Cannot set a timer: %m");
        call_defer(call, flush_free, TAKE_PTR(flush));
        return 0;
}

int method_flush(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        return act_and_flush(manager, call, parameters, NULL, error);
}

static int rotate(struct recording *recording, struct error *error)
{
        if (recording->pulse.stalled)
                return error_set(error, -EBUSY, "No file can begin while the disk stalls");
        /* Forced, since the reply says that it has happened. */
        const struct command cut = { .kind = COMMAND_CUT, .recording = recording->number, .forced = true };
        return stream_post(recording->machine->stream, cut) < 0 ? error_no_memory(error) : 0;
}

int method_rotate(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        return act_and_flush(manager, call, parameters, rotate, error);
}
