/* The kernel's address space. Snapshots tell of its text and modules; records keep up its generated code. */
#pragma once

#include "client.h"
#include "space.h"

struct kernel {
        const struct task_table_client *client;
        struct live_space space;
        struct u64map removed_ns; /* when the generated code at an address went, since the last snapshot */
        uint64_t tracked_from_ns; /* every change to generated code from here on is known */
};

int kernel_map(struct kernel *kernel, const struct mapping *mapping);
int kernel_apply_ksymbol(struct kernel *kernel, const struct record_ksymbol *record, uint64_t time_ns);
int kernel_apply_snapshot(struct kernel *kernel, const struct snapshot *snapshot);
/* Forgets generated code, and expects a snapshot that begins at the given time or later. */
void kernel_lose(struct kernel *kernel, uint64_t until_ns);
/* What a sample sees. No snapshot can tell what generated code there was inside a loss, so there a sample
 * takes one only if the text is not known yet. */
static inline struct space kernel_view(struct kernel *kernel, bool inside_loss, uint64_t time_ns)
{
        struct space space = kernel->space.now;

        if (space.backfill && inside_loss && space.maps)
                space.backfill = NULL;
        if (space.backfill)
                backfill_miss(space.backfill, time_ns);
        return space;
}
void kernel_done(struct kernel *kernel);
