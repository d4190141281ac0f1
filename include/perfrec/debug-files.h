/* Where a binary's debug information may be. The daemon and perfrec search the same places. */
#pragma once

#include <perfrec/build-id.h>
#include <perfrec/strings.h>

#define DEBUG_FOLDER "/usr/lib/debug"
#define DEBUG_LINK_BYTES 256U
#define DWZ_LINK_BYTES 1024U

/* What an ELF file says of other files. All of it is untrusted. All zeroes is nothing. */
struct debug_links {
        char name[DEBUG_LINK_BYTES]; /* of its debug file, from .gnu_debuglink */
        uint32_t crc;                /* of that file's content */
        /* dwz moves what several debug files have in common to one more. Only DWARF 5 marks that one itself. */
        char dwz_path[DWZ_LINK_BYTES];
        struct build_id dwz_id;
        uint8_t is_dwz_file, has_split_units, padding;
};

/* Whether the id is one of ours. A file that had no build-id gets one, which only its stored copies carry. */
static inline bool build_id_is_made_up(const struct build_id *id)
{
        return id->size == BUILD_ID_MAX_BYTES && memcmp(id->bytes + BUILD_ID_MAX_BYTES - 4, "\xc0\x17\xe1", 3) == 0;
}

/* Each appends absolute paths that the list lacks, the likeliest first. The caller has to check what is there. */

/* Where perf or gdb would find a debug file. The id and the link may be empty. */
int debug_file_paths(struct strings *paths, const char *binary_path, const struct build_id *id, const char *link);
/* Where dwz's common file may be, for the file with these links. */
int dwz_file_paths(struct strings *paths, const char *path, const struct debug_links *links);
/* Where the package of split DWARF may be, for a binary or a debug file. */
int dwp_file_paths(struct strings *paths, const char *path);
/* Where one split unit may be, by its DW_AT_dwo_name and DW_AT_comp_dir. */
int dwo_file_paths(struct strings *paths, const char *binary_path, const char *name, const char *folder);

/* The rest reads ELF, and is part of the library "symbols". */

struct debug_links elf_file_debug_links(int fd);
/* As .gnu_debuglink has it. -EFBIG for a larger file. */
int elf_file_crc(int fd, uint64_t max_bytes, uint32_t *ret);
/* Makes a copy refer to dwz's common file by the name that it has beside it in the symbol store. */
int elf_file_relink(int fd);
