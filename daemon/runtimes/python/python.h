/* The parts of the reader of CPython. */
#pragma once

#include "layout.h"
#include "runtimes/reader/reader.h"

/* More than the places that call the eval loop in any build. */
#define PYTHON_CALL_SITES_MAX 32U

struct python {
        struct python_layout layout;
        uint64_t unicode_type, bytes_type;
        struct runtime_symbol text, eval_loop;
        /* What samples have shown of the eval loop: its frame's size, and the addresses that it returns to. */
        uint64_t eval_frame_bytes, call_sites[PYTHON_CALL_SITES_MAX];
        size_t n_call_sites;
};

/* As attach() of a runtime_reader. */
int python_find_layout(struct target *target, const struct runtime_binary *binary, struct attachment *attachment,
                       struct python_layout *ret);

/* Adds the frame with its function and line, or as unknown. A frame that tracebacks hide is left out. */
void python_add_frame(const struct python *python, struct target *target, const struct python_raw_frame *frame,
                      struct chain *chain);

/* The instructions from the end of the range before have this line, or none if it is 0. */
struct python_line_range {
        uint32_t end_bytes, line;
};

/* Decodes co_lnotab or co_linetable. Returns the number of ranges, and writes them unless that is NULL. */
size_t python_decode_lines(unsigned minor_version, const uint8_t *table, size_t n_bytes, uint32_t first_line,
                           struct python_line_range *ret);

/* Writes "package.module" for a file, and uses no text but the file's. The module's __name__ may be empty. */
void python_module_name(const char *file, const char *declared_name, char *ret, size_t n_bytes);
/* Whether the path alone tells the package. */
bool python_file_has_root(const char *file);
