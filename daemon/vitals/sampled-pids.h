/* Some of the processes that were sampled lately. One thread notes them, and another takes them out. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define SAMPLED_PIDS_SLOTS 1024U

struct sampled_pids {
        _Atomic(uint32_t) slots[SAMPLED_PIDS_SLOTS];
};

static inline void sampled_pids_note(struct sampled_pids *pids, uint32_t pid)
{
        atomic_store_explicit(&pids->slots[pid % SAMPLED_PIDS_SLOTS], pid, memory_order_relaxed);
}
