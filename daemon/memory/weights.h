/* How many bytes each sample of a process stands for. Nothing here reads a clock or a file. */
#pragma once

#include "memory/processes.h"

/* What the samples of one stack in one process come to. All zeroes at first, but for the faults. */
struct stack_use {
        uint64_t n_faults;      /* that they stand for */
        uint64_t n_held_faults; /* those whose pages stayed for a while */
        uint64_t n_kept_faults; /* or to the end */
        uint64_t n_writes, n_overwritten, writing_ns;
        double n_bytes;
};

struct growth_sums {
        double resident_bytes;  /* by which the processes grew */
        double sampled_bytes;   /* that the samples stand for */
        double replacing_bytes; /* that are new too, but came in place of older memory */

        /* Parts of the second. */
        double ended_bytes;     /* of processes that have ended */
        double handed_on_bytes; /* that went from the code that first touched them to code that wrote them later */
        double doubtful_bytes;  /* left with code that does not keep most of what it touches */
};

/* The process has its faults counted and its samples listed. Drops those without a stack, reorders the others, and
 * sets their bytes. */
void weigh_process(struct followed_process *process, uint64_t page_bytes, struct growth_sums *sums);
