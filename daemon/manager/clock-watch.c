#include "manager/clock-watch.h"
#include <perfrec/quantity.h>
#include <sys/timerfd.h>

/* NTP slews both clocks alike, so anything above the error of reading them is a step. */
#define STEP_MIN_NS (10 * NS_PER_MS)
/* Bounds the files that a program can cause by setting the clock over and over. */
#define STEP_SPACING_NS (250 * NS_PER_MS)

void clock_watch_check(struct clock_watch *watch)
{
        struct clock_pair now = clock_pair_now();
        uint64_t expected_ns = clock_pair_to_wall(watch->clock, now.sample_ns);
        uint64_t step_ns = MAX(now.wall_ns, expected_ns) - MIN(now.wall_ns, expected_ns);

        if (step_ns < STEP_MIN_NS || !rate_limit_allows(&watch->limit, now.sample_ns, STEP_SPACING_NS) ||
            stream_post(watch->host->stream, (struct command){ .kind = COMMAND_CLOCK, .clock = now }) < 0)
                return;
        watch->clock = now;
        host_doubt_cpus(watch->host);
        log_event(LOG_INFO, "clock-stepped", "The wall clock has jumped %s by %s; beginning new files.",
                  now.wall_ns > expected_ns ? "forward" : "back", FORMAT_DURATION(step_ns));
}

/* The timer never expires. The kernel cancels it when the clock is set, and at a resume. */
static int arm(int fd)
{
        const struct itimerspec never = { .it_value = timespec_from_ns(INT64_MAX) };

        return timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL) < 0 ? -errno : 0;
}

static int on_cancelled(_unused_ sd_event_source *source, int fd, _unused_ uint32_t events, void *context)
{
        /* This says ECANCELED, and sets the timer all the same. */
        (void)arm(fd);
        clock_watch_check(context);
        return 0;
}

int clock_watch_start(struct clock_watch *watch, sd_event *loop, struct host *host)
{
        *watch = (struct clock_watch){ .host = host, .clock = clock_pair_now() };

        _cleanup_close_ int fd = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);
        int r = fd < 0 ? -errno : arm(fd);
        if (r >= 0 || r == -ECANCELED)
                r = sd_event_add_io(loop, &watch->source, fd, EPOLLIN, on_cancelled, watch);
        if (r < 0)
                return r;
        TAKE_FD(fd);
        return sd_event_source_set_io_fd_own(watch->source, true);
}

void clock_watch_done(struct clock_watch *watch)
{
        sd_event_source_unref(TAKE_PTR(watch->source));
}
