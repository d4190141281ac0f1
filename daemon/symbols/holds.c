#include "symbols/holds.h"

void holds_init(struct holds *holds)
{
        *holds = (struct holds){ .oldest_first = TAILQ_HEAD_INITIALIZER(holds->oldest_first) };
}

void holds_done(struct holds *holds)
{
        U64MAP_FOREACH(slot, &holds->by_key)
                origin_done(&((struct hold *)u64map_pointer(slot->value))->origin);
        u64map_done_free(&holds->by_key);
}

int holds_add(struct holds *holds, uint64_t key, struct origin *origin, uint64_t until_ns)
{
        struct hold *hold = u64map_ensure(&holds->by_key, key, sizeof(*hold));
        if (!hold)
                return -ENOMEM;

        *hold = (struct hold){ .key = key, .until_ns = until_ns, .origin = *origin };
        *origin = ORIGIN_NONE;
        TAILQ_INSERT_TAIL(&holds->oldest_first, hold, link);
        return 0;
}

struct hold *holds_find(const struct holds *holds, uint64_t key)
{
        return u64map_get_pointer(&holds->by_key, key);
}

struct hold *holds_first_expired(const struct holds *holds, uint64_t now_ns)
{
        struct hold *oldest = TAILQ_FIRST(&holds->oldest_first);

        return oldest && oldest->until_ns <= now_ns ? oldest : NULL;
}

struct origin holds_take(struct holds *holds, struct hold *hold)
{
        struct origin origin = hold->origin;

        TAILQ_REMOVE(&holds->oldest_first, hold, link);
        u64map_remove(&holds->by_key, hold->key);
        free(hold);
        return origin;
}
