/* The reader's side of a perf_event ring: the one place that touches its head and tail. */
#pragma once

#include <linux/perf_event.h>
#include <perfrec/macro.h>

struct ring_buffer {
        struct perf_event_mmap_page *control;
        const uint8_t *data;
        size_t size_bytes; /* a power of two */
        uint64_t tail;
};

/* -EPERM means that no more memory may be locked. */
int ring_buffer_map(int event_fd, size_t size_bytes, struct ring_buffer *ret);
void ring_buffer_unmap(struct ring_buffer *ring);

/* Where the records that are complete by now end. */
uint64_t ring_buffer_head(const struct ring_buffer *ring);
/* How many bytes of whole records, up to the head, fit the limit. The first record always counts. */
size_t ring_buffer_span(const struct ring_buffer *ring, uint64_t head, size_t limit_bytes);
/* Copies bytes from so far behind the tail. */
void ring_buffer_copy(const struct ring_buffer *ring, size_t offset, void *target, size_t n_bytes);
void ring_buffer_release(struct ring_buffer *ring, size_t n_bytes);
