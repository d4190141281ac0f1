/* Writes an ELF file that has no code, and only gives names to ranges of file offsets. perf finds it by the
 * build-id of a mapping, and looks up an address at its distance from the mapping's start plus the mapping's
 * offset. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/build-id.h>
#include <perfrec/dwarf-writer.h>

/* All zeroes is empty. */
struct elf_ranges {
        struct buffer symbols;
        struct dwarf_sections dwarf; /* may be empty; not compressed, and with the names as its strings */
};

/* Ranges may come in any order, but must not overlap or reach 2^63. A failure shows when they are written. */
void elf_ranges_add(struct elf_ranges *ranges, uint64_t start, uint64_t end, uint32_t name_offset);
/* Fills an empty file. The names are a string table: each ends with a NUL, and the first is empty. */
int elf_ranges_write(const struct elf_ranges *ranges, const struct buffer *names, const struct build_id *id,
                     int fd);
void elf_ranges_done(struct elf_ranges *ranges);
