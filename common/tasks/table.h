#pragma once

#include "kernel.h"
#include "processes.h"

struct task_table {
        struct task_table_client client; /* all zeroes if there is none */
        struct processes processes;
        struct kernel kernel;
        struct cgroups cgroups;
        uint64_t trusted_from_ns;
        uint64_t wait_from_ns; /* no wait for a snapshot is counted from earlier */
        uint32_t n_losses;
};
