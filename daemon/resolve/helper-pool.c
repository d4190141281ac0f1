#include "helper-pool.h"

#include "foreign-files.h"
#include <perfrec/text.h>

/* The second goes to a new helper. If that fails too, the file is the cause. */
#define ATTEMPTS 2

int helper_pool_open(struct helper_pool *pool, const char *path, struct error *error)
{
        pthread_mutex_init(&pool->lock, NULL);
        text_copy(pool->path, sizeof(pool->path), path);
        return helper_start(path, &pool->idle, error);
}

void helper_pool_close(struct helper_pool *pool)
{
        LOCK_SCOPE(&pool->lock);
        pool->closed = true;
        helper_stop(TAKE_PTR(pool->idle));
}

static bool may_warn(struct helper_pool *pool)
{
        LOCK_SCOPE(&pool->lock);
        return !pool->closed && rate_limit_allows(&pool->warnings, clock_now_ns(), NS_PER_MINUTE);
}

static int acquire(struct helper_pool *pool, struct helper **ret)
{
        struct error error;

        {
                LOCK_SCOPE(&pool->lock);
                if (pool->closed)
                        return -ESHUTDOWN;
                if (pool->idle) {
                        *ret = TAKE_PTR(pool->idle);
                        return 0;
                }
        }

        int r = helper_start(pool->path, ret, &error);
        if (r < 0 && may_warn(pool))
                log_warning(r, "New binaries get no build-id: %s", error.text);
        return r;
}

static void keep_if_needed(struct helper_pool *pool, struct helper **helper)
{
        LOCK_SCOPE(&pool->lock);
        if (!pool->idle && !pool->closed)
                pool->idle = TAKE_PTR(*helper);
}

int helper_pool_identify(struct helper_pool *pool, enum elf_request_kind kind, const char *path,
                         struct build_id *ret, struct segments *ret_segments)
{
        for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
                _cleanup_(helper_stopp) struct helper *helper = NULL;
                struct elf_reply reply;

                int r = acquire(pool, &helper);
                if (r < 0)
                        return r;

                int fd = path ? foreign_file_open(path) : -1;
                if (path && fd < 0) {
                        keep_if_needed(pool, &helper);
                        return fd;
                }

                r = helper_ask(helper, kind, fd, &reply);
                if (r >= 0) {
                        keep_if_needed(pool, &helper);
                        if (reply.status == 0)
                                *ret = reply.id;
                        if (reply.status == 0 && ret_segments)
                                *ret_segments = reply.segments;
                        return reply.status;
                }
                if (may_warn(pool))
                        log_warning(r, "perfrecd-elf %s; starting another.",
                                    r == -ETIMEDOUT ? "does not answer" : "has failed");
        }
        return -EPIPE;
}
