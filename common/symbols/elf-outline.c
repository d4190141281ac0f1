#include "elf-outline.h"
#include <perfrec/file.h>
#include <sys/stat.h>

#define SECTION_ALIGNMENT_BYTES 8U

void outline_done(struct outline *outline)
{
        elf_end(outline->elf);
        array_done(&outline->sections);
        buffer_done(&outline->section_names);
}

int outline_read(int fd, struct outline *outline)
{
        GElf_Shdr section;

        if (fstat(fd, &outline->status) < 0)
                return -errno;

        elf_version(EV_CURRENT);
        outline->elf = elf_begin(fd, ELF_C_READ, NULL);
        if (!gelf_getehdr(outline->elf, &outline->header))
                return -ENOEXEC;

        outline->has_layout = true;
        /* The table comes last, so a file that is still being written lacks it. */
        for (size_t i = 0; i < outline->header.e_shnum; i++) {
                if (!gelf_getshdr(elf_getscn(outline->elf, i), &section))
                        return -ESTALE;
                if (array_append(&outline->sections, section) < 0)
                        return -ENOMEM;
                outline->has_layout &= section.sh_type != SHT_NOBITS || !(section.sh_flags & SHF_EXECINSTR);
        }
        return 0;
}

const char *outline_section_name(const struct outline *outline, const GElf_Shdr *section)
{
        return elf_strptr(outline->elf, outline->header.e_shstrndx, section->sh_name) ?: "";
}

int outline_add_section(struct outline *outline, const char *name, GElf_Shdr section)
{
        if (outline->sections.count + 1 >= SHN_LORESERVE)
                return -ENOEXEC;
        section.sh_name = (uint32_t)outline->section_names.size;
        buffer_append_string(&outline->section_names, name);
        return buffer_status(&outline->section_names) ?: array_append(&outline->sections, section);
}

/* Returns where the room starts. */
int64_t copy_reserve(struct copy *copy, uint64_t n_bytes)
{
        uint64_t offset = ALIGN_TO(copy->n_bytes, SECTION_ALIGNMENT_BYTES);

        copy->n_bytes = saturating_add(offset, n_bytes);
        return copy->n_bytes > MIN(copy->max_bytes, INT64_MAX) ? -EFBIG : (int64_t)offset;
}

int copy_append(struct copy *copy, const void *data, size_t n_bytes, uint64_t *ret_offset)
{
        int64_t offset = copy_reserve(copy, n_bytes);
        if (offset < 0)
                return (int)offset;

        *ret_offset = (uint64_t)offset;
        return file_pwrite_all(copy->output_fd, data, n_bytes, *ret_offset);
}

int copy_append_id(struct copy *copy, struct outline *outline, const struct build_id *id)
{
        struct {
                Elf32_Nhdr header;
                char owner[sizeof(ELF_NOTE_GNU)];
                uint8_t id[BUILD_ID_MAX_BYTES];
        } note = { { sizeof(ELF_NOTE_GNU), id->size, NT_GNU_BUILD_ID }, ELF_NOTE_GNU, { 0 } };
        size_t n_bytes = sizeof(note) - sizeof(note.id) + ALIGN_TO((size_t)id->size, 4);
        GElf_Shdr section = { .sh_type = SHT_NOTE, .sh_size = n_bytes, .sh_addralign = 4 };

        /* perf finds the note by its section's name. */
        memcpy(note.id, id->bytes, sizeof(note.id));
        return copy_append(copy, &note, n_bytes, &section.sh_offset)
                       ?: outline_add_section(outline, ".note.gnu.build-id", section);
}

static int write_headers_32(struct copy *copy, const struct outline *outline)
{
        _cleanup_free_ Elf32_Shdr *table = calloc(outline->sections.count, sizeof(*table));
        Elf32_Ehdr header = *elf32_getehdr(outline->elf);
        uint64_t offset = 0;

        if (!table)
                return -ENOMEM;
        for (size_t i = 0; i < outline->sections.count; i++) {
                const GElf_Shdr *wide = &outline->sections.items[i];

                table[i] = (Elf32_Shdr){ wide->sh_name,
                                         wide->sh_type,
                                         (uint32_t)wide->sh_flags,
                                         (uint32_t)wide->sh_addr,
                                         (uint32_t)wide->sh_offset,
                                         (uint32_t)wide->sh_size,
                                         wide->sh_link,
                                         wide->sh_info,
                                         (uint32_t)wide->sh_addralign,
                                         (uint32_t)wide->sh_entsize };
        }

        copy->max_bytes = MIN(copy->max_bytes, UINT32_MAX);
        int r = copy_append(copy, table, outline->sections.count * sizeof(*table), &offset);
        header.e_phoff = (uint32_t)outline->header.e_phoff;
        header.e_phnum = outline->header.e_phnum;
        header.e_shoff = (uint32_t)offset;
        header.e_shentsize = sizeof(*table);
        header.e_shnum = outline->header.e_shnum;
        header.e_shstrndx = outline->header.e_shstrndx;
        return r < 0 ? r : file_pwrite_all(copy->output_fd, &header, sizeof(header), 0);
}

int copy_write_headers(struct copy *copy, struct outline *outline)
{
        GElf_Ehdr *header = &outline->header;

        /* Code of the other byte order does not run here. */
        if (header->e_ident[EI_DATA] != (BYTE_ORDER == LITTLE_ENDIAN ? ELFDATA2LSB : ELFDATA2MSB))
                return -ENOEXEC;
        if (outline->section_names.size > 0) {
                GElf_Shdr *names = &outline->sections.items[header->e_shstrndx];

                names->sh_size = outline->section_names.size;
                int r = copy_append(copy, outline->section_names.data, outline->section_names.size,
                                    &names->sh_offset);
                if (r < 0)
                        return r;
        }
        header->e_shnum = (uint16_t)outline->sections.count;
        if (header->e_ident[EI_CLASS] == ELFCLASS32)
                return write_headers_32(copy, outline);

        header->e_shentsize = sizeof(GElf_Shdr);
        int r = copy_append(copy, outline->sections.items, outline->sections.count * sizeof(GElf_Shdr),
                            &header->e_shoff);
        return r < 0 ? r : file_pwrite_all(copy->output_fd, header, sizeof(*header), 0);
}

bool file_is_unchanged(int fd, const struct stat *before)
{
        struct stat after;

        /* Not the ctime, which a deploy moves by renaming or deleting the file. */
        return fstat(fd, &after) >= 0 && after.st_size == before->st_size &&
               memcmp(&after.st_mtim, &before->st_mtim, sizeof(after.st_mtim)) == 0;
}
