#include "elf-table.h"

#include "demangler.h"

#include <perfrec/file.h>
#include <perfrec/quantity.h>

#define CODE_SECTIONS_MAX 64U
#define CHUNK_BYTES (64 * KIB)
/* perf keeps the length of a name in 16 bits. */
#define PERF_NAME_MAX_BYTES 65000U
/* Templates can make a name a hundred times longer. Once they have added this much, the rest are kept short. */
#define DEMANGLED_BUDGET_BYTES (16 * MIB)

/* A section that is written as it is made. */
struct stream {
        struct buffer pending;
        uint64_t offset, n_written;
};

struct writer {
        struct copy *copy;
        const struct outline *outline;
        ARRAY(uint16_t) code_sections;
        struct stream entries, strings;
        char *demangled;
        uint64_t demangled_bytes;
};

static void writer_done(struct writer *writer)
{
        array_done(&writer->code_sections);
        buffer_done(&writer->entries.pending);
        buffer_done(&writer->strings.pending);
        free(writer->demangled);
}

static bool is_32_bit(const struct outline *outline)
{
        return outline->header.e_ident[EI_CLASS] == ELFCLASS32;
}

bool table_misleads_perf(const struct elf_functions *functions)
{
        ARRAY_FOREACH(symbol, &functions->named.symbols) {
                const char *name = symbol_name(&functions->named, symbol);

                if (perf_cannot_demangle(name) && !endswith(name, "@plt"))
                        return true;
        }
        return functions->unnamed.count > 0 || functions->has_versions || functions->has_odd_stubs ||
               (!functions->has_symtab && functions->named.symbols.count > 0);
}

static int flush(const struct writer *writer, struct stream *stream)
{
        uint64_t offset = stream->offset + stream->n_written;
        size_t n_bytes = stream->pending.size;

        int r = buffer_status(&stream->pending);
        if (r >= 0 && (offset + n_bytes > writer->copy->max_bytes || stream->n_written + n_bytes > UINT32_MAX))
                r = -EFBIG;
        if (r >= 0 && writer->copy->output_fd >= 0)
                r = file_pwrite_all(writer->copy->output_fd, stream->pending.data, n_bytes, offset);
        stream->n_written += n_bytes;
        buffer_clear(&stream->pending);
        return r;
}

static uint16_t section_of(const struct writer *writer, uint64_t address)
{
        ARRAY_FOREACH(index, &writer->code_sections) {
                const GElf_Shdr *section = &writer->outline->sections.items[*index];

                if (address - section->sh_addr < section->sh_size)
                        return *index;
        }
        return writer->code_sections.count > 0 ? writer->code_sections.items[0] : SHN_ABS;
}

static void append_entry(struct writer *writer, GElf_Sym wide)
{
        Elf32_Sym narrow = { wide.st_name, (uint32_t)wide.st_value, (uint32_t)wide.st_size,
                             wide.st_info, wide.st_other,           wide.st_shndx };

        if (is_32_bit(writer->outline))
                buffer_append(&writer->entries.pending, &narrow, sizeof(narrow));
        else
                buffer_append(&writer->entries.pending, &wide, sizeof(wide));
}

/* perf would also drop the "@plt" of a mangled name, and so show a stub as the function itself. */
static bool append_demangled(struct writer *writer, const char *name)
{
        if ((!perf_cannot_demangle(name) && !endswith(name, "@plt")) || demangle(name, writer->demangled) == name)
                return false;

        size_t length = strnlen(writer->demangled, writer->demangled_bytes < DEMANGLED_BUDGET_BYTES
                                                           ? PERF_NAME_MAX_BYTES
                                                           : DEMANGLER_USUAL_MAX_BYTES);
        buffer_append(&writer->strings.pending, writer->demangled, length);
        buffer_append_string(&writer->strings.pending, writer->demangled[length] ? "..." : "");
        writer->demangled_bytes += length;
        return true;
}

