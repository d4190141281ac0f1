#include "manager/service.h"
#include <inttypes.h>
#include <perfrec/text.h>
#include <systemd/sd-daemon.h>

#define STATUS_INTERVAL_NS (5 * NS_PER_S)

void service_init(struct service *service)
{
        uint64_t watchdog_us = 0;

        *service = (struct service){ 0 };
        if (sd_watchdog_enabled(false, &watchdog_us) > 0)
                service->watchdog_ns = watchdog_us * NS_PER_US;
}

static void describe_recording(FILE *text, const struct recording *recording)
{
        const struct event_list *events = &recording->setup->events;
        struct recorder_totals totals = recording_totals(recording);
        uint64_t n_lost = account_row_lost(&totals.accounts);
        int write_error = output_error(recording->output);

        fprintf(text, "%s (%s", recording->name, events->items[0].name);
        if (events->items[0].attr.freq)
                fprintf(text, " at %" PRIu64 " Hz", (uint64_t)events->items[0].attr.sample_freq);
        if (events->count > 1)
                fprintf(text, " and %zu more", events->count - 1);
        if (recording->paused)
                fputs("; paused", text);
        if (write_error < 0)
                fprintf(text, "; cannot write: %s", strerrordesc_np(-write_error));
        if (n_lost > 0)
                fprintf(text, "; %" PRIu64 " samples lost", n_lost);
        fputc(')', text);
}

/* It has no count of samples, so that a healthy daemon has nothing new to say. Returns whether it has changed. */
static bool update_status(struct service *service, const struct recordings *recordings)
{
        char status[sizeof(service->status)] = "", escaped[sizeof(status)];
        const char *separator = "Recording ";
        FILE *text = fmemopen(status, sizeof(status) - 1, "w");

        if (!text)
                return false;
        ARRAY_FOREACH(recording, &recordings->all)
                if (recording_is_running(*recording) && !(*recording)->is_capture) {
                        fputs(separator, text);
                        describe_recording(text, *recording);
                        separator = ", ";
                }
        fclose(text);

        text_escape(status[0] ? status : "Recording nothing", escaped, sizeof(escaped));
        bool changed = !streq(escaped, service->status);
        text_copy(service->status, sizeof(service->status), escaped);
        return changed;
}

void service_say_ready(struct service *service, const struct recordings *recordings)
{
        update_status(service, recordings);
        sd_notifyf(false, "READY=1\nSTATUS=%s", service->status);
}

void service_say_reloading(void)
{
        sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now_ns() / NS_PER_US);
}

void service_watch(struct service *service, const struct recordings *recordings, uint64_t now_ns)
{
        /* The merge moves on with each tick of every drain, with or without samples, and never waits for a disk. */
        uint64_t stream_ns = stream_time_ns(recordings->host->stream);

        if (service->watchdog_ns > 0 && stream_ns > service->fed_stream_ns &&
            rate_limit_allows(&service->feed_limit, now_ns, service->watchdog_ns / 4)) {
                service->fed_stream_ns = stream_ns;
                sd_notify(false, "WATCHDOG=1");
        }
        if (rate_limit_allows(&service->status_limit, now_ns, STATUS_INTERVAL_NS) &&
            update_status(service, recordings))
                sd_notifyf(false, "STATUS=%s", service->status);
}
