#include "debug-sections.h"
#include "dwarf-cursor.h"
#include "elf-cleanup.h"

#include <byteswap.h>
#include <perfrec/array.h>
#include <perfrec/elf-section.h>
#include <perfrec/file.h>
#include <perfrec/u64map.h>
#include <sys/stat.h>
#include <zlib.h>
#include <zstd.h>

/* zlib can do no better, and real DWARF stays far below. */
#define PACKING_RATIO_MAX 1032U
/* A .zdebug section starts with "ZLIB" and its size. */
#define ZDEBUG_HEADER_BYTES 12U
#define SECTION_NAME_BYTES 24U

/* The string table of a view. Its first name is that of no section. */
static const char section_names[DEBUG_SECTIONS + 1][SECTION_NAME_BYTES] = {
        [1 + DEBUG_INFO] = ".debug_info",         [1 + DEBUG_ABBREV] = ".debug_abbrev",
        [1 + DEBUG_STR] = ".debug_str",           [1 + DEBUG_STR_OFFSETS] = ".debug_str_offsets",
        [1 + DEBUG_LINE] = ".debug_line",         [1 + DEBUG_LINE_STR] = ".debug_line_str",
        [1 + DEBUG_ADDR] = ".debug_addr",         [1 + DEBUG_RANGES] = ".debug_ranges",
        [1 + DEBUG_RNGLISTS] = ".debug_rnglists", [1 + DEBUG_CU_INDEX] = ".debug_cu_index",
};

struct span span_from(struct span span, uint64_t offset)
{
        if (offset >= span.n_bytes)
                return (struct span){ .is_big_endian = span.is_big_endian };
        return (struct span){ span.bytes + offset, span.n_bytes - (size_t)offset, span.is_big_endian };
}

static struct dwarf_cursor cursor_of(const struct span *span)
{
        return (struct dwarf_cursor){ .at = span->bytes, .end = span->bytes ? span->bytes + span->n_bytes : NULL };
}

uint64_t span_take(struct span *span, size_t n_bytes)
{
        struct dwarf_cursor cursor = cursor_of(span);
        uint64_t number = dwarf_take_unsigned(&cursor, (unsigned)n_bytes);

        *span = span_from(*span, n_bytes);
        return span->is_big_endian && number != 0 ? bswap_64(number) >> (64 - 8 * n_bytes) : number;
}

uint64_t span_take_uleb(struct span *span)
{
        struct dwarf_cursor cursor = cursor_of(span);
        uint64_t number = dwarf_take_uleb128(&cursor);

        *span = span_from(*span, span->n_bytes - dwarf_bytes_left(&cursor));
        return number;
}

uint64_t span_at(struct span span, uint64_t index, size_t n_bytes)
{
        span = span_from(span, index < span.n_bytes ? index * n_bytes : UINT64_MAX);
        return span_take(&span, n_bytes);
}

/* One section of a file. A .dwo file can have several of one name, which make one in a row. */
struct piece {
        enum debug_section section;
        bool is_split, is_zdebug;
        GElf_Shdr header;
        uint32_t packing; /* ELFCOMPRESS_*, or 0 */
        uint64_t header_bytes, n_bytes;
};

static bool identify_piece(Elf *elf, Elf_Scn *section, struct piece *ret)
{
        size_t names = 0;

        *ret = (struct piece){ 0 };
        if (elf_getshdrstrndx(elf, &names) < 0 || !gelf_getshdr(section, &ret->header) ||
            ret->header.sh_type == SHT_NOBITS || ret->header.sh_size == 0)
                return false;

        const char *name = elf_strptr(elf, names, ret->header.sh_name) ?: "";
        ret->is_zdebug = startswith(name, ".z");
        name = startswith(name, ".z") ?: startswith(name, ".") ?: "";
        for (; ret->section < DEBUG_SECTIONS; ret->section++) {
                const char *suffix = startswith(name, section_names[1 + ret->section] + strlen("."));

                if (suffix && (!*suffix || streq(suffix, ".dwo"))) {
                        ret->is_split = *suffix || ret->section == DEBUG_CU_INDEX;
                        return true;
                }
        }
        return false;
}

bool elf_has_debug_section(Elf *elf, enum debug_section section)
{
        struct piece piece;

        for (Elf_Scn *each = NULL; (each = elf_nextscn(elf, each));)
                if (identify_piece(elf, each, &piece) && piece.section == section && !piece.is_split)
                        return true;
        return false;
}

static bool is_big_endian(Elf *elf)
{
        return elf_getident(elf, NULL)[EI_DATA] == ELFDATA2MSB;
}

static bool measure_piece(Elf *elf, int fd, struct piece *piece)
{
        uint8_t bytes[sizeof(Elf64_Chdr)];
        bool is_wide = gelf_getclass(elf) == ELFCLASS64;
        struct span header = { bytes, sizeof(bytes), piece->is_zdebug || is_big_endian(elf) };

        piece->n_bytes = piece->header.sh_size;
        if (!piece->is_zdebug && !(piece->header.sh_flags & SHF_COMPRESSED))
                return true;

        piece->header_bytes = piece->is_zdebug ? ZDEBUG_HEADER_BYTES : gelf_fsize(elf, ELF_T_CHDR, 1, EV_CURRENT);
        if (piece->header.sh_size <= piece->header_bytes ||
            file_pread_all(fd, bytes, (size_t)piece->header_bytes, piece->header.sh_offset) < 0)
                return false;

        piece->packing = (uint32_t)span_take(&header, 4);
        if (piece->is_zdebug)
                piece->packing = ELFCOMPRESS_ZLIB;
        piece->n_bytes = piece->is_zdebug ? span_at(header, 0, 8)
                                          : span_at(span_from(header, is_wide ? 4 : 0), 0, is_wide ? 8 : 4);
        return piece->n_bytes / PACKING_RATIO_MAX <= piece->header.sh_size &&
               (piece->packing == ELFCOMPRESS_ZLIB || piece->packing == ELFCOMPRESS_ZSTD);
}

