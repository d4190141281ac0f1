/* What the files of a recording have in common. It does not change once it is shared, and any thread may hold it.
 */
#pragma once

#include <perfrec/features.h>
#include <stdatomic.h>

#define COMPRESSION_NONE 0

struct description {
        atomic_uint references;
        struct file_events events;
        uint32_t n_cpus;
        int32_t compression_level;
        struct feature_set
                features; /* those known before the first record; the writer adds COMPRESSED and the events' */
        struct strings facts;
        struct build_id_list build_ids; /* the kernel's and the vdso's, which an open file lists */
};

/* An empty one, or NULL without memory. */
struct description *description_new(void);
struct description *description_ref(struct description *description);
void description_unref(struct description *description);
DEFINE_CLEANUP(struct description *, description_unref)

/* What is known of a file only at its end. */
struct file_summary {
        struct build_id_list build_ids;
        uint64_t first_sample_ns, last_sample_ns; /* 0 without samples */
        uint64_t end_ns;
};
