/* A program of ours that runs without privileges, and answers each message on its standard input with one. */
#pragma once

#include <limits.h>
#include <perfrec/error.h>
#include <perfrec/fd-message.h>

#define ERRNO_MAX 4095

/* How each of its messages starts. It sends the first when its sandbox is up. */
struct helper_greeting {
        uint32_t version;
        int32_t status;
};

struct helper {
        pid_t pid;
        int socket_fd;
        uint32_t version;
        uint64_t counted_cpu_ns;
};

/* Beside our own executable, or else where it is installed. */
int helper_find(const char *name, char ret_path[static PATH_MAX], struct error *error);
/* Returns once it is in its sandbox. The input is -1, or an O_PATH descriptor that it is to get opened. */
int helper_start(const char *path, uint32_t version, int input_fd, struct helper **ret, struct error *error);
/* Kills it and waits, which takes as long as a file system holds it. */
void helper_stop(struct helper *helper);
DEFINE_CLEANUP(struct helper *, helper_stop)

/* -ESRCH if the pidfd, which may be -1, ends first. -EPROTO unless it has this size, our version and an errno. */
int helper_receive(struct helper *helper, int timeout_ms, int process_fd, void *ret, size_t n_bytes);
/* What it has used since the last call. */
uint64_t helper_take_cpu_ns(struct helper *helper);