/* Every symbol has a size, since perf stretches one without to the next. */
static int append_function(struct writer *writer, uint64_t start, uint64_t end, const char *name)
{
        GElf_Sym entry = { .st_name = (uint32_t)(writer->strings.n_written + writer->strings.pending.size),
                           .st_info = GELF_ST_INFO(STB_GLOBAL, STT_FUNC),
                           .st_shndx = section_of(writer, start),
                           .st_value = start,
                           .st_size = end - start };

        entry.st_other = append_demangled(writer, name) ? SYMBOL_IS_DEMANGLED : 0;
        append_entry(writer, entry);
        buffer_append_string(&writer->strings.pending, name);
        return writer->entries.pending.size + writer->strings.pending.size < CHUNK_BYTES
                       ? 0
                       : flush(writer, &writer->entries) ?: flush(writer, &writer->strings);
}

static int append_functions(struct writer *writer, const struct elf_functions *functions)
{
        const struct symbol_table *table = &functions->named;
        char name[BOUNDS_NAME_BYTES];
        int r = 0;

        append_entry(writer, (GElf_Sym){ 0 });
        buffer_append_string(&writer->strings.pending, "");
        ARRAY_FOREACH(symbol, &table->symbols)
                r = r ?: append_function(writer, symbol->start, symbol->end, symbol_name(table, symbol));
        ARRAY_FOREACH(entry, &functions->unnamed)
                r = r
                            ?: append_function(writer, entry->start, entry->start + entry->n_bytes,
                                               elf_bounds_name(functions, entry->start, name));
        return r ?: flush(writer, &writer->entries) ?: flush(writer, &writer->strings);
}

/* The names of a stripped binary are called dynamic, so that readers go on to look for a debug file. */
static int add_sections(struct outline *outline, const struct writer *writer, bool has_symtab, size_t entry_bytes)
{
        GElf_Shdr table = { .sh_type = has_symtab ? SHT_SYMTAB : SHT_DYNSYM,
                            .sh_offset = writer->entries.offset,
                            .sh_size = writer->entries.n_written,
                            .sh_link = (uint32_t)outline->sections.count + 1,
                            .sh_info = 1,
                            .sh_addralign = 8,
                            .sh_entsize = entry_bytes };
        GElf_Shdr strings = { .sh_type = SHT_STRTAB,
                              .sh_offset = writer->strings.offset,
                              .sh_size = writer->strings.n_written,
                              .sh_addralign = 1 };

        int r = outline_add_section(outline, has_symtab ? ".symtab" : ".dynsym", table)
                        ?: outline_add_section(outline, has_symtab ? ".strtab" : ".dynstr", strings);
        if (r < 0 || !has_symtab || !outline->has_layout)
                return r;

        /* Or perf would look for the binary's, and guess the names of its stubs. */
        table.sh_type = SHT_DYNSYM;
        table.sh_size = entry_bytes;
        return outline_add_section(outline, ".dynsym", table);
}

int table_write(struct copy *copy, struct outline *outline, const struct elf_functions *functions)
{
        _cleanup_(writer_done) struct writer writer = { copy, outline, .demangled = malloc(SYMBOL_NAME_MAX_BYTES) };
        size_t entry_bytes = is_32_bit(outline) ? sizeof(Elf32_Sym) : sizeof(Elf64_Sym);
        uint64_t table_bytes = (1 + functions->named.symbols.count + functions->unnamed.count) * entry_bytes;

        if (!writer.demangled)
                return -ENOMEM;
        ARRAY_FOREACH(section, &outline->sections)
                if (section->sh_flags & SHF_EXECINSTR && writer.code_sections.count < CODE_SECTIONS_MAX &&
                    array_append(&writer.code_sections, (uint16_t)(section - outline->sections.items)) < 0)
                        return -ENOMEM;

        int64_t offset = copy_reserve(copy, table_bytes);
        if (offset < 0)
                return (int)offset;
        writer.entries.offset = (uint64_t)offset;
        writer.strings.offset = copy->n_bytes;

        int r = append_functions(&writer, functions);
        copy->n_bytes += writer.strings.n_written;
        return r < 0 ? r : add_sections(outline, &writer, functions->has_symtab, entry_bytes);
}
