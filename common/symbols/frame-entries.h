/* The functions that call frame information describes: one frame description entry, or FDE, for each. */
#pragma once

#include "dwarf-cursor.h"

#include <gelf.h>
#include <perfrec/array.h>

enum frame_section {
        FRAME_SECTION_EH, /* .eh_frame, which is also found in a file without section headers */
        FRAME_SECTION_DEBUG,
};

struct frame_entry {
        uint64_t start; /* a virtual address */
        uint32_t n_bytes;
        uint32_t offset; /* of the entry in its section */
};

/* All zeroes is empty. It borrows the section's bytes from the Elf, unless it had to unpack them itself. */
struct frame_entries {
        ARRAY(struct frame_entry) functions; /* ascending, and none is empty */
        struct dwarf_cursor section;
        void *unpacked;
        uint64_t section_address;
        uint8_t address_bytes;
        bool is_eh;
};

/* A missing section has no entries, and damaged ones are left out. Only memory can fail. */
int frame_entries_read(Elf *elf, enum frame_section section, struct frame_entries *entries);
void frame_entries_done(struct frame_entries *entries);

/* How a function's rules are made. */
struct frame_program {
        struct dwarf_cursor initial, instructions; /* the first are those of its common entry, or CIE */
        uint64_t code_factor, data_factor, return_register;
        uint8_t address_encoding;
        bool has_augmentation_data;
        bool is_signal; /* its caller was interrupted. It starts a byte before its code, by custom. */
};

struct frame_program frame_entry_program(const struct frame_entries *entries, const struct frame_entry *entry);
/* Reads an address from within the section. */
uint64_t frame_take_address(const struct frame_entries *entries, struct dwarf_cursor *cursor, uint8_t encoding);
