/* The pages that one process has touched during a capture, and the samples among them. */
#pragma once

#include "memory/fault-log.h"
#include <perfrec/u64map.h>

/* A folio is 2 to this power of pages, at most. */
#define FOLIO_ORDERS 10U

struct page_sample {
        uint64_t address, time_ns, tag;

        /* For the weighing. */
        struct stack_use *stack; /* NULL if the file lacks the sample */
        double n_bytes;
        uint32_t order;      /* of the folio that its fault seems to have mapped */
        bool is_unconfirmed; /* the process ended before the page was seen */
        bool is_overwritten; /* of a write */
};

struct page_samples {
        struct page_sample *items;
        size_t count, capacity;
};

/* All zeroes is empty. */
struct pages {
        struct u64map blocks;     /* of neighbouring pages */
        struct u64map samples;    /* by page, that of its last fault if it has one */
        struct page_samples left; /* those whose pages went after they had stayed for a while */
        struct page_samples writes;
        uint64_t read_ns;
};

void pages_done(struct pages *pages);
size_t pages_held_bytes(const struct pages *pages);

/* Without memory, an access is missed. */
void pages_add(struct pages *pages, const struct access *access);
/* For a fault after the capture's end: what was at its address has been given back. */
void pages_forget(struct pages *pages, const struct access *fault);
/* Forgets what is neither resident nor swapped. -ESRCH if the process has exited or called exec. */
int pages_read(struct pages *pages, int pagemap_fd, uint64_t now_ns);

/* Counts the faults whose pages are there by their folio's order, and appends their samples. */
int pages_list(const struct pages *pages, bool with_unconfirmed, uint64_t n_faults[static FOLIO_ORDERS],
               struct page_samples *samples);
