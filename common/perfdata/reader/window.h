/* The memory that records are read into. They stay where they land, so those that wait are not copied. */
#pragma once

#include <perfrec/macro.h>

#define BLOCK_BYTES (256U << 10)

struct block {
        struct block *next_spare;
        uint64_t n_users;
        uint8_t bytes[BLOCK_BYTES];
};

/* All zeroes is an empty pool. */
struct block_pool {
        struct block *spares;
        size_t n_used;
};

/* The bytes of the block stay intact until a window next makes room. */
void block_release(struct block_pool *pool, struct block *block);
void block_pool_done(struct block_pool *pool);

/* The bytes from start to end are yet to be taken. All zeroes is an empty window. */
struct window {
        struct block *block;
        size_t start, end;
};

static inline size_t window_size(const struct window *window)
{
        return window->end - window->start;
}

static inline uint8_t *window_data(const struct window *window)
{
        return window->block->bytes + window->start;
}

/* Makes room for the largest record after the end of a window that holds less than one. */
int window_make_room(struct window *window, struct block_pool *pool);
void window_done(struct window *window, struct block_pool *pool);
