/* The files in which a process names its generated code, found as that process sees them. */
#pragma once

#include "binaries/mapped-file.h"

struct jit_origin {
        int process_fd; /* its folder in /proc */
        int image_fd;   /* reads as empty after an exec or the exit */
        /* Either may be -1. Unless the process is in a chroot they are held, since a JVM writes its map just before
         * its namespace goes. */
        int root_fd, tmp_fd;
        bool is_in_chroot;
        uint32_t inner_pid;
        uid_t owner;
        uint64_t start_ns; /* of the process, rounded down to a clock tick */
        char program[256];
};

#define JIT_ORIGIN_NONE ((struct jit_origin){ .process_fd = -1, .image_fd = -1, .root_fd = -1, .tmp_fd = -1 })

/* -ESRCH unless the process that has the pid now also had it at the given time. */
int jit_origin_open(uint32_t pid, uint64_t time_ns, struct jit_origin *ret);
void jit_origin_done(struct jit_origin *origin);
bool jit_origin_is_running(const struct jit_origin *origin);

/* Opens the root and its /tmp, unless they are held. */
void jit_origin_enter(struct jit_origin *origin);
/* These return a descriptor, and only of a regular file that is the process's own. They follow no link. */
int jit_origin_open_map(const struct jit_origin *origin);
int jit_origin_open_dump(const struct jit_origin *origin, const char *path);
