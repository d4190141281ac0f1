/* Looks symbols up as the dynamic linker does, in a file or in a process. That takes a few small reads, however
 * large the binary is. Only 64-bit ELF in our own byte order is understood. A part of the library "exports". */
#pragma once

#include <elf.h>
#include <perfrec/runtime.h>

#define EXPORTS_SEGMENTS_MAX 16U

struct exports {
        /* The offset counts from the ELF header. */
        int (*read)(void *context, uint64_t offset, void *ret, size_t n_bytes);
        void *context;
        uint64_t loaded_at; /* the header's address in a process; 0 for a file */

        uint64_t bias; /* from the file's addresses to the process's */
        Elf64_Phdr segments[EXPORTS_SEGMENTS_MAX];
        size_t n_segments;
        uint64_t symbols, names, hash, gnu_hash; /* the file's addresses of these tables, or 0 */
};

/* Fills in what follows the first three fields. -ENOEXEC unless it is such a binary, with dynamic symbols. */
int exports_open(struct exports *exports);
/* False unless the binary defines it. */
bool exports_find(const struct exports *exports, const char *name, Elf64_Sym *ret);
enum runtime_kind elf_file_runtime(int fd);
