#include "counters.h"

/* More than a process may have descriptors. */
#define RECENT_MAX (1U << 20)

/* The maps hold each value plus one, as they cannot hold 0. */
static uint64_t get_value(const struct u64map *map, uint64_t key)
{
        return saturating_sub(u64map_get(map, key), 1);
}

static int put_value(struct u64map *map, uint64_t key, uint64_t value)
{
        return u64map_put(map, key, saturating_add(value, 1));
}

static int take_rise(struct counters *counters, uint32_t first_event, const struct sample *sample, uint32_t index,
                     uint64_t *ret)
{
        const uint64_t *value = sample->counters.values + index * sample->counters.stride;
        uint64_t key = sample->counters.id_distance > 0 ? value[sample->counters.id_distance]
                                                        : (uint64_t)(first_event + index) << 32 | sample->cpu;
        uint64_t last = get_value(u64map_get(&counters->recent, key) ? &counters->recent : &counters->older, key);

        if (counters->recent.count >= RECENT_MAX) {
                u64map_done(&counters->older);
                counters->older = TAKE_STRUCT(counters->recent);
        }

        /* A value that fell has started again from 0. */
        *ret = *value >= last ? *value - last : *value;
        return put_value(&counters->recent, key, *value);
}

int counters_rebase(struct counters *counters, const struct emitter *emitter, uint32_t first_event,
                    const struct sample *sample, uint64_t *values)
{
        if (sample->counters.count > emitter->description->events.count - first_event)
                return -EBADMSG;

        for (uint32_t i = 0; i < sample->counters.count; i++, values += sample->counters.stride) {
                uint64_t id = emitter_id(emitter, first_event + i, sample->cpu), rise;

                int r = take_rise(counters, first_event, sample, i, &rise);
                if (r < 0)
                        return r;

                values[0] = get_value(&counters->sums, id) + rise;
                if (sample->counters.id_distance > 0)
                        values[sample->counters.id_distance] = id;
                r = put_value(&counters->sums, id, values[0]);
                if (r < 0)
                        return r;
        }
        return 0;
}

void counters_skip(struct counters *counters, uint32_t first_event, const struct sample *sample)
{
        uint64_t rise;

        for (uint32_t i = 0; i < sample->counters.count; i++)
                (void)take_rise(counters, first_event, sample, i, &rise);
}

void counters_begin_file(struct counters *counters)
{
        u64map_done(&counters->sums);
}

void counters_restart(struct counters *counters)
{
        u64map_done(&counters->recent);
        u64map_done(&counters->older);
}

void counters_done(struct counters *counters)
{
        counters_restart(counters);
        u64map_done(&counters->sums);
}
