/* The reader's side of a perf_event ring: the one place that touches its head and tail. */
#pragma once

#include <linux/perf_event.h>
#include <perfrec/macro.h>

struct ring {
        struct perf_event_mmap_page *control;
        const uint8_t *data;
        size_t size_bytes; /* a power of two */
        uint64_t tail;
};

/* -EPERM means that no more memory may be locked. */
int ring_map(int event_fd, size_t size_bytes, struct ring *ret);
void ring_unmap(struct ring *ring);

/* Where the records that are complete by now end. */
uint64_t ring_head(const struct ring *ring);
/* How many bytes of whole records, up to the head, fit the limit. The first record always counts. */
size_t ring_span(const struct ring *ring, uint64_t head, size_t limit_bytes);
/* Copies bytes from so far behind the tail. */
void ring_copy(const struct ring *ring, size_t offset, void *target, size_t n_bytes);
void ring_release(struct ring *ring, size_t n_bytes);
