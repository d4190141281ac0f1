/* Reads where the kernel's code is, from proc/kallsyms and proc/modules under a root. */
#pragma once

#include <perfrec/snapshot.h>

struct kernel_scan {
        int root_fd;
        /* The kernel takes tens of milliseconds to print kallsyms, and the end of its text and the generated code
         * come last. A quick scan stops at _text, takes a generous bound for the end, and has no generated code. */
        bool quick;
        /* If set, called every millisecond or so. False ends the scan with -ECANCELED. */
        bool (*pause)(void *context);
        void *context;
};

/* Adds disjoint mappings in ascending order, with no build-ids. -EPERM if addresses are hidden from us. */
int scan_kernel(const struct kernel_scan *scan, struct snapshot *snapshot);

/* Changes when a module comes, goes, moves or is loaded anew, but not with its use count. */
uint64_t scan_modules_fingerprint(int root_fd);
