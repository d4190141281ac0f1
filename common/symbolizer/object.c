#include "object.h"

#include "elf-symbols.h"

#include <elfutils/libdwelf.h>
#include <perfrec/elf-copy.h>
#include <perfrec/quantity.h>

/* Unpacked. A file with more gives names, but no lines. */
#define DWARF_MAX_BYTES (4 * GIB)
#define LOADED_SEGMENTS_MAX 256U

/* The offsets in a debug file's segments are not those of the binary. Those in a file of names are. */
static bool has_layout(Elf *elf)
{
        GElf_Shdr header;

        return elf_find_section(elf, SHT_NOBITS, NAMES_SECTION_NAME, &header) ||
               (!elf_find_section(elf, SHT_NOBITS, ".text", &header) && elf_nextscn(elf, NULL));
}

static bool has_symtab(Elf *elf)
{
        GElf_Shdr header;

        return elf_find_section(elf, SHT_SYMTAB, NULL, &header);
}

static uint64_t dwarf_bytes(Elf *elf)
{
        uint64_t sum = 0;
        size_t names = 0;
        GElf_Shdr header;
        GElf_Chdr packed;

        (void)elf_getshdrstrndx(elf, &names);
        for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);)
                if (startswith(elf_strptr(elf, names, header.sh_name) ?: "", ".debug_"))
                        sum = saturating_add(sum, gelf_getchdr(section, &packed) ? packed.ch_size : header.sh_size);
        return sum;
}

static bool has_some_dwarf(Elf *elf)
{
        uint64_t n_bytes = dwarf_bytes(elf);

        return n_bytes > 0 && n_bytes <= DWARF_MAX_BYTES;
}

static bool has_units(Elf *elf)
{
        GElf_Shdr header;

        return elf_find_section(elf, SHT_PROGBITS, ".debug_info", &header) && has_some_dwarf(elf);
}

static bool debug_file_load(struct debug_file *debug, struct found_file file, size_t *n_bytes)
{
        debug->file = file;
        if (!file.elf)
                return false;

        *n_bytes += 2 * dwarf_bytes(file.elf);
        debug->dwarf = dwarf_begin_elf(file.elf, DWARF_C_READ, NULL);
        found_file_detach(&debug->file);
        return debug->dwarf;
}

static void debug_file_done(struct debug_file *debug)
{
        dwarf_end(TAKE_PTR(debug->dwarf));
        found_file_done(&debug->file);
}

static int load_source(struct object *object, const struct finder *finder, const struct build_id *id,
                       const char *path)
{
        const char *shared_path;
        const void *shared_id;

        if (!debug_file_load(&object->debug, finder_find(finder, id, path, true, has_units), &object->n_bytes))
                return 0;

        /* Left to itself, libdw would take whatever file is at that path. */
        ssize_t id_bytes = dwelf_dwarf_gnu_debugaltlink(object->debug.dwarf, &shared_path, &shared_id);
        if (id_bytes < 0)
                return 0;
        if (id_bytes > 0) {
                struct build_id wanted = build_id_make(shared_id, (size_t)id_bytes);

                if (!debug_file_load(&object->shared,
                                     finder_find(finder, &wanted, shared_path, true, has_some_dwarf),
                                     &object->n_bytes))
                        return 0;
                dwarf_setalt(object->debug.dwarf, object->shared.dwarf);
        }
        return source_index_init(&object->source, object->debug.dwarf);
}

static int load_symbols(struct object *object, const struct found_file *file, const struct finder *finder,
                        const struct build_id *id, const char *path)
{
        _cleanup_(found_file_done) struct found_file debug = { 0 };
        struct symbol_table *table = &object->table;

        if (!has_symtab(file->elf)) {
                debug = finder_find(finder, id, path, true, has_symtab);
                object->stripped = !debug.elf;
        }

        int r = elf_read_names(file->fd, debug.elf ? debug.fd : -1, basename(path), table);
        object->n_bytes += symbol_table_bytes(table);
        return r;
}

int object_load(struct object *object, const struct finder *finder, const struct build_id *id, const char *path,
                bool with_source)
{
        _cleanup_(found_file_done) struct found_file file = finder_find(finder, id, path, false, has_layout);
        GElf_Phdr segment;

        if (!file.elf)
                return 0;
        for (int i = 0; object->segments.count < LOADED_SEGMENTS_MAX && gelf_getphdr(file.elf, i, &segment); i++)
                if (segment.p_type == PT_LOAD && array_append(&object->segments, segment) < 0)
                        return -ENOMEM;

        int r = load_symbols(object, &file, finder, id, path);
        return r >= 0 && with_source ? load_source(object, finder, id, path) : r;
}

void object_done(struct object *object)
{
        jit_table_free(TAKE_PTR(object->jit));
        source_index_done(&object->source);
        debug_file_done(&object->debug);
        debug_file_done(&object->shared);
        symbol_table_done(&object->table);
        array_done(&object->segments);
}

int object_resolve(struct object *object, uint64_t file_offset, struct symbol_frame ret[static SYMBOL_FRAMES_MAX])
{
        ARRAY_FOREACH(segment, &object->segments) {
                if (file_offset < segment->p_offset || file_offset - segment->p_offset >= segment->p_filesz)
                        continue;

                uint64_t address = file_offset - segment->p_offset + segment->p_vaddr;
                const struct symbol *symbol = symbol_table_find(&object->table, address);
                int count = symbol ? source_index_find(&object->source, address, ret) : 0;
                if (count > 0)
                        ret[count - 1].name = ret[count - 1].system_name = symbol_name(&object->table, symbol);
                return count;
        }
        return 0;
}
