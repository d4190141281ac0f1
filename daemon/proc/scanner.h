/* Reads /proc, kallsyms and the cgroup tree on the pool, so that the merge never has to. */
#pragma once

#include "work/pool.h"
#include <perfrec/snapshot.h>

struct scanner;

/* Both are called on the pool's workers, perhaps on several at once. */
struct scanner_client {
        /* Takes the snapshot over. Called right after its end_ns was read. */
        void (*deliver)(void *context, struct snapshot *snapshot);
        /* A scan of everything has ended. */
        void (*scanned)(void *context);
        void *context;
        bool wants_process_cgroups; /* each process that is read has its cgroup read too */
};

/* Gives the build-id of the kernel or a module, and one of size 0 for other code. It may block. */
struct code_identifier {
        struct build_id (*identify)(void *context, const struct binary *binary);
        void *context;
};

/* Fails, saying why, if /proc belongs to another pid namespace than ours. */
int scanner_check_namespace(struct error *error);
/* proc/ and sys/ are taken from under the root. */
int scanner_new(int root_fd, struct pool *pool, struct scanner_client client, struct code_identifier identifier,
                struct scanner **ret, struct error *error);
/* Jobs that have yet to start do nothing. */
void scanner_stop(struct scanner *scanner);
/* Once the pool has stopped. */
void scanner_free(struct scanner *scanner);
DEFINE_CLEANUP(struct scanner *, scanner_free)

/* Any thread may ask, and none is blocked. Whatever answers a request begins to read after the request. */

/* The kernel, the cgroups and every process. At most one such scan starts per second. The first delivers the kernel
 * twice: at once with its text and modules, and at the end with the generated code as well. */
void scanner_request_all(struct scanner *scanner);
/* One process, without waiting for a running scan. */
void scanner_request_process(struct scanner *scanner, uint32_t pid);
/* The cgroup of one process, likewise. A request is dropped when thousands wait. */
void scanner_request_process_cgroup(struct scanner *scanner, uint32_t pid);
/* The kernel alone, at once. */
void scanner_request_kernel(struct scanner *scanner);
/* The kernel, but only if /proc/modules differs from last time. */
void scanner_request_modules(struct scanner *scanner);
void scanner_request_cgroups(struct scanner *scanner);
