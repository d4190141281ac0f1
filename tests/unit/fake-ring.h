/* The kernel's side of a perf_event ring, and the records that it would write. */
#pragma once

#include "rings/ring.h"

/* One thread writes to it, which need not be the reader's. */
struct fake_ring {
        struct perf_event_mmap_page *control;
        uint8_t *data;
        size_t size_bytes;
        uint64_t id;               /* in LOST records */
        uint64_t n_lost, n_untold; /* all that were dropped, and those that no LOST record has told yet */
};

/* Returns the reader's side, which owns the memory: ring_buffer_unmap() or the ring ends both. */
struct ring_buffer fake_ring_open(struct fake_ring *fake, size_t size_bytes, uint64_t id);
/* The same, inside a new ring that has this id and takes the descriptor, which may be -1. */
struct ring *fake_ring_new(struct fake_ring *fake, size_t size_bytes, uint64_t id, uint32_t cpu, uint32_t recording,
                           int fd, struct share *share);
/* False if the record was dropped. The next that fits has a LOST record ahead of it. Wakes nobody. */
bool fake_ring_write(struct fake_ring *fake, struct perf_event_header *record);

/* Room for one record. Each builder returns the record in it. */
union fake_record {
        struct perf_event_header header;
        uint64_t words[1024];
};

#define FAKE_SAMPLE_TYPE                                                                                           \
        (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU)

/* In user mode. The words follow the head: a period, a call chain or whatever the attr has. */
struct perf_event_header *fake_sample(union fake_record *room, struct record_trailer who, uint64_t ip,
                                      const uint64_t *words, size_t n_words);
struct perf_event_header *fake_comm(union fake_record *room, struct record_trailer who, const char *name,
                                    bool exec);
/* Executable and private, on device 8:1. */
struct perf_event_header *fake_mmap2(union fake_record *room, struct record_trailer who, uint64_t start,
                                     uint64_t length, uint64_t inode, const char *path);
/* The parent is the one who writes it. */
struct perf_event_header *fake_fork(union fake_record *room, struct record_trailer parent, uint32_t pid,
                                    uint32_t tid);
struct perf_event_header *fake_exit(union fake_record *room, struct record_trailer who, uint32_t parent_pid);
struct perf_event_header *fake_cgroup(union fake_record *room, struct record_trailer who, uint64_t id,
                                      const char *path);
struct perf_event_header *fake_lost(union fake_record *room, struct record_trailer who, uint64_t count);
