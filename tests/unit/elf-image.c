#include "elf-image.h"

#include <elf.h>

#define NOTES_OFFSET 512U

static void append_number(const struct elf_image *image, struct buffer *buffer, uint64_t value, size_t n_bytes)
{
        for (size_t i = 0; i < n_bytes; i++)
                buffer_append(buffer,
                              &(uint8_t){ (uint8_t)(value >> 8 * (image->big_endian ? n_bytes - 1 - i : i)) }, 1);
}

#define HALF(value) append_number(image, buffer, value, 2)
#define WORD(value) append_number(image, buffer, value, 4)
#define ADDRESS(value) append_number(image, buffer, value, image->class_32 ? 4 : 8)

static void append_note(const struct elf_image *image, struct buffer *buffer, const char *owner, uint8_t seed,
                        uint32_t n_bytes)
{
        WORD(4), WORD(n_bytes), WORD(NT_GNU_BUILD_ID);
        buffer_append(buffer, owner, 4);
        for (uint32_t i = 0; i < n_bytes; i++)
                append_number(image, buffer, seed + i, 1);
        buffer_append_zeroes(buffer, ALIGN_TO(buffer->size, image->aligned_8 ? 8U : 4U) - buffer->size);
}

void elf_image_append_notes(const struct elf_image *image, struct buffer *buffer)
{
        append_note(image, buffer, "Xen", 0xee, 9);
        if (image->id_bytes > 0)
                append_note(image, buffer, "GNU", image->seed, image->id_bytes);
}

static void append_header(const struct elf_image *image, struct buffer *buffer)
{
        uint8_t ident[EI_NIDENT] = { ELFMAG0,
                                     ELFMAG1,
                                     ELFMAG2,
                                     ELFMAG3,
                                     image->class_32 ? ELFCLASS32 : ELFCLASS64,
                                     image->big_endian ? ELFDATA2MSB : ELFDATA2LSB,
                                     EV_CURRENT };
        size_t header_bytes = image->class_32 ? sizeof(Elf32_Ehdr) : sizeof(Elf64_Ehdr);

        buffer_append(buffer, ident, sizeof(ident));
        HALF(ET_DYN), HALF(EM_NONE), WORD(EV_CURRENT), ADDRESS(0);
        ADDRESS(image->in_section ? 0 : header_bytes), ADDRESS(image->in_section ? header_bytes : 0);
        WORD(0), HALF(header_bytes);
        HALF(image->class_32 ? sizeof(Elf32_Phdr) : sizeof(Elf64_Phdr)), HALF(image->in_section ? 0 : 1);
        HALF(image->class_32 ? sizeof(Elf32_Shdr) : sizeof(Elf64_Shdr)), HALF(image->in_section ? 2 : 0), HALF(0);
}

void elf_image_build(const struct elf_image *image, struct buffer *buffer)
{
        _cleanup_(buffer_done) struct buffer notes = { 0 };
        uint32_t alignment_bytes = image->aligned_8 ? 8 : 4;

        elf_image_append_notes(image, &notes);
        append_header(image, buffer);
        if (image->in_section) {
                buffer_append_zeroes(buffer, image->class_32 ? sizeof(Elf32_Shdr) : sizeof(Elf64_Shdr));
                WORD(0), WORD(SHT_NOTE), ADDRESS(0), ADDRESS(0), ADDRESS(NOTES_OFFSET), ADDRESS(notes.size);
                WORD(0), WORD(0), ADDRESS(alignment_bytes), ADDRESS(0);
        } else {
                WORD(PT_NOTE);
                buffer_append_zeroes(buffer, image->class_32 ? 0 : 4);
                ADDRESS(NOTES_OFFSET), ADDRESS(0), ADDRESS(0), ADDRESS(notes.size), ADDRESS(notes.size);
                buffer_append_zeroes(buffer, image->class_32 ? 4 : 0);
                ADDRESS(alignment_bytes);
        }
        buffer_append_zeroes(buffer, NOTES_OFFSET - buffer->size);
        buffer_append(buffer, notes.data, notes.size);
}

void elf_image_write(const struct tree *tree, const char *path, uint8_t seed)
{
        _cleanup_(buffer_done) struct buffer file = { 0 };

        elf_image_build(&(struct elf_image){ .seed = seed, .id_bytes = 20 }, &file);
        tree_write_bytes(tree, path, file.data, file.size);
}

void assert_id(const struct build_id *id, uint8_t seed, size_t n_bytes)
{
        assert_int_equal(id->size, n_bytes);
        for (size_t i = 0; i < sizeof(id->bytes); i++)
                assert_int_equal(id->bytes[i], i < n_bytes ? (uint8_t)(seed + i) : 0);
}
