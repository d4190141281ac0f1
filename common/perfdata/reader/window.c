#include "window.h"

static struct block *block_acquire(struct block_pool *pool)
{
        struct block *block = pool->spares;

        if (block)
                pool->spares = block->next_spare;
        else
                block = malloc(sizeof(*block));
        if (!block)
                return NULL;
        block->n_users = 1;
        pool->n_used++;
        return block;
}

void block_release(struct block_pool *pool, struct block *block)
{
        if (--block->n_users > 0)
                return;
        block->next_spare = pool->spares;
        pool->spares = block;
        pool->n_used--;
}

void block_pool_done(struct block_pool *pool)
{
        while (pool->spares) {
                struct block *block = pool->spares;
                pool->spares = block->next_spare;
                free(block);
        }
}

int window_make_room(struct window *window, struct block_pool *pool)
{
        struct block *old = window->block;
        size_t n_bytes = window_size(window);

        if (old && BLOCK_BYTES - window->end > UINT16_MAX)
                return 0;

        struct block *block = block_acquire(pool);
        if (!block)
                return -ENOMEM;
        if (old) {
                memcpy(block->bytes, window_data(window), n_bytes);
                block_release(pool, old);
        }
        *window = (struct window){ block, 0, n_bytes };
        return 0;
}

void window_done(struct window *window, struct block_pool *pool)
{
        if (window->block)
                block_release(pool, window->block);
        *window = (struct window){ 0 };
}
