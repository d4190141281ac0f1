/* The headers of an ELF file, to be changed and written into a file that is made of it. */
#pragma once

#include <gelf.h>
#include <perfrec/array.h>
#include <perfrec/buffer.h>
#include <perfrec/build-id.h>
#include <sys/stat.h>

/* All zeroes is empty. */
struct outline {
        Elf *elf;
        GElf_Ehdr header;
        ARRAY(GElf_Shdr) sections;
        struct buffer section_names; /* unless it is empty, these replace the file's */
        struct stat status;
        bool has_layout; /* its offsets are those of the binary, unlike those of a debug file */
};

/* -ESTALE if the file is cut short. */
int outline_read(int fd, struct outline *outline);
void outline_done(struct outline *outline);
const char *outline_section_name(const struct outline *outline, const GElf_Shdr *section);
/* The section names must have been begun. */
int outline_add_section(struct outline *outline, const char *name, GElf_Shdr section);
bool file_is_unchanged(int fd, const struct stat *before);

struct copy {
        int input_fd, output_fd;     /* without an output, table_write() only measures */
        uint64_t n_bytes, max_bytes; /* of the output */
};

/* Returns where the room starts. -EFBIG past the limit. */
int64_t copy_reserve(struct copy *copy, uint64_t n_bytes);
int copy_append(struct copy *copy, const void *data, size_t n_bytes, uint64_t *ret_offset);
/* Appends a build-id note, with a section. */
int copy_append_id(struct copy *copy, struct outline *outline, const struct build_id *id);
/* Appends the table of sections and their names, and writes the file's header. */
int copy_write_headers(struct copy *copy, struct outline *outline);
