#include "elf-cleanup.h"
#include "elf-symbols.h"

#include <perfrec/debug-files.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/symbol-store.h>
#include <zlib.h>

#define CHUNK_BYTES (128 * KIB)
/* In .debug_sup, a version and a flag come before the path. */
#define SUP_PATH_OFFSET 3U

/* The start of a section, with a NUL behind it. */
struct link_section {
        char bytes[SUP_PATH_OFFSET + DWZ_LINK_BYTES + 2 * BUILD_ID_MAX_BYTES];
        size_t n_bytes;
        uint64_t offset;
};

static bool read_section(Elf *elf, int fd, const char *name, struct link_section *ret)
{
        GElf_Shdr header;

        if (!elf_find_section(elf, SHT_PROGBITS, name, &header) || header.sh_flags & SHF_COMPRESSED)
                return false;
        *ret = (struct link_section){ .n_bytes = (size_t)MIN(header.sh_size, sizeof(ret->bytes) - 1),
                                      .offset = header.sh_offset };
        return file_pread_all(fd, ret->bytes, ret->n_bytes, ret->offset) >= 0;
}

static void read_debug_link(Elf *elf, int fd, struct debug_links *links)
{
        struct link_section section;

        if (!read_section(elf, fd, ".gnu_debuglink", &section))
                return;

        size_t length = strlen(section.bytes), crc_offset = ALIGN_TO(length + 1, sizeof(links->crc));
        if (length >= sizeof(links->name) || crc_offset + sizeof(links->crc) > section.n_bytes)
                return;
        memcpy(links->name, section.bytes, length);
        memcpy(&links->crc, section.bytes + crc_offset, sizeof(links->crc));
        links->crc = elf_getident(elf, NULL)[EI_DATA] == ELFDATA2MSB ? be32toh(links->crc) : le32toh(links->crc);
}

/* Returns where the path is in the file. */
static uint64_t read_dwz_link(Elf *elf, int fd, struct debug_links *links)
{
        struct link_section section;

        bool is_gnu = read_section(elf, fd, ".gnu_debugaltlink", &section);
        if (!is_gnu && !read_section(elf, fd, ".debug_sup", &section))
                return 0;

        /* DWARF 5 has the id's size before it. */
        size_t start = is_gnu ? 0 : SUP_PATH_OFFSET, length = strlen(section.bytes + start);
        size_t id_offset = start + length + 1 + !is_gnu;
        if (length >= sizeof(links->dwz_path) || id_offset >= section.n_bytes)
                return 0;

        size_t id_bytes = is_gnu ? SIZE_MAX : (uint8_t)section.bytes[id_offset - 1];
        memcpy(links->dwz_path, section.bytes + start, length);
        links->dwz_id = build_id_make(section.bytes + id_offset, MIN(id_bytes, section.n_bytes - id_offset));
        links->is_dwz_file = !is_gnu && section.bytes[SUP_PATH_OFFSET - 1];
        return section.offset + start;
}

static Elf *begin(int fd)
{
        elf_version(EV_CURRENT);
        return elf_begin(fd, ELF_C_READ, NULL);
}

struct debug_links elf_file_debug_links(int fd)
{
        _cleanup_(elf_endp) Elf *elf = begin(fd);
        struct debug_links links = { 0 };
        GElf_Shdr header;

        read_debug_link(elf, fd, &links);
        read_dwz_link(elf, fd, &links);
        /* Split units have their addresses here. So have some others, which costs only a search. */
        links.has_split_units = elf_find_section(elf, SHT_PROGBITS, ".debug_addr", &header) ||
                                elf_find_section(elf, SHT_PROGBITS, ".zdebug_addr", &header);
        return links;
}

int elf_file_crc(int fd, uint64_t max_bytes, uint32_t *ret)
{
        _cleanup_free_ uint8_t *chunk = malloc(CHUNK_BYTES);
        uLong crc = 0;

        if (!chunk)
                return -ENOMEM;
        for (uint64_t offset = 0; offset <= max_bytes;) {
                ssize_t n_bytes = pread(fd, chunk, CHUNK_BYTES, (off_t)offset);
                if (n_bytes < 0)
                        return -errno;
                if (n_bytes == 0) {
                        *ret = (uint32_t)crc;
                        return 0;
                }
                crc = crc32(crc, chunk, (uInt)n_bytes);
                offset += (uint64_t)n_bytes;
        }
        return -EFBIG;
}

/* The new path is as long as the old one, as in ".////dwz", so that nothing has to move. */
int elf_file_relink(int fd)
{
        _cleanup_(elf_endp) Elf *elf = begin(fd);
        const char *name = symbol_file_names[SYMBOL_FILE_DWZ];
        struct debug_links links = { 0 };

        uint64_t offset = read_dwz_link(elf, fd, &links);
        size_t length = strlen(links.dwz_path);
        if (length < strlen("./") + strlen(name))
                return 0;

        memset(links.dwz_path, '/', length);
        links.dwz_path[0] = '.';
        memcpy(links.dwz_path + length - strlen(name), name, strlen(name) + 1);
        return file_pwrite_all(fd, links.dwz_path, length, offset);
}
