/* The names of language frames, from a stored function table. See runtime.h. */
#pragma once

#include <perfrec/build-id.h>
#include <perfrec/interner.h>

struct function_name {
        uint32_t name; /* an offset in the names; 0 if the function was left out */
        uint32_t file; /* a number among the files */
        uint32_t start_line;
};

/* All zeroes is empty. */
struct function_names {
        ARRAY(struct function_name) functions;
        struct buffer names;
        struct interner files;
        ARRAY(uint64_t) seen; /* where the lines that frames have had start, as offsets in the mapping */
};

/* Adds what one stored copy has; another may be longer, or have other functions left out. Takes from a damaged or
 * unfinished file what precedes the damage. */
int function_names_read(struct function_names *table, int fd);
void function_names_done(struct function_names *table);
size_t function_names_bytes(const struct function_names *table);

/* The texts last as long as the table. */
struct source_place {
        const char *name;
        const char *file; /* may be empty */
        uint32_t line, start_line;
};

/* -ENOENT if the table lacks the function, -ENODATA for the one that stands for unknown frames. */
int function_names_find(const struct function_names *table, uint64_t file_offset, struct source_place *ret);

/* Fills an empty file with a stored table that has only the frames at these offsets. */
int function_names_write_part(const struct function_names *table, const struct u64map *file_offsets, int fd);
/* Fills an empty file with the ELF file that gives perf the names, files and lines of a stored table. */
int function_names_write_elf(int stored_fd, const struct build_id *id, int fd);
