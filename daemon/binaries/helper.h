/* Has perfrecd-elf work on a file. Any thread may call, and waits for no other. Nothing that it says is trusted. */
#pragma once

#include "binaries/mapped-file.h"
#include "elf/protocol.h"
#include "work/helper-process.h"

/* One is enough as a rule. The second serves while the first is at a slow file. */
#define HELPERS_IDLE_MAX 2U

/* All zeroes, until it is started. */
struct helpers {
        char path[PATH_MAX];
        _Atomic(struct helper *) idle[HELPERS_IDLE_MAX];
        _Atomic(uint64_t) cpu_ns; /* of all, up to their last replies */
        _Atomic(uint64_t) spare_used_ns, next_warning_ns;
};

/* Returns once the first is in its sandbox. */
int helpers_start(struct helpers *helpers, const char *path, struct error *error);
/* Ends those that are idle. */
void helpers_stop(struct helpers *helpers);
/* Ends the second if it has long had nothing to do. */
void helpers_trim(struct helpers *helpers, uint64_t now_ns);

struct helper_call {
        struct elf_request request;
        struct mapped_file *input, *debug; /* either may be NULL */
        int output_fd;                     /* or -1 */
        bool closes_inputs;                /* as soon as the helper has them */
        bool may_take_long;                /* as any call with an output may */
        uint32_t while_pid;                /* unless it is 0, the call ends with -ESRCH when this process does */
};

/* Returns the reply's status, or -EPIPE if the helper did not start, died or hung. The reply may be NULL. */
int helpers_ask(struct helpers *helpers, struct helper_call call, struct elf_reply *ret);
/* The id in a file of ELF notes in sysfs, or else one of size 0. */
struct build_id helpers_identify_notes(struct helpers *helpers, const char *path);
