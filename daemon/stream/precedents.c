#include "stream/precedents.h"
#include <perfrec/cpuset.h>

void precedents_set(struct precedents *precedents, uint32_t recording, const struct perf_event_attr *attr,
                    const struct item *item, const struct sample_mold *mold)
{
        const struct sample_head *head = (const void *)item->sample.record;
        bool has_cgroup_field = attr->sample_type & PERF_SAMPLE_CGROUP;

        /* Only tracepoints have raw data. Other events fall all over the code, and a search would only cost them.
         */
        if (!(attr->sample_type & PERF_SAMPLE_RAW))
                return;
        if (attr->sample_type & ~(uint64_t)SINK_REPEATABLE_FIELDS || head->cpu >= CPUS_MAX ||
            (has_cgroup_field && item->sample.cgroup_id == 0))
                return;

        size_t place = precedent_place(head);
        while (precedents->places.count <= place)
                if (!array_push(&precedents->places))
                        return;

        struct precedent *precedent = &precedents->places.items[place];
        *precedent = (struct precedent){ .cgroup_id = item->sample.cgroup_id,
                                         .era = precedents->era,
                                         .recorder = item->recorder,
                                         .mold = *mold,
                                         .recording = recording };
        memcpy(precedent->key, head, PRECEDENT_KEY_BYTES);
}

void precedents_done(struct precedents *precedents)
{
        array_done(&precedents->places);
}
