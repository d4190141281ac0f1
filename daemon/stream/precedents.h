/* A flood is mostly one thread at one place, over and over. Once such a sample has gone straight into its file,
 * with nothing to wait for and nothing to announce, it is a precedent: the next one that differs only in its time
 * and its payload is copied without a look at the task table. Anything else that happens in the stream voids them
 * all. */
#pragma once

#include "stream/item.h"
#include <perfrec/sink.h>

/* Each CPU has 8 places. */
#define PRECEDENT_PLACE_BITS 3
/* The record's header, the event's id, the address and the thread. */
#define PRECEDENT_KEY_BYTES offsetof(struct sample_head, time_ns)

struct precedent {
        uint8_t key[PRECEDENT_KEY_BYTES];
        uint64_t cgroup_id; /* the record's last word, or 0 if it has no such field */
        uint64_t era;
        struct recorder *recorder;
        struct sample_mold mold;
        uint32_t recording;
};

/* All zeroes is empty. */
struct precedents {
        ARRAY(struct precedent) places;
        uint64_t era; /* those of earlier ones are void */
};

/* Does nothing for a sample that has more to look at than its key, such as a call chain, or without memory. */
void precedents_set(struct precedents *precedents, uint32_t recording, const struct perf_event_attr *attr,
                    const struct item *item, const struct sample_mold *mold);
void precedents_done(struct precedents *precedents);

static inline void precedents_void(struct precedents *precedents)
{
        precedents->era++;
}

static inline size_t precedent_place(const struct sample_head *head)
{
        uint64_t hash = (head->id + head->ip + head->tid + head->header.size) * UINT64_C(0x9e3779b97f4a7c15);

        return (size_t)head->cpu << PRECEDENT_PLACE_BITS | (size_t)(hash >> (64 - PRECEDENT_PLACE_BITS));
}

/* NULL if the sample has none. */
static inline const struct precedent *precedents_find(const struct precedents *precedents, uint32_t recording,
                                                      const struct sample_head *head)
{
        size_t place = precedent_place(head);
        if (place >= precedents->places.count)
                return NULL;

        const struct precedent *found = &precedents->places.items[place];
        if (found->era != precedents->era || found->recording != recording ||
            memcmp(found->key, head, PRECEDENT_KEY_BYTES) != 0)
                return NULL;

        const uint64_t *end = (const uint64_t *)head + head->header.size / sizeof(uint64_t);
        return found->cgroup_id == 0 || found->cgroup_id == end[-1] ? found : NULL;
}
