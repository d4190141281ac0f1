#include "recording/capture.h"
#include "store/capture-folder.h"
#include <inttypes.h>
#include <perfrec/file.h>

#define READ_POLL_NS (20 * NS_PER_MS)

static void capture_free(struct capture *capture)
{
        struct captures *captures = capture->captures;

        ARRAY_FOREACH(slot, &captures->all)
                if (*slot == capture)
                        *slot = captures->all.items[--captures->all.count];
        /* A client may still be reading what a stopping daemon has just finished. The next start removes that. */
        if (capture->path && (!captures->closed || capture->recording))
                capture_folder_discard(captures->recordings->host->pool, capture->path);
        sd_event_source_disable_unref(capture->timer);
        free(capture->path);
        free(capture);
}

DEFINE_CLEANUP(struct capture *, capture_free)

static void set_timer(struct capture *capture, uint64_t time_ns)
{
        sd_event_source_set_time(capture->timer, clock_to_local_ns(time_ns) / NS_PER_US + 1);
        sd_event_source_set_enabled(capture->timer, SD_EVENT_ONESHOT);
}

static void end(struct capture *capture, enum capture_ending ending)
{
        if (!capture->recording || capture->recording->ending)
                return;
        if (capture->end_ns == TIME_NEVER) {
                capture->ending = ending;
                capture->end_ns = clock_now_ns();
        }
        if (capture->recording->memory) {
                memory_tracker_end(capture->recording->memory, capture->end_ns);
                if (clock_now_ns() < capture->end_ns + MEMORY_SETTLE_NS) {
                        set_timer(capture, capture->end_ns + MEMORY_SETTLE_NS);
                        return;
                }
        }
        /* After a failure, the next tick tries again. */
        (void)recording_end(capture->recording);
}

/* A thread that has slept all along must be read while its switches are still seen. That takes a moment, or seconds
 * for many thousands. */
static void end_when_read(struct capture *capture)
{
        const struct setup *setup = capture->recording ? capture->recording->setup : NULL;
        uint64_t now_ns = clock_now_ns();

        if (!setup || !setup->sleepers || !setup->sleepers->is_reading ||
            now_ns >= capture->start.sample_ns + SLEEPERS_PATIENCE_NS + TICK_NS) {
                end(capture, capture->ending);
                return;
        }
        set_timer(capture, now_ns + READ_POLL_NS);
}

static int on_time_over(_unused_ sd_event_source *source, _unused_ uint64_t time_us, void *context)
{
        end_when_read(context);
        return 0;
}

static int start_recording(struct capture *capture, struct error *error)
{
        struct captures *captures = capture->captures;
        struct recording_config config = *capture->request.config;

        config.rotate_ns = TIME_NEVER;
        config.rotate_bytes = UINT64_MAX;
        config.keep = RETENTION_UNLIMITED;
        capture->request.config = NULL;

        /* Named by the time, so that no client of an earlier daemon can mistake it for its own. */
        const char *folder = PATH_FORMAT(CAPTURES_FOLDER "/" CAPTURE_FOLDER_PREFIX "%" PRIu64, clock_now_ns());
        capture->path = strdup(PATH_FORMAT("%s/%s", captures->store_path, folder));
        if (!capture->path)
                return error_no_memory(error);
        return recordings_start_capture(captures->recordings, &config, folder, &capture->recording, error);
}

int capture_start(struct captures *captures, const struct capture_request *request, struct capture **ret,
                  struct error *error)
{
        if (captures->closed)
                return error_set(error, -ESHUTDOWN, "The daemon is stopping");

        _cleanup_(capture_freep) struct capture *capture = malloc(sizeof(*capture));
        if (!capture)
                return error_no_memory(error);
        *capture = (struct capture){ .captures = captures, .request = *request, .end_ns = TIME_NEVER };
        if (array_append(&captures->all, capture) < 0 ||
            sd_event_add_time(captures->loop, &capture->timer, CLOCK_MONOTONIC, UINT64_MAX, 1, on_time_over,
                              capture) < 0)
                return error_no_memory(error);

        int r = start_recording(capture, error);
        if (r < 0)
                return r;

        uint64_t start_ns = capture->recording->plan_ns;
        capture->start = (struct clock_pair){ clock_pair_to_wall(clock_pair_now(), start_ns), start_ns };
        set_timer(capture, saturating_add(start_ns, request->duration_ns));
        *ret = TAKE_PTR(capture);
        return 0;
}

void capture_stop(struct capture *capture)
{
        if (capture->end_ns == TIME_NEVER)
                capture->ending = CAPTURE_STOPPED;
        end_when_read(capture);
}

void capture_release(struct capture *capture)
{
        if (!capture)
                return;
        capture->released = true;
        if (capture->recording)
                end(capture, CAPTURE_STOPPED);
        else
                capture_free(capture);
}

int captures_init(struct captures *captures, struct recordings *recordings, sd_event *loop, const char *store_path,
                  struct error *error)
{
        *captures = (struct captures){ .recordings = recordings,
                                       .loop = loop,
                                       .store_path = realpath(store_path, NULL) };
        if (!captures->store_path)
                return error_set(error, -errno, "Cannot resolve %s: %m", store_path);
        capture_folders_clear(PATH_FORMAT("%s/" CAPTURES_FOLDER, captures->store_path));
        return 0;
}

static void watch(struct capture *capture)
{
        const struct recording *recording = capture->recording;
        struct store_usage usage = store_usage(recording->host->store, recording->folder);
        uint64_t max_bytes = MIN(capture->request.max_bytes ?: UINT64_MAX, usage.max_capture_bytes);

        capture->totals = recording_totals(recording);
        capture->n_bytes = usage.n_bytes;
        capture->write_error = capture->write_error ?: output_error(recording->output);
        if (capture->end_ns != TIME_NEVER || capture->n_bytes >= max_bytes ||
            (recording->memory && memory_tracker_is_full(recording->memory)))
                end(capture, CAPTURE_FULL);
        /* Rewriting the files of a long capture of memory could take longer than a client waits for a reply. */
        if ((capture->end_ns == TIME_NEVER || recording->memory) && capture->request.progress && !capture->released)
                capture->request.progress(capture->request.context, capture);
}

void captures_watch(struct captures *captures)
{
        ARRAY_FOREACH(capture, &captures->all)
                if ((*capture)->recording)
                        watch(*capture);
}

void captures_finish(struct captures *captures, struct recording *recording)
{
        struct capture *capture = NULL;

        ARRAY_FOREACH(candidate, &captures->all)
                if ((*candidate)->recording == recording)
                        capture = *candidate;
        if (!capture)
                return;

        int r = recording_close(recording, &capture->totals);
        capture->write_error = capture->write_error ?: r;
        if (capture->released) {
                capture_free(capture);
                return;
        }
        capture->recording = NULL;
        capture->request.finished(capture->request.context, capture);
}

void captures_close(struct captures *captures)
{
        captures->closed = true;
        ARRAY_FOREACH(capture, &captures->all)
                end(*capture, CAPTURE_DAEMON_STOPPED);
}

void captures_done(struct captures *captures)
{
        while (captures->all.count > 0)
                capture_free(captures->all.items[0]);
        array_done(&captures->all);
        free(TAKE_PTR(captures->store_path));
}