static bool read_piece(int fd, const struct piece *piece, uint8_t *to)
{
        size_t packed_bytes = (size_t)(piece->header.sh_size - piece->header_bytes);
        uLongf n_bytes = (uLongf)piece->n_bytes;

        if (piece->packing == 0)
                return file_pread_all(fd, to, packed_bytes, piece->header.sh_offset) >= 0;

        _cleanup_free_ uint8_t *packed = malloc(packed_bytes);
        if (!packed || file_pread_all(fd, packed, packed_bytes, piece->header.sh_offset + piece->header_bytes) < 0)
                return false;
        if (piece->packing == ELFCOMPRESS_ZSTD)
                return ZSTD_decompress(to, n_bytes, packed, packed_bytes) == piece->n_bytes;
        return uncompress(to, &n_bytes, packed, packed_bytes) == Z_OK && n_bytes == piece->n_bytes;
}

struct pieces {
        struct piece *items;
        size_t count, capacity;
};

static void pieces_done(struct pieces *pieces)
{
        array_done(pieces);
}

/* Returns their size, or 0. */
static uint64_t list_pieces(Elf *elf, int fd, bool split, struct pieces *pieces)
{
        uint64_t n_bytes = 0;
        struct stat status;
        struct piece piece;

        if (fstat(fd, &status) < 0)
                return 0;
        for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
                /* The lines of a split unit are its skeleton's. */
                if (!identify_piece(elf, section, &piece) || piece.is_split != split ||
                    (split && piece.section == DEBUG_LINE))
                        continue;
                if (piece.header.sh_size > saturating_sub((uint64_t)status.st_size, piece.header.sh_offset) ||
                    !measure_piece(elf, fd, &piece) || array_append(pieces, piece) < 0)
                        return 0;
                n_bytes = saturating_add(n_bytes, MAX(piece.n_bytes, piece.header.sh_size));
        }
        return n_bytes;
}

struct debug_sections debug_sections_read(int fd, bool split, uint64_t max_bytes)
{
        _cleanup_(debug_sections_done) struct debug_sections sections = { 0 };
        _cleanup_(pieces_done) struct pieces pieces = { 0 };
        _cleanup_(elf_endp) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);

        /* Each is followed by zeroes, since libdw reads a text up to its NUL. */
        uint64_t n_bytes = list_pieces(elf, fd, split, &pieces);
        if (n_bytes == 0 || n_bytes > MIN(max_bytes, SIZE_MAX / 2) ||
            !(sections.memory = calloc(1, (size_t)n_bytes + DEBUG_SECTIONS * sizeof(uint64_t))))
                return (struct debug_sections){ 0 };

        for (enum debug_section section = 0; section < DEBUG_SECTIONS; section++) {
                struct span *span = &sections.spans[section];

                *span = (struct span){ sections.memory + sections.n_bytes, 0, is_big_endian(elf) };
                ARRAY_FOREACH(piece, &pieces) {
                        if (piece->section != section)
                                continue;
                        if (!read_piece(fd, piece, span->bytes + span->n_bytes))
                                return (struct debug_sections){ 0 };
                        span->n_bytes += (size_t)piece->n_bytes;
                }
                sections.n_bytes += span->n_bytes + sizeof(uint64_t);
        }
        return TAKE_STRUCT(sections);
}

void debug_sections_done(struct debug_sections *sections)
{
        free(TAKE_STRUCT(*sections).memory);
}

static bool add_section(Elf *elf, GElf_Shdr header, void *bytes)
{
        Elf_Scn *section = elf_newscn(elf);
        Elf_Data *data = elf_newdata(section);

        if (!data)
                return false;
        data->d_buf = bytes;
        data->d_size = (size_t)header.sh_size;
        return gelf_update_shdr(section, &header);
}

/* It is an ELF file in the making, which is never written. */
struct debug_view debug_view_begin(const struct span spans[static DEBUG_SECTIONS])
{
        _cleanup_close_ int fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
        _cleanup_(elf_endp) Elf *elf = elf_begin(fd, ELF_C_WRITE, NULL);
        Elf64_Ehdr *header = elf64_newehdr(elf);

        bool is_sound =
                header && add_section(elf, (GElf_Shdr){ .sh_type = SHT_STRTAB, .sh_size = sizeof(section_names) },
                                      u64map_pointer((uintptr_t)section_names));
        for (uint32_t i = 0; is_sound && i < DEBUG_CU_INDEX; i++)
                if (spans[i].n_bytes > 0)
                        is_sound = add_section(elf,
                                               (GElf_Shdr){ .sh_name = (1 + i) * SECTION_NAME_BYTES,
                                                            .sh_type = SHT_PROGBITS,
                                                            .sh_size = spans[i].n_bytes },
                                               spans[i].bytes);
        if (!is_sound)
                return (struct debug_view){ 0 };

        header->e_ident[EI_DATA] = spans[DEBUG_INFO].is_big_endian ? ELFDATA2MSB : ELFDATA2LSB;
        header->e_shstrndx = 1;
        Dwarf *dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
        elf_cntl(elf, ELF_C_FDDONE);
        return (struct debug_view){ dwarf ? TAKE_PTR(elf) : NULL, dwarf };
}

void debug_view_done(struct debug_view *view)
{
        dwarf_end(TAKE_PTR(view->dwarf));
        elf_end(TAKE_PTR(view->elf));
}
