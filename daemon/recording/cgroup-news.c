#include "recording/cgroup-news.h"
#include "events/cgroup.h"
#include <sys/inotify.h>

static int on_news(_unused_ sd_event_source *source, int fd, _unused_ uint32_t events, void *context)
{
        struct roster *roster = context;
        char news[4096];

        if (read(fd, news, sizeof(news)) > 0)
                ARRAY_FOREACH(recording, &roster->recordings)
                        recording_follow(*recording, clock_now_ns());
        return 0;
}

int cgroup_news_listen(sd_event *loop, struct roster *roster, int *ret_fd)
{
        _cleanup_close_ int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);

        int r = fd < 0 ? 0 : sd_event_add_io(loop, NULL, fd, EPOLLIN, on_news, roster);
        if (r >= 0)
                *ret_fd = TAKE_FD(fd);
        return r;
}

void cgroup_news_subscribe(int fd, const struct roster *roster)
{
        ARRAY_FOREACH(recording, &roster->recordings)
                if (recording_is_running(*recording) && (*recording)->setup->cgroup_path)
                        (void)cgroup_watch_parent(fd, (*recording)->setup->cgroup_path);
}
