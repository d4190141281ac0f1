/* Tiny ELF files with a chosen build-id. */
#pragma once

#include "fixture.h"
#include <perfrec/buffer.h>
#include <perfrec/build-id.h>

struct elf_image {
        uint8_t seed;      /* the id's bytes count up from it */
        uint32_t id_bytes; /* 0 for no id */
        bool class_32, big_endian, aligned_8, in_section;
};

/* A note of another owner with the id's type, and then the id. */
void elf_image_append_notes(const struct elf_image *image, struct buffer *buffer);
void elf_image_build(const struct elf_image *image, struct buffer *buffer);
/* With an id of 20 bytes. An existing file is overwritten in place. */
void elf_image_write(const struct tree *tree, const char *path, uint8_t seed);

void assert_id(const struct build_id *id, uint8_t seed, size_t n_bytes);
