#include "rings/ring-buffer.h"
#include <sys/mman.h>

int ring_buffer_map(int event_fd, size_t size_bytes, struct ring_buffer *ret)
{
        size_t page_bytes = (size_t)getpagesize();
        uint8_t *pages = mmap(NULL, page_bytes + size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, event_fd, 0);
        if (pages == MAP_FAILED)
                return -errno;

        *ret = (struct ring_buffer){ .control = (void *)pages,
                                     .data = pages + page_bytes,
                                     .size_bytes = size_bytes };
        return 0;
}

void ring_buffer_unmap(struct ring_buffer *ring)
{
        if (ring->control)
                munmap(TAKE_PTR(ring->control), (size_t)getpagesize() + ring->size_bytes);
}

uint64_t ring_buffer_head(const struct ring_buffer *ring)
{
        /* Pairs with the kernel's write barrier between a record's bytes and the head. */
        return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

size_t ring_buffer_span(const struct ring_buffer *ring, uint64_t head, size_t limit_bytes)
{
        size_t available_bytes = (size_t)(head - ring->tail), span_bytes = 0;

        if (available_bytes <= limit_bytes)
                return available_bytes;

        for (;;) {
                /* Records are 8-aligned, so a header never wraps. */
                const struct perf_event_header *record =
                        (const void *)(ring->data + ((ring->tail + span_bytes) & (ring->size_bytes - 1)));
                if (span_bytes + record->size > limit_bytes)
                        return span_bytes > 0 ? span_bytes : record->size;
                span_bytes += record->size;
        }
}

void ring_buffer_copy(const struct ring_buffer *ring, size_t offset, void *target, size_t n_bytes)
{
        size_t start = (ring->tail + offset) & (ring->size_bytes - 1);
        size_t first_bytes = MIN(n_bytes, ring->size_bytes - start);

        memcpy(target, ring->data + start, first_bytes);
        memcpy((uint8_t *)target + first_bytes, ring->data, n_bytes - first_bytes);
}

void ring_buffer_release(struct ring_buffer *ring, size_t n_bytes)
{
        ring->tail += n_bytes;
        /* The kernel may overwrite these bytes once it sees the tail, so our reads must come first. Our next load
         * of the head must come after, or an overflow in between would go unseen. */
        __atomic_exchange_n(&ring->control->data_tail, ring->tail, __ATOMIC_SEQ_CST);
}
