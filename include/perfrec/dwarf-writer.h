/* Writes the DWARF that perf, addr2line and libdw need for files, lines and inlined calls. The library "dwarf". */
#pragma once

#include <perfrec/buffer.h>

#define DWARF_INLINE_DEPTH_MAX 100U

enum dwarf_section {
        DWARF_SECTION_ABBREV,
        DWARF_SECTION_ARANGES,
        DWARF_SECTION_INFO,
        DWARF_SECTION_LINE,
        DWARF_SECTION_STR,
        DWARF_SECTIONS,
};

extern const char *const dwarf_section_names[DWARF_SECTIONS];

/* All zeroes is empty. */
struct dwarf_sections {
        struct buffer sections[DWARF_SECTIONS];
};

void dwarf_sections_done(struct dwarf_sections *dwarf);

struct dwarf_options {
        const char *unit_name;
        uint8_t language; /* a DW_LANG_ */
        size_t word_bytes;
        bool compressed; /* the sections are for SHF_COMPRESSED */
};

/* A function, or a call of it that was inlined. */
struct dwarf_function {
        uint32_t name; /* an offset in the strings */
        uint32_t start_line;
        uint64_t start;
};

struct dwarf_writer;

/* NULL without memory. Later failures show in dwarf_writer_finish(). */
struct dwarf_writer *dwarf_writer_new(struct dwarf_options options);
void dwarf_writer_free(struct dwarf_writer *writer);
DEFINE_CLEANUP(struct dwarf_writer *, dwarf_writer_free)
/* -EFBIG if far more was described than any program has. */
int dwarf_writer_finish(struct dwarf_writer *writer, struct dwarf_sections *ret);
/* False once anything has failed. */
bool dwarf_writer_has_room(struct dwarf_writer *writer);

void dwarf_add_strings(struct dwarf_writer *writer, const void *data, size_t n_bytes);

/* Functions come in the order of their addresses. Each gets its calls, and then its rows or else is dropped. */
void dwarf_begin_function(struct dwarf_writer *writer, struct dwarf_function function, uint64_t end);
void dwarf_drop_function(struct dwarf_writer *writer);
void dwarf_end_function(struct dwarf_writer *writer);

/* A file's number holds for the function at hand. The caller chooses its key. 0 is no file. */
uint64_t dwarf_find_file(const struct dwarf_writer *writer, uint32_t key);
uint64_t dwarf_add_file(struct dwarf_writer *writer, uint32_t key, const char *path);

/* Begins a call within those that are open, of which there are at most DWARF_INLINE_DEPTH_MAX. */
void dwarf_begin_call(struct dwarf_writer *writer, struct dwarf_function callee, uint64_t file, uint32_t line);
/* Ends all but so many. */
void dwarf_end_calls(struct dwarf_writer *writer, size_t depth, uint64_t end);

/* Says where the code from this address on comes from. Line 0 is an unknown one. */
void dwarf_add_row(struct dwarf_writer *writer, uint64_t address, uint64_t file, uint32_t line);
