/* Gives up what recording does not need. docs/security.md has the rules. */
#pragma once

#include "config/config.h"
#include "proc/capabilities.h"

/* Call it before any thread starts: credentials belong to a thread, and are inherited. */
int privileges_reduce(const struct config *config, struct error *error);

struct privilege_facts {
        uint64_t held;
        bool kernel_splits_sys_admin; /* it knows CAP_PERFMON and CAP_CHECKPOINT_RESTORE */
        bool events_open_without_sys_admin;
        bool file_modes_suffice;
        bool is_built_with_bpf;
};

uint64_t privileges_to_keep(struct privilege_facts facts);
