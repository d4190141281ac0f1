/* How an ELF file is laid out in memory, in whole pages. */
#pragma once

#include <stdint.h>

/* Linkers make two to five. */
#define SEGMENTS_MAX 8U

/* The narrow fields bound what a crafted file can claim. */
struct segment {
        uint32_t distance_bytes; /* in memory, from the start of the first segment */
        uint32_t file_offset, n_bytes;
        uint32_t executable; /* not a bool, since perfrecd-elf may send any bits */
};

struct segments {
        uint32_t count;
        struct segment items[SEGMENTS_MAX];
};
