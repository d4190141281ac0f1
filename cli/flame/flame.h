/* A flame graph: a call tree with weights over time, and perhaps those of a baseline. */
#pragma once

#include "query/comparison.h"

#include <perfrec/spikes.h>

#define FLAME_ROOT 0U
/* A tree that outgrows this while it is built fails with -E2BIG. */
#define FLAME_NODES_MAX 50000000U
/* Slices are sized for the samples. The time around those is shown too, if that makes no more slices than this. */
#define FLAME_SLICES_WITH_MARGINS_MAX 1600U

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

enum flame_kind {
        FLAME_GROUP, /* the root and the processes */
        FLAME_THREAD,
        FLAME_USER,
        FLAME_INLINED,
        FLAME_KERNEL,
        FLAME_JIT,
        FLAME_LANGUAGE,
        FLAME_UNKNOWN,
        FLAME_BLOCKED, /* these two top the stack at which a thread left the CPU */
        FLAME_PREEMPTED,
        FLAME_MERGED, /* stands for the callees that the page has no room for */
};

struct flame_frame {
        char *name, *binary;
        enum flame_kind kind;
};

/* A parent's index is below its children's. */
struct flame_node {
        uint32_t parent, frame;
        uint64_t self[SIDE_COUNT];
};

/* A part of a node's own weight on the side SIDE_PROFILE. */
struct flame_cell {
        uint32_t node, slice;
        uint64_t weight;
};

/* What the nodes that were merged would have added to a function's weights. */
struct flame_merged {
        uint32_t frame;
        uint64_t self[SIDE_COUNT], total[SIDE_COUNT];
};

struct flame {
        ARRAY(struct flame_frame) frames;
        ARRAY(struct flame_node) nodes;
        ARRAY(struct flame_cell) cells;
        ARRAY(struct flame_merged) merged;
        size_t n_unnamed; /* functions of which the page lacks even the name */
        struct u64map frame_by_hash, node_by_edge;
        uint64_t total[SIDE_COUNT];

        const char *title;
        const char *unit;       /* empty if unknown. Of folded stacks, it may be set before they are read. */
        struct strings summary; /* the parts of the line below the title */
        const struct strings *notes;
        bool has_baseline;
        struct comparison comparison;
        const struct coverage *coverage;
        uint64_t unit_period, folded_scale; /* what a weight of 1 stands for; as in the profile */
        double ns_each;                     /* what a weight of 1 stands for; 0 if that is not time */
        const char *rate_unit;              /* what one second of that in each second is */

        /* Slices of time meet at the multiples of slice_ns, and at both ends of each spike. */
        ARRAY(uint64_t) edges_ns; /* one more than there are slices; none without a timeline */
        uint64_t slice_ns;
        bool wall_clock;
        struct timeline timeline; /* without its cells */
        struct spikes spikes;     /* borrowed */
        struct vital_rows vitals; /* a column for each slice */
};

/* Adds the root to a flame of all zeroes. */
int flame_init(struct flame *flame);
void flame_done(struct flame *flame);

/* These find or add, and return an index or a negative errno. A negative index is passed on. */
int flame_frame(struct flame *flame, const char *name, const char *binary, enum flame_kind kind);
int flame_state_frame(struct flame *flame, enum profile_state state);
int flame_child(struct flame *flame, int parent, int frame);
/* -EOVERFLOW if the total would be more than the page can count exactly. */
int flame_add(struct flame *flame, int node, enum side side, uint32_t slice, uint64_t weight);

/* Borrows the profile. The baseline may be NULL. */
int flame_read_profile(struct flame *flame, const struct profile *profile, uint32_t event,
                       const struct profile *baseline, uint32_t baseline_event);

/* For qsort(). */
int flame_compare_times(const void *left, const void *right);
/* Sets the edges for the profile's entries, which must have been cut at the spikes. */
int flame_make_slices(struct flame *flame, const struct profile *profile);
uint32_t flame_slice_at(const struct flame *flame, uint64_t time_ns);
/* Doubles the slices' width, and moves the cells. Returns 0 if they cannot be wider. */
int flame_widen_slices(struct flame *flame);
/* Once the slices are final. */
int flame_slice_vitals(struct flame *flame);
uint64_t flame_recorded_ns(const struct flame *flame, uint32_t slice);

bool flame_is_too_large(const struct flame *flame);
/* Merges the narrowest nodes, until the page has room for the rest. The nodes must be in preorder. */
int flame_prune(struct flame *flame);

/* Bounds the size, and sorts: the nodes into preorder by name, the cells by node and slice. Add nothing later. */
int flame_finish(struct flame *flame);
/* The caller checks the file for errors. */
void flame_write_page(const struct flame *flame, FILE *file);
