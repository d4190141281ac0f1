#include "frame-entries.h"

#include <dwarf.h>
#include <perfrec/elf-section.h>
#include <perfrec/quantity.h>
#include <zstd.h>

/* Over ten times what the largest programs have. */
#define SECTION_MAX_BYTES (512 * MIB)
#define AUGMENTATION_MAX_BYTES 8U
#define ENCODING_FORMAT_MASK 0x0f
#define ENCODING_BASE_MASK 0x70

uint64_t frame_take_address(const struct frame_entries *entries, struct dwarf_cursor *cursor, uint8_t encoding)
{
        uint64_t place = entries->section_address + (uint64_t)(cursor->at - entries->section.at), value = 0;
        unsigned base = encoding & ENCODING_BASE_MASK, format = encoding & ENCODING_FORMAT_MASK & ~DW_EH_PE_signed;
        bool is_signed = encoding & DW_EH_PE_signed;

        if (format > DW_EH_PE_udata8 || (base != DW_EH_PE_absptr && base != DW_EH_PE_pcrel))
                cursor->failed = true;
        else if (format == DW_EH_PE_uleb128)
                value = dwarf_take_leb128(cursor, is_signed);
        else {
                unsigned n_bytes = format == DW_EH_PE_absptr ? entries->address_bytes : 1U << (format - 1);
                value = is_signed ? dwarf_take_signed(cursor, n_bytes) : dwarf_take_unsigned(cursor, n_bytes);
        }
        return base == DW_EH_PE_pcrel ? value + place : value;
}

/* An entry of either kind. */
struct entry {
        struct dwarf_cursor body; /* what follows its id */
        uint64_t common_offset;
        bool is_common;
};

static struct entry entry_at(const struct frame_entries *entries, uint64_t offset)
{
        struct dwarf_cursor rest = entries->section;

        dwarf_take_block(&rest, offset);
        uint64_t n_bytes = dwarf_take_unsigned(&rest, 4);
        bool is_wide = n_bytes == UINT32_MAX;
        struct dwarf_cursor body = dwarf_take_block(&rest, is_wide ? dwarf_take_unsigned(&rest, 8) : n_bytes);

        uint64_t id_offset = (uint64_t)(body.at - entries->section.at),
                 id = dwarf_take_unsigned(&body, is_wide ? 8 : 4);
        if (entries->is_eh)
                return (struct entry){ body, id_offset - id, id == 0 };
        return (struct entry){ body, id, id == (is_wide ? UINT64_MAX : UINT32_MAX) };
}

static bool read_augmentation(const struct frame_entries *entries, const char *letters, struct dwarf_cursor data,
                              struct frame_program *program)
{
        for (; *letters; letters++)
                if (*letters == 'R')
                        program->address_encoding = (uint8_t)dwarf_take_unsigned(&data, 1);
                else if (*letters == 'P')
                        frame_take_address(entries, &data, dwarf_take_unsigned(&data, 1) & ENCODING_FORMAT_MASK);
                else if (*letters == 'L')
                        dwarf_take_block(&data, 1);
                else if (*letters == 'S')
                        program->is_signal = true;
        return !data.failed;
}

static bool read_common(const struct frame_entries *entries, uint64_t offset, struct frame_program *program)
{
        struct entry entry = entry_at(entries, offset);
        struct dwarf_cursor *body = &entry.body;
        char letters[AUGMENTATION_MAX_BYTES] = "";

        uint64_t version = dwarf_take_unsigned(body, 1);
        for (size_t i = 0; (letters[i] = (char)dwarf_take_unsigned(body, 1)); i++)
                if (i + 1 == sizeof(letters))
                        return false;
        if (version >= 4)
                dwarf_take_block(body, 2); /* the sizes of an address and of a segment selector */
        program->code_factor = dwarf_take_uleb128(body);
        program->data_factor = dwarf_take_sleb128(body);
        program->return_register = version == 1 ? dwarf_take_unsigned(body, 1) : dwarf_take_uleb128(body);

        program->has_augmentation_data = letters[0] == 'z';
        struct dwarf_cursor data =
                dwarf_take_block(body, program->has_augmentation_data ? dwarf_take_uleb128(body) : 0);
        program->initial = *body;
        return entry.is_common && read_augmentation(entries, letters, data, program);
}

static bool read_function(const struct frame_entries *entries, struct entry entry, struct frame_entry *function,
                          struct frame_program *program)
{
        if (entry.is_common || !read_common(entries, entry.common_offset, program))
                return false;

        function->start = frame_take_address(entries, &entry.body, program->address_encoding);
        uint64_t n_bytes =
                frame_take_address(entries, &entry.body, program->address_encoding & ENCODING_FORMAT_MASK);
        function->n_bytes = (uint32_t)n_bytes;
        if (program->has_augmentation_data)
                dwarf_take_block(&entry.body, dwarf_take_uleb128(&entry.body));
        program->instructions = entry.body;

        /* Code that the linker dropped is left at address 0, or at the last one. */
        return !entry.body.failed && n_bytes > 0 && n_bytes <= UINT32_MAX && function->start > 0 &&
               function->start + n_bytes > function->start;
}

struct frame_program frame_entry_program(const struct frame_entries *entries, const struct frame_entry *entry)
{
        struct frame_program program = { 0 };

