#include "rings/reclaim.h"
#include "rings/ring.h"
#include <perfrec/generic-events.h>

#define TIME_IS_DOUBTFUL (UINT64_C(1) << 63)
#define LAST_FIELDS (PERF_SAMPLE_CGROUP | PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE)

bool attr_shares_samples(const struct perf_event_attr *attr)
{
        return attr->type == PERF_TYPE_SOFTWARE && attr->sample_period > 0 && !attr_is_clock(attr) &&
               attr->config != PERF_COUNT_SW_DUMMY && attr->config != PERF_COUNT_SW_BPF_OUTPUT;
}

/* The size that the record has in this layout, or 0. It may have room for the first event's fields too. */
static size_t fitting_bytes(const struct perf_event_attr *attr, struct perf_event_header *record, uint32_t cpu)
{
        struct sample sample;

        if (sample_parse(attr, record, &sample) < 0 || sample.cpu != cpu)
                return 0;

        size_t n_bytes = sample.cgroup_offset +
                         sizeof(uint64_t) * (size_t)__builtin_popcountll(attr->sample_type & LAST_FIELDS);
        return n_bytes <= record->size ? n_bytes : 0;
}

/* With a first event, which is of this ring, only the others that count the same can have written it. */
static const struct trim_event *find_writer(const struct trim_rules *rules, const struct trim_event *first,
                                            struct perf_event_header *record)
{
        const struct trim_event *found[2] = { 0 };
        size_t n_found[2] = { 0 };

        ARRAY_FOREACH(event, &rules->events) {
                bool has_address = event->attr.sample_type & PERF_SAMPLE_ADDR;

                if (attr_shares_samples(&event->attr) && event != first &&
                    (!first || event->attr.config == first->attr.config) &&
                    fitting_bytes(&event->attr, record, rules->cpu) > 0) {
                        found[has_address] = event;
                        n_found[has_address]++;
                }
        }

        /* A period may look like the number of a CPU, but an address hardly does. */
        bool with_address = n_found[false] == 0;
        return n_found[with_address] == 1 ? found[with_address] : NULL;
}

/* The event of this id, if another of the ring counts the same. */
static const struct trim_event *find_twin(const struct trim_rules *rules, uint64_t id)
{
        ARRAY_FOREACH(event, &rules->events)
                if (event->id == id && attr_shares_samples(&event->attr))
                        ARRAY_FOREACH(other, &rules->events)
                                if (other != event && attr_shares_samples(&other->attr) &&
                                    other->attr.config == event->attr.config)
                                        return event;
        return NULL;
}

struct perf_event_header *reclaim_sample(struct reclaim *reclaim, const struct trim_rules *rules,
                                         struct perf_event_header *record, uint8_t *target)
{
        struct sample_head *head = (struct sample_head *)record;

        if (!rules || rules->own_ids.count == 0)
                return record;

        bool repeats = head->id == reclaim->last_id && head->time_ns == reclaim->last_time_ns;
        const struct trim_event *first = repeats ? find_twin(rules, head->id) : NULL;
        reclaim->last_id = head->id;
        reclaim->last_time_ns = head->time_ns;
        if (!first && u64map_get(&rules->own_ids, head->id))
                return record;

        const struct trim_event *writer = find_writer(rules, first, record);
        if (!writer) {
                reclaim->n_unclaimed++;
                return NULL;
        }

        size_t n_bytes = fitting_bytes(&writer->attr, record, rules->cpu);
        head = memmove(target, record, n_bytes);
        head->header.size = (uint16_t)n_bytes;
        head->id = writer->id;
        head->time_ns |= first ? 0 : TIME_IS_DOUBTFUL;
        reclaim->has_doubtful_times |= !first;
        return &head->header;
}

/* All of these records are samples with doubtful times. */
static void confine_times(uint8_t *records, size_t n_bytes, uint64_t from_ns, uint64_t until_ns)
{
        RECORD_FOREACH(record, records, n_bytes) {
                struct sample_head *head = (struct sample_head *)record;
                uint64_t time_ns = head->time_ns & ~TIME_IS_DOUBTFUL;

                from_ns = head->time_ns = time_ns >= from_ns && time_ns <= until_ns ? time_ns : until_ns;
        }
}

/* A ring is in time order, so a time that does not lie between those of its neighbours is of another clock. */
void reclaim_times(struct reclaim *reclaim, uint8_t *records, size_t n_bytes, uint64_t now_ns)
{
        uint8_t *doubtful = records;

        RECORD_FOREACH(record, records, n_bytes) {
                uint64_t time_ns = batch_record_time_ns(record);
                if (time_ns & TIME_IS_DOUBTFUL)
                        continue;

                /* The sample of a switch comes right before its record. */
                bool leaves =
                        record->type == PERF_RECORD_SWITCH_CPU_WIDE && (record->misc & PERF_RECORD_MISC_SWITCH_OUT);
                confine_times(doubtful, (size_t)((uint8_t *)record - doubtful),
                              leaves ? time_ns : reclaim->trusted_ns, time_ns);
                reclaim->trusted_ns = time_ns;
                doubtful = (uint8_t *)record + record->size;
        }
        confine_times(doubtful, (size_t)(records + n_bytes - doubtful), reclaim->trusted_ns, now_ns);
        reclaim->has_doubtful_times = false;
}
