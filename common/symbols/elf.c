#include "elf-cleanup.h"
#include <gelf.h>
#include <link.h>
#include <perfrec/elf.h>
#include <sys/auxv.h>

/* Linkers put the id among the first few notes. These bound what a crafted file can cost. */
#define NOTES_MAX_BYTES (UINT64_C(64) * 1024)
#define NOTE_AREAS_MAX 64U

int elf_notes_build_id(const void *notes, size_t n_bytes, size_t alignment_bytes, struct build_id *ret)
{
        const uint8_t *bytes = notes;
        uint64_t step = alignment_bytes == 8 ? 8 : 4;
        Elf32_Nhdr note;

        for (uint64_t offset = 0; offset + sizeof(note) <= n_bytes;) {
                memcpy(&note, bytes + offset, sizeof(note));
                uint64_t name = offset + sizeof(note), value = ALIGN_TO(name + note.n_namesz, step);
                if (value + note.n_descsz > n_bytes)
                        break;

                if (note.n_type == NT_GNU_BUILD_ID && note.n_descsz > 0 && note.n_namesz == sizeof(ELF_NOTE_GNU) &&
                    memcmp(bytes + name, ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)) == 0) {
                        *ret = build_id_make(bytes + value, note.n_descsz);
                        return 0;
                }
                offset = ALIGN_TO(value + note.n_descsz, step);
        }
        return -ENODATA;
}

static int search_area(Elf *elf, uint64_t offset, uint64_t n_bytes, uint64_t alignment_bytes, struct build_id *ret)
{
        Elf_Data *data = elf_getdata_rawchunk(elf, (int64_t)offset, (size_t)MIN(n_bytes, NOTES_MAX_BYTES),
                                              alignment_bytes == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);

        return data ? elf_notes_build_id(data->d_buf, data->d_size, (size_t)alignment_bytes, ret) : -ENODATA;
}

static int search_segments(Elf *elf, struct build_id *ret)
{
        unsigned n_areas = 0;
        GElf_Phdr segment;

        for (int i = 0; n_areas < NOTE_AREAS_MAX && gelf_getphdr(elf, i, &segment); i++) {
                if (segment.p_type != PT_NOTE)
                        continue;
                if (search_area(elf, segment.p_offset, segment.p_filesz, segment.p_align, ret) >= 0)
                        return 0;
                n_areas++;
        }
        return -ENODATA;
}

/* Modules have no segments, and Go's linker leaves the id outside its note segment. */
static int search_sections(Elf *elf, struct build_id *ret)
{
        unsigned n_areas = 0;
        GElf_Shdr header;

        for (Elf_Scn *section = NULL;
             n_areas < NOTE_AREAS_MAX && (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
                if (header.sh_type != SHT_NOTE)
                        continue;
                if (search_area(elf, header.sh_offset, header.sh_size, header.sh_addralign, ret) >= 0)
                        return 0;
                n_areas++;
        }
        return -ENODATA;
}

int elf_file_build_id(int fd, struct build_id *ret)
{
        elf_version(EV_CURRENT);

        /* Read rather than mapped, since the file may shrink meanwhile. Only errno tells a failed read from a bad
         * file. */
        errno = 0;
        _cleanup_(elf_endp) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
        if (!elf || elf_kind(elf) != ELF_K_ELF)
                return errno ? -EIO : -ENOEXEC;

        if (search_segments(elf, ret) >= 0 || search_sections(elf, ret) >= 0)
                return 0;
        return errno ? -EIO : -ENODATA;
}

struct segments elf_file_segments(int fd)
{
        uint64_t page_bytes = (uint64_t)getpagesize(), base = 0;
        struct segments segments = { 0 };
        GElf_Phdr header;

        elf_version(EV_CURRENT);
        _cleanup_(elf_endp) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);

        for (int i = 0; segments.count < SEGMENTS_MAX && gelf_getphdr(elf, i, &header); i++) {
                if (header.p_type != PT_LOAD || header.p_filesz == 0 || header.p_filesz > UINT32_MAX)
                        continue;

                uint64_t lead_bytes = header.p_vaddr % page_bytes, start = header.p_vaddr - lead_bytes;
                if (segments.count == 0)
                        base = start;

                uint64_t offset = header.p_offset - lead_bytes,
                         n_bytes = ALIGN_TO(lead_bytes + header.p_filesz, page_bytes);
                if (start - base <= UINT32_MAX && offset <= UINT32_MAX && n_bytes <= UINT32_MAX)
                        segments.items[segments.count++] =
                                (struct segment){ (uint32_t)(start - base), (uint32_t)offset, (uint32_t)n_bytes,
                                                  !!(header.p_flags & PF_X) };
        }
        return segments;
}

int elf_vdso_build_id(struct build_id *ret)
{
        const uint8_t *image = u64map_pointer(getauxval(AT_SYSINFO_EHDR));
        if (!image)
                return -ENODATA;

        const ElfW(Ehdr) *header = (const void *)image;
        const ElfW(Phdr) *segments = (const void *)(image + header->e_phoff);
        for (size_t i = 0; i < header->e_phnum; i++)
                if (segments[i].p_type == PT_NOTE &&
                    elf_notes_build_id(image + segments[i].p_offset, segments[i].p_filesz, segments[i].p_align,
                                       ret) >= 0)
                        return 0;
        return -ENODATA;
}
