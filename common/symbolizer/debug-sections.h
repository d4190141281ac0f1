/* The sections of DWARF that lines and inlined functions need, unpacked in memory.
 *
 * libdw gets these and never the file. Given that, it would open whatever paths the file names, read sections that
 * we have no use for, and in older versions fail on zstd and on packages of split units. */
#pragma once

#include <elfutils/libdw.h>
#include <perfrec/quantity.h>

/* Unpacked. A binary with more has names, but no lines. */
#define DEBUG_SECTIONS_MAX_BYTES (4 * GIB)

enum debug_section {
        DEBUG_INFO,
        DEBUG_ABBREV,
        DEBUG_STR,
        DEBUG_STR_OFFSETS,
        DEBUG_LINE,
        DEBUG_LINE_STR,
        DEBUG_ADDR,
        DEBUG_RANGES,
        DEBUG_RNGLISTS,
        DEBUG_CU_INDEX,
        DEBUG_SECTIONS,
};

/* Borrowed bytes, which are read from the front. What lies beyond the end reads as 0. */
struct span {
        uint8_t *bytes;
        size_t n_bytes;
        bool is_big_endian;
};

struct span span_from(struct span span, uint64_t offset);
/* A number of up to 8 bytes. */
uint64_t span_take(struct span *span, size_t n_bytes);
uint64_t span_take_uleb(struct span *span);
/* One of a row of such numbers. */
uint64_t span_at(struct span span, uint64_t index, size_t n_bytes);

/* All zeroes is empty. */
struct debug_sections {
        struct span spans[DEBUG_SECTIONS];
        uint8_t *memory;
        size_t n_bytes;
};

/* Whether the file has this section, packed or not. */
bool elf_has_debug_section(Elf *elf, enum debug_section section);
/* Reads the sections of split units, or the others. It gives none if one is damaged, or if they exceed the limit.
 */
struct debug_sections debug_sections_read(int fd, bool split, uint64_t max_bytes);
void debug_sections_done(struct debug_sections *sections);

/* libdw's handle on sections, which it borrows. All zeroes is none. */
struct debug_view {
        Elf *elf;
        Dwarf *dwarf;
};

struct debug_view debug_view_begin(const struct span spans[static DEBUG_SECTIONS]);
void debug_view_done(struct debug_view *view);