        read_function(entries, entry_at(entries, entry->offset), &(struct frame_entry){ 0 }, &program);
        return program;
}

static void use_data(struct frame_entries *entries, const Elf_Data *data, uint64_t address)
{
        if (!data || !data->d_buf || data->d_size > SECTION_MAX_BYTES)
                return;
        entries->section = (struct dwarf_cursor){ .at = data->d_buf, .end = (uint8_t *)data->d_buf + data->d_size };
        entries->section_address = address;
}

/* libelf can do this only from version 0.189 on, and only if it was built to. */
static void use_zstd_data(struct frame_entries *entries, Elf *elf, const Elf_Data *packed, size_t n_bytes)
{
        size_t header_bytes = gelf_fsize(elf, ELF_T_CHDR, 1, EV_CURRENT);

        if (packed && packed->d_size > header_bytes && (entries->unpacked = malloc(n_bytes)) &&
            ZSTD_decompress(entries->unpacked, n_bytes, (const uint8_t *)packed->d_buf + header_bytes,
                            packed->d_size - header_bytes) == n_bytes)
                use_data(entries, &(Elf_Data){ .d_buf = entries->unpacked, .d_size = n_bytes }, 0);
}

static void use_section(struct frame_entries *entries, Elf *elf, const char *wanted)
{
        size_t names = 0;
        GElf_Shdr header;
        GElf_Chdr packed;

        (void)elf_getshdrstrndx(elf, &names);
        for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
                if (header.sh_type == SHT_NOBITS || !streq(elf_strptr(elf, names, header.sh_name) ?: "", wanted))
                        continue;

                if (startswith(wanted, ".zdebug"))
                        (void)elf_compress_gnu(section, 0, 0);

                bool is_packed = gelf_getchdr(section, &packed);
                if (is_packed && packed.ch_size > SECTION_MAX_BYTES)
                        return;
                if (is_packed && packed.ch_type == ELFCOMPRESS_ZSTD && !entries->unpacked)
                        use_zstd_data(entries, elf, elf_getdata(section, NULL), (size_t)packed.ch_size);
                else if (!is_packed || elf_compress(section, 0, 0) >= 0)
                        use_data(entries, elf_getdata(section, NULL), header.sh_addr);
                return;
        }
}

/* From an address to the end of the first segment of this type that holds it. */
static void use_segment(struct frame_entries *entries, Elf *elf, uint32_t type, uint64_t address)
{
        GElf_Phdr segment;

        for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
                uint64_t lead_bytes = type == PT_LOAD ? address - segment.p_vaddr : 0;
                if (segment.p_type != type || lead_bytes >= segment.p_filesz)
                        continue;

                use_data(entries,
                         elf_getdata_rawchunk(elf, (int64_t)(segment.p_offset + lead_bytes),
                                              (size_t)MIN(segment.p_filesz - lead_bytes, SECTION_MAX_BYTES),
                                              ELF_T_BYTE),
                         segment.p_vaddr + lead_bytes);
                return;
        }
}

/* The index that programs use to throw exceptions begins with the section's address. */
static void use_indexed_section(struct frame_entries *entries, Elf *elf)
{
        struct frame_entries index = { .address_bytes = entries->address_bytes };

        use_segment(&index, elf, PT_GNU_EH_FRAME, 0);
        if (!index.section.at)
                return;

        struct dwarf_cursor cursor = index.section;
        uint8_t encoding = (uint8_t)(dwarf_take_unsigned(&cursor, 4) >> 8);
        uint64_t address = frame_take_address(&index, &cursor, encoding);
        if (!cursor.failed)
                use_segment(entries, elf, PT_LOAD, address);
}

static int compare_functions(const void *left, const void *right)
{
        const struct frame_entry *a = left, *b = right;

        if (a->start != b->start)
                return a->start < b->start ? -1 : 1;
        return (a->offset > b->offset) - (a->offset < b->offset);
}

int frame_entries_read(Elf *elf, enum frame_section section, struct frame_entries *entries)
{
        GElf_Ehdr header;

        if (!gelf_getehdr(elf, &header) || header.e_ident[EI_DATA] != ELFDATA2LSB)
                return 0;

        entries->is_eh = section == FRAME_SECTION_EH;
        entries->address_bytes = header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
        use_section(entries, elf, entries->is_eh ? ".eh_frame" : ".debug_frame");
        if (!entries->section.at && !entries->is_eh)
                use_section(entries, elf, ".zdebug_frame");
        else if (!elf_nextscn(elf, NULL))
                use_indexed_section(entries, elf);

        /* An entry of no length ends the list. */
        for (uint32_t offset = 0; entries->section.at;) {
                struct entry entry = entry_at(entries, offset);
                struct frame_entry function = { .offset = offset };

                if (entry.body.failed)
                        break;
                if (read_function(entries, entry, &function, &(struct frame_program){ 0 }) &&
                    array_append(&entries->functions, function) < 0)
                        return -ENOMEM;
                offset = (uint32_t)(entry.body.end - entries->section.at);
        }
        array_sort(&entries->functions, compare_functions);
        return 0;
}

void frame_entries_done(struct frame_entries *entries)
{
        array_done(&entries->functions);
        free(TAKE_PTR(entries->unpacked));
}
