/* What perf believes about tasks and mappings after a series of records. It shares no code with the task table, and
 * fails the test on a record that is malformed or out of order. */
#pragma once

#include <perfrec/record.h>

struct model_map {
        uint64_t start, end, file_offset;
        struct build_id id; /* empty in the inode form */
        char path[64];
};

/* Later entries hide earlier ones. */
struct model_space {
        struct model_map *items;
        size_t count, capacity;
};

struct model_thread {
        uint32_t pid;
        char name[COMM_BYTES];
        struct model_space *space;
};

/* All zeroes is the state at the start of a file. */
struct model {
        struct u64map threads;
        ARRAY(struct model_space *) spaces;
        struct model_space kernel;
        uint64_t last_ns;
};

void model_apply(struct model *model, struct perf_event_header *record);
/* Invents a thread that it does not know, as perf does. */
struct model_thread *model_thread(struct model *model, uint32_t pid, uint32_t tid);
const struct model_map *model_find(const struct model_space *space, uint64_t address);
void model_done(struct model *model);
