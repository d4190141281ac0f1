/* The methods that act on recordings. */
#include "manager/manager.h"
#include "manager/methods.h"
#include <perfrec/quantity.h>
#include <sys/eventfd.h>

#define FLUSH_PATIENCE_NS (5 * NS_PER_S)

/* A call whose reply waits for the files, or a pause that waits for the last vital signs. */
struct flush {
        LIST_ENTRY(flush) link;
        struct recordings *to_pause; /* NULL unless it is a pause */
        struct call *call;
        struct strings names; /* empty for all */
        uint64_t asked_ns;
        uint64_t symbols_wait_ns;
};

typedef int recording_action(struct recording *recording, struct error *error);

/* The parameter "recordings" is a list of names, which stands for all when it is empty. Captures are never meant.
 */
static int choice_read(const struct recordings *recordings, json_object *parameters, struct strings *names,
                       struct error *error)
{
        int r = json_read_texts(parameters, "recordings", names, error);
        if (r < 0)
                return r;
        if (names->count > RECORDINGS_MAX)
                return error_set(error, -EINVAL, "At most %u recordings can be named", RECORDINGS_MAX);
        ARRAY_FOREACH(name, names)
                if (!recordings_find(recordings, *name))
                        return error_set(error, -ENOENT, "There is no recording named '%s'", *name);
        return 0;
}

static bool choice_includes(const struct strings *names, const struct recording *recording)
{
        return recording_is_running(recording) && !recording->is_capture &&
               (names->count == 0 || strings_contain(names, recording->name));
}

/* Tries each, and returns the last failure. */
static int choice_apply(const struct recordings *recordings, const struct strings *names, recording_action *act,
                        struct error *error)
{
        int result = 0;

        ARRAY_FOREACH(recording, &recordings->all) {
                int r = choice_includes(names, *recording) ? act(*recording, error) : 0;
                if (r < 0)
                        result = error_prefix(error, r, "%s", (*recording)->name);
        }
        return result;
}

static int pause_one(struct recording *recording, struct error *error)
{
        return recording_set_paused(recording, true, error);
}

static int resume_one(struct recording *recording, struct error *error)
{
        return recording_set_paused(recording, false, error);
}

int method_resume(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        int r = choice_read(&manager->recordings, parameters, &names, error);
        if (r >= 0)
                r = choice_apply(&manager->recordings, &names, resume_one, error);
        if (r >= 0)
                call_reply(call, NULL);
        return r;
}

int method_reload(struct manager *manager, struct call *call, _unused_ json_object *parameters, struct error *error)
{
        int r = manager_reload(manager, error);
        if (r >= 0)
                call_reply(call, NULL);
        return r;
}

static void flush_free(void *context)
{
        struct flush *flush = context;

        LIST_REMOVE(flush, link);
        strings_done(&flush->names);
        free(flush);
}

DEFINE_CLEANUP(struct flush *, flush_free)

/* A client need not stay for its pause. */
static void flush_abandon(void *context)
{
        struct flush *flush = context;
        struct error ignored;

        if (flush->to_pause)
                (void)choice_apply(flush->to_pause, &flush->names, pause_one, &ignored);
        flush_free(flush);
}

static int pause_when_read(const struct flush *flush, struct error *error)
{
        ARRAY_FOREACH(recording, &flush->to_pause->all)
                if (choice_includes(&flush->names, *recording) &&
                    !recording_catch_up_vitals(*recording, flush->asked_ns))
                        return 0;
        return choice_apply(flush->to_pause, &flush->names, pause_one, error) ?: 1;
}

/* 1 once all is written, 0 while there is hope. */
static int flush_check(const struct manager *manager, struct flush *flush, struct error *error)
{
        int result = 1;

        if (manager->stopping)
                return error_set(error, -EBUSY, "The daemon is stopping");
        ARRAY_FOREACH(recording, &manager->recordings.all) {
                if (!choice_includes(&flush->names, *recording))
                        continue;
                if (!recording_flush(*recording, flush->asked_ns)) {
                        if (clock_now_ns() >= flush->asked_ns + FLUSH_PATIENCE_NS)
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
        return result > 0 ? binaries_have_caught_up(manager->host.binaries, &flush->symbols_wait_ns) : result;
}

void flushes_advance(struct manager *manager)
{
        for (struct flush *flush = LIST_FIRST(&manager->flushes), *next; flush; flush = next) {
                struct error error;

                next = LIST_NEXT(flush, link);
                int r = flush->to_pause ? pause_when_read(flush, &error) : flush_check(manager, flush, &error);
                if (r == 0)
                        continue;
                if (r < 0)
                        call_fail(flush->call, r, &error);
                else
                        call_reply(flush->call, NULL);
                flush_free(flush);
        }
}

/* The action may be NULL. A pause comes in place of the flush. */
static int act_and_flush(struct manager *manager, struct call *call, json_object *parameters, recording_action *act,
                         struct error *error)
{
        _cleanup_(flush_freep) struct flush *flush = malloc(sizeof(*flush));
        if (!flush)
                return error_no_memory(error);
        *flush = (struct flush){ .call = call, .to_pause = act == pause_one ? &manager->recordings : NULL };
        LIST_INSERT_HEAD(&manager->flushes, flush, link);

        int r = choice_read(&manager->recordings, parameters, &flush->names, error);
        if (r >= 0 && act && !flush->to_pause)
                r = choice_apply(&manager->recordings, &flush->names, act, error);
        if (r < 0)
                return r;

        flush->asked_ns = clock_now_ns();
        eventfd_write(manager->notify_fd, 1);
        call_defer(call, flush_abandon, TAKE_PTR(flush));
        return 0;
}

int method_flush(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        return act_and_flush(manager, call, parameters, NULL, error);
}

int method_pause(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        return act_and_flush(manager, call, parameters, pause_one, error);
}

static int rotate(struct recording *recording, struct error *error)
{
        if (recording->writing.stalled)
                return error_set(error, -EBUSY, "No file can begin while the disk stalls");
        /* Forced, since the reply says that it has happened. */
        const struct command cut = { .kind = COMMAND_CUT, .recording = recording->number, .forced = true };
        return stream_post(recording->host->stream, cut) < 0 ? error_no_memory(error) : 0;
}

int method_rotate(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        return act_and_flush(manager, call, parameters, rotate, error);
}
