/* The thread that reads /proc, kallsyms and the cgroup tree, so that the merge never has to. */
#pragma once

#include "resolve/resolver.h"
#include <perfrec/snapshot.h>

struct scanner;

/* Both are called on the scanner's thread, and never after scanner_stop(). */
struct scanner_client {
        /* Takes the snapshot over. Called right after its end_ns was read. */
        void (*deliver)(void *context, struct snapshot *snapshot);
        /* A scan of everything has ended, and its binaries are settled or overdue. */
        void (*scanned)(void *context);
        void *context;
        bool wants_process_cgroups; /* each process that is read has its cgroup read too */
};

/* Fails, saying why, if /proc belongs to another pid namespace than ours. */
int scanner_start(struct resolver *resolver, struct scanner_client client, struct scanner **ret,
                  struct error *error);
/* The same with proc/ and sys/ taken from under a given root, and no such check. */
int scanner_start_at(const char *root, struct resolver *resolver, struct scanner_client client,
                     struct scanner **ret, struct error *error);
/* Does not wait for a thread that the kernel holds. */
void scanner_stop(struct scanner *scanner);
DEFINE_CLEANUP(struct scanner *, scanner_stop)

/* Any thread may ask, and none is blocked. Whatever answers a request begins to read after the request. */

/* The kernel, the cgroups and every process. At most one such scan starts per second. The first delivers the kernel
 * twice: at once with its text and modules, and at the end with the generated code as well. */
void scanner_request_all(struct scanner *scanner);
/* One process, ahead of the rest of a running scan. */
void scanner_request_process(struct scanner *scanner, uint32_t pid);
/* The cgroup of one process, likewise. A request is dropped when thousands wait. */
void scanner_request_process_cgroup(struct scanner *scanner, uint32_t pid);
/* The kernel alone, at once. */
void scanner_request_kernel(struct scanner *scanner);
/* The kernel, but only if /proc/modules differs from last time. */
void scanner_request_modules(struct scanner *scanner);
void scanner_request_cgroups(struct scanner *scanner);
