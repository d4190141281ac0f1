/* Finds the processes that grow, and follows their resident size. Each reading looks at those, at some that were
 * sampled, and at the next few of all. So its cost does not depend on how many there are. */
#pragma once

#include "vitals/news.h"
#include "vitals/sampled-pids.h"
#include <perfrec/record.h>

#define GROWERS_MAX 64U

struct grower {
        uint32_t pid; /* 0 in a free place */
        char name[COMM_BYTES];
        char *cgroup;
        uint64_t start_boot_ns, told_bytes, read_ns, grown_ns;
};

struct process_vitals {
        int proc_fd;
        bool reads_cgroups;  /* see struct host */
        uint64_t first_ns;   /* when it first looked at all of them */
        struct u64map sizes; /* a struct process_size for each pid */
        uint32_t pass, next_slot;
        uint64_t emptied_ns[SAMPLED_PIDS_SLOTS];
        struct grower growers[GROWERS_MAX];
};

/* Looks at every process once, which is what growth counts from. */
void process_vitals_begin(struct process_vitals *processes, int root_fd, bool reads_cgroups);
void process_vitals_read(struct process_vitals *processes, struct sampled_pids *sampled, uint64_t now_ns,
                         struct vital_news **news);
/* Also takes all zeroes. */
void process_vitals_done(struct process_vitals *processes);
