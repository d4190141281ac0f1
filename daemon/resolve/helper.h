/* One running perfrecd-elf. It serves one thread at a time, and nothing that it says is trusted. */
#pragma once

#include "elf/protocol.h"
#include <perfrec/error.h>

struct helper;

/* Beside our own executable, or else where it is installed. */
int helper_find(char ret_path[static PATH_MAX], struct error *error);

/* Returns once the helper is in its sandbox. */
int helper_start(const char *path, struct helper **ret, struct error *error);
/* Kills it and waits, which takes as long as a file system holds it. */
void helper_stop(struct helper *helper);
DEFINE_CLEANUP(struct helper *, helper_stop)

/* From now on it gets only the CPU and disk time that nothing else wants. There is no way back. */
void helper_make_idle(struct helper *helper);

/* The two halves of helper_ask(), for work that takes long. The descriptors stay the caller's. After -ETIMEDOUT the
 * reply may still come. */
int helper_send(struct helper *helper, struct elf_request request, const int *fds, size_t n_fds);
int helper_receive(struct helper *helper, int timeout_ms, struct elf_reply *ret);

/* Takes over the descriptor, which may be -1. After a failure the helper is good only for helper_stop(). */
int helper_ask(struct helper *helper, enum elf_request_kind kind, int fd, struct elf_reply *ret);
