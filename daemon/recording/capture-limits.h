/* Whether a client may have the capture that it asks for. Each refusal names the setting behind it. */
#pragma once

#include "config/config.h"

/* All zeroes at first. */
struct capture_quota {
        uint64_t n_held, n_started;
        uint64_t repaid_ns; /* when the captures started so far have stopped counting against the rate */
};

/* -EBUSY if there are too many now, or have been lately. */
int capture_quota_check(const struct capture_quota *quota, const struct capture_limits *limits, uint64_t now_ns,
                        struct error *error);
/* Returns the capture's number, from 1. */
uint64_t capture_quota_take(struct capture_quota *quota, const struct capture_limits *limits, uint64_t now_ns);

/* -EINVAL above a limit, and -EPERM for what this user may not have. */
int capture_limits_check(const struct capture_limits *limits, const struct recording_config *config,
                         const struct event_list *events, uint64_t duration_ns, uid_t uid, struct error *error);
