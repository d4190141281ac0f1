/* A sink with two grouped events on two CPUs, and a model of perf that reads what it writes. */
#pragma once

#include "fixture.h"
#include "perf-model.h"

#include <perfrec/sink.h>

#define RIG_ID(event, cpu) (100U + 10U * (event) + (cpu))
#define RIG_KERNEL_TEXT UINT64_C(0xffffffff81000000)
#define RIG_KERNEL_CODE UINT64_C(0xffffffffc0000000)

struct rig {
        struct sink *sink;
        struct description *description;
        struct model model;
        struct buffer records; /* of the last rig_take() */
        char kinds[256];       /* a letter for each of those; see sink-rig.c */
        uint64_t now_ns;
};

struct rig_sample {
        uint64_t ip, time_ns, cgroup_id; /* without a time, a microsecond after the last */
        uint64_t frames[8];              /* up to the first 0 */
        uint64_t counters[2], counter_ids[2];
        struct perf_branch_entry branch;
        uint32_t event, cpu;
        bool user_stack, skipped;
};

/* Samples have a call chain, and these fields too. */
struct rig rig_new(uint64_t more_fields);
void rig_rotate(struct rig *rig);
void rig_sample(struct rig *rig, const struct view *view, struct rig_sample sample);
/* Flushes into the model, and returns the kinds of the records. */
const char *rig_take(struct rig *rig);
void *rig_record(const struct rig *rig, size_t index);
/* Fails unless the model resolves the address as the space does. */
void rig_assert_resolves(const struct model_space *believed, const struct space *space, uint64_t address);
void rig_done(struct rig *rig);

/* A head, perhaps a text, and a trailer. The buffer is emptied first. */
struct perf_event_header *rig_build(struct buffer *buffer, const void *head, size_t head_bytes, const char *text,
                                    uint64_t time_ns);
