#include "store/symbol-eviction.h"

/* A part of a group is singled out if it has more than one in so many of its bytes. */
#define LARGE_SHARE 4U

/* Whoever has subordinate uids, as in a container, has a block of 65,536. So the block comes before the uid. */
#define OWNER_DEPTHS 2U

static uint32_t key_at(const struct eviction_victim *victim, size_t depth)
{
        uint32_t uid = victim->source->owner & ~OWNER_SHARED;

        return depth >= OWNER_DEPTHS ? victim->source->path[depth - OWNER_DEPTHS] : depth == 0 ? uid >> 16 : uid;
}

static uint64_t sum_bytes(const struct eviction_victims *group)
{
        uint64_t n_bytes = 0;

        ARRAY_FOREACH(victim, group)
                n_bytes += victim->n_bytes;
        return n_bytes;
}

/* Narrows the group to its largest user, or folder at this depth. False if no folder stands out. */
static bool narrow(struct eviction_victims *group, size_t depth)
{
        _cleanup_(u64map_done) struct u64map sums = { 0 };
        uint64_t largest_bytes = 0;
        uint32_t largest = 0;
        size_t n_kept = 0;

        ARRAY_FOREACH(victim, group) {
                uint64_t n_bytes = u64map_get(&sums, key_at(victim, depth)) + victim->n_bytes;

                (void)u64map_put(&sums, key_at(victim, depth), n_bytes);
                if (n_bytes > largest_bytes) {
                        largest_bytes = n_bytes;
                        largest = key_at(victim, depth);
                }
        }
        if (depth >= OWNER_DEPTHS && largest_bytes <= sum_bytes(group) / LARGE_SHARE)
                return false;

        ARRAY_FOREACH(victim, group)
                if (key_at(victim, depth) == largest)
                        group->items[n_kept++] = *victim;
        group->count = n_kept;
        return true;
}

static int compare_ages(const void *left, const void *right)
{
        const struct eviction_victim *a = left, *b = right;

        return (a->needed_wall_ns > b->needed_wall_ns) - (a->needed_wall_ns < b->needed_wall_ns);
}

/* Sizes within a factor of four can be builds of one program, of which the oldest should go. */
static void choose_names(struct eviction_victims *group, const struct eviction *eviction)
{
        bool has_newcomer = !eviction->newcomer.entry;
        uint64_t largest_bytes = 0;
        size_t n_kept = 0;

        for (size_t depth = 0; depth < OWNER_DEPTHS + SOURCE_PATH_PARTS && narrow(group, depth); depth++)
                ;
        ARRAY_FOREACH(victim, group) {
                has_newcomer |= victim->entry == eviction->newcomer.entry;
                largest_bytes = MAX(largest_bytes, victim->n_bytes);
        }
        ARRAY_FOREACH(victim, group)
                if (victim->n_bytes >= largest_bytes / LARGE_SHARE && !(has_newcomer && victim->is_protected))
                        group->items[n_kept++] = *victim;
        group->count = n_kept;
}

static struct eviction_victim weigh(struct symbol_entry *entry, const struct eviction *eviction)
{
        bool is_wanted = symbol_entry_is_wanted(entry, eviction->horizon_ns);
        struct eviction_victim victim = { entry, &entry->stored.source, 0,
                                          is_wanted ? UINT64_MAX : entry->needed_wall_ns,
                                          is_wanted || entry->n_trigger_references > 0 };

        if (eviction->tier != EVICT_NAMES)
                victim.n_bytes = is_wanted && eviction->tier == EVICT_UNUSED_WHOLE ? 0 : entry->stored.whole_bytes;
        else if (!entry->is_pinned && !entry->stored.lacks_names)
                victim.n_bytes = entry->stored.names_bytes;
        if (entry == eviction->newcomer.entry && !entry->is_pinned) {
                victim.source = &eviction->newcomer.source;
                victim.n_bytes += eviction->newcomer.n_bytes;
        }
        return victim;
}

void eviction_choose(const struct symbol_entries *table, const struct eviction *eviction,
                     struct eviction_victims *ret)
{
        uint64_t wanted_bytes = eviction->n_bytes, n_bytes = 0;
        size_t count = 0;

        /* Without memory, it chooses among fewer. */
        U64MAP_FOREACH(slot, &table->entries) {
                struct eviction_victim victim = weigh(u64map_pointer(slot->value), eviction);

                if (victim.n_bytes > 0)
                        (void)array_append(ret, victim);
        }
        if (eviction->tier == EVICT_NAMES) {
                choose_names(ret, eviction);
                /* By then another group may be the largest. */
                wanted_bytes = MIN(wanted_bytes, sum_bytes(ret) / LARGE_SHARE + 1);
        }

        array_sort(ret, compare_ages);
        while (count < ret->count && n_bytes < wanted_bytes)
                n_bytes += ret->items[count++].n_bytes;
        ret->count = count;
}
