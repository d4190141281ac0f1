/* Reads the table of functions (pclntab) that Go 1.18 and later link into every program, and that stripping leaves.
 * It is the library "go", which the privileged daemon does not link. Addresses are those of the ELF file.
 * The file is read piece by piece and nothing in it is trusted: what is damaged gives -EBADMSG. */
#pragma once

#include <libelf.h>
#include <perfrec/macro.h>

/* Longer names and paths are cut. */
#define GO_TEXT_BYTES (32U << 10)

enum go_function_flag {
        GO_FUNCTION_TOPFRAME = 1 << 0, /* the outermost frame of its stack */
        GO_FUNCTION_SPWRITE = 1 << 1,  /* moves the stack pointer in ways that GO_PC_STACK does not tell */
        GO_FUNCTION_ASM = 1 << 2,
};

/* What a function records for each of its addresses. */
enum go_pc_table {
        GO_PC_STACK,  /* pcsp: how many bytes the stack pointer is below its value at the entry */
        GO_PC_FILE,   /* for go_table_file() */
        GO_PC_LINE,   /* of the innermost inlined function, like the file */
        GO_PC_INLINE, /* for go_table_call(), or -1 in the function's own code */
        GO_PC_TABLES,
};

struct go_function {
        uint64_t entry, end; /* with the padding up to the next function */
        uint32_t name;       /* for go_table_name() */
        uint32_t start_line; /* 0 before Go 1.20 */
        uint8_t flags;

        uint32_t pc_tables[GO_PC_TABLES], first_file, calls;
};

/* A call that was inlined. */
struct go_call {
        uint64_t site; /* an address whose file, line and inlined call are the caller's */
        uint32_t name, start_line;
};

struct go_range {
        uint64_t start, end;
        int32_t value;
};

struct go_cursor {
        struct go_range range;

        struct go_table *table;
        uint64_t offset, limit, n_steps_left;
        bool has_begun;
};

/* The descriptor is the Elf's file, and must stay open. -ENODATA, at little cost, if it has no such table. */
int go_table_open(Elf *elf, int fd, struct go_table **ret);
void go_table_free(struct go_table *table);
DEFINE_CLEANUP(struct go_table *, go_table_free)

size_t go_table_word_bytes(const struct go_table *table);

/* Functions are in the order of their addresses, and do not overlap. */
uint32_t go_table_n_functions(const struct go_table *table);
int go_table_function(struct go_table *table, uint32_t index, struct go_function *ret);
int go_table_call(struct go_table *table, const struct go_function *function, int32_t index, struct go_call *ret);
int go_table_name(struct go_table *table, uint32_t name, char ret[static GO_TEXT_BYTES]);
/* A name is the offset of its text. Returns how many bytes of all the texts are at *ret, until the next call. */
size_t go_table_peek_names(struct go_table *table, uint64_t offset, const uint8_t **ret);

/* Gives a number that is the same for one path throughout the table. */
int go_table_file(struct go_table *table, const struct go_function *function, int32_t index, uint32_t *ret);
int go_table_path(struct go_table *table, uint32_t file, char ret[static GO_TEXT_BYTES]);

/* Ranges follow each other from the function's entry, and none is empty. C code that Go linked itself has none. */
struct go_cursor go_table_ranges(struct go_table *table, const struct go_function *function,
                                 enum go_pc_table which);
/* Returns 1 with the next range in the cursor, or 0 after the last. */
int go_cursor_next(struct go_cursor *cursor);
