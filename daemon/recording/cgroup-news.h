/* What runs in a new cgroup is missed until its events are open, so that should not wait for a tick. The tick still
 * finds what cannot be watched, such as a cgroup that comes with its parent. */
#pragma once

#include "recording/roster.h"
#include <systemd/sd-event.h>

/* Gives the descriptor to watch with, which the caller closes. It is -1, and no failure, without inotify. */
int cgroup_news_listen(sd_event *loop, struct roster *roster, int *ret_fd);
/* To be repeated, since parents come and go too. */
void cgroup_news_subscribe(int fd, const struct roster *roster);
