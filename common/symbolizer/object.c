#include "object.h"

#include "debug-sections.h"
#include "elf-symbols.h"
#include "go-names.h"

#include <perfrec/elf-copy.h>
#include <perfrec/file.h>
#include <perfrec/symbol-name.h>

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

        return elf_find_section(elf, SHT_SYMTAB, NULL, &header) && !is_go_names(elf);
}

static bool has_original_units(Elf *elf)
{
        return elf_has_debug_section(elf, DEBUG_INFO) && !is_go_names(elf);
}

static bool is_full_debug_file(Elf *elf)
{
        return has_symtab(elf) && has_original_units(elf);
}

static int list_split_files(void *context, const char *dwo_name, const char *folder, struct strings *names)
{
        const struct split_places *places = context;

        return strings_extend(names, &places->packages)
                       ?: dwo_file_paths(names, places->binary_path, dwo_name, folder);
}

static int open_split_file(void *context, const char *name)
{
        const struct split_places *places = context;

        if (places->finder->open_stored)
                return -ENOENT;
        for (size_t i = 0; i < places->n_stored; i++)
                if (streq(name, places->packages.items[i]))
                        return regular_file_open(name);
        return remote_mounts_open(places->finder->mounts, name, &(struct file_filter){ 0 });
}

static int list_split_places(struct split_places *places, const struct finder *finder, const struct build_id *id,
                             const char *path, const struct found_file *debug)
{
        char debug_path[PATH_MAX];

        places->finder = finder;
        if (!(places->binary_path = strdup(path)))
                return -ENOMEM;
        ARRAY_FOREACH(folder, &finder->folders)
                if (*folder != finder->cache &&
                    strings_addf(&places->packages, "%s/%s", *folder, SYMBOL_PATH(id, SYMBOL_FILE_DWP)) < 0)
                        return -ENOMEM;
        places->n_stored = places->packages.count;
        return dwp_file_paths(&places->packages, found_file_path(debug, debug_path))
                       ?: dwp_file_paths(&places->packages, path);
}

static int load_source(struct object *object, const struct found_file *binary, const struct finder *finder,
                       const struct build_id *id, const char *path)
{
        _cleanup_(found_file_done) struct found_file found =
                finder_find(finder, id, path, true, has_original_units);
        const struct found_file *debug = found.elf ? &found : binary;

        if (!elf_has_debug_section(debug->elf, DEBUG_INFO))
                return 0;

        _cleanup_close_ int dwz_fd = finder_open_dwz(finder, id, path, debug);
        int r = list_split_places(&object->split, finder, id, path, debug);
        if (r >= 0)
                r = source_index_new(debug->fd, dwz_fd,
                                     (struct split_files){ list_split_files, open_split_file, &object->split },
                                     &object->source);
        object->n_bytes += source_index_bytes(object->source);
        return r;
}

static bool has_nameless_function(const struct symbol_table *table)
{
        ARRAY_FOREACH(symbol, &table->symbols)
                if (symbol_name_is_bounds(symbol_name(table, symbol)))
                        return true;
        return false;
}

static int load_symbols(struct object *object, const struct found_file *file, const struct finder *finder,
                        const struct build_id *id, const char *path)
{
        _cleanup_(found_file_done) struct found_file debug = { 0 };
        struct symbol_table *table = &object->table;
        bool is_stripped = !has_symtab(file->elf);

        if (is_stripped)
                debug = finder_find(finder, id, path, true, has_symtab);
        object->stripped = is_stripped && !debug.elf;
        int r = elf_read_names(file->fd, debug.elf ? debug.fd : -1, basename(path), table);

        /* `strip -x` leaves a table without the static functions. */
        if (r >= 0 && !is_stripped && !has_original_units(file->elf) && has_nameless_function(table) &&
            (debug = finder_find(finder, id, path, true, is_full_debug_file)).elf) {
                symbol_table_done(table);
                r = elf_read_names(file->fd, debug.fd, basename(path), table);
        }
        object->n_bytes += symbol_table_bytes(table);
        return r;
}

/* A debug file has the addresses of the binary's segments, but not their offsets. Those are sure only for a segment
 * at the start of the file, and for the one of code if the mapping is all of it. */
static bool place_by_mapping(struct object *object, const struct mapping *mapping)
{
        GElf_Phdr code = { 0 };
        size_t count = 0;

        ARRAY_FOREACH(segment, &object->segments)
                if (segment->p_flags & PF_X && count++ == 0)
                        code = *segment;

        bool is_placed = count == 1 && object->segments.items[0].p_flags & PF_X && mapping->file_offset == 0 &&
                         code.p_offset == 0;
        for (uint64_t page_bytes = 4 * KIB; count == 1 && !is_placed && page_bytes <= 64 * KIB; page_bytes *= 4) {
                uint64_t lead_bytes = code.p_vaddr % page_bytes;

                code.p_offset = mapping->file_offset + lead_bytes;
                is_placed = ALIGN_TO(lead_bytes + code.p_memsz, page_bytes) == mapping->end - mapping->start;
        }
        code.p_filesz = code.p_memsz;
        object->segments.count = is_placed;
        if (is_placed)
                object->segments.items[0] = code;
        return is_placed;
}

int object_load(struct object *object, const struct finder *finder, const struct build_id *id,
                const struct mapping *mapping, bool with_source)
{
        const char *path = mapping->binary->path;
        _cleanup_(found_file_done) struct found_file file = finder_find(finder, id, path, false, has_layout);
        GElf_Phdr segment;

        go_names_substitute(&file, finder, id, path);
        bool lacks_binary = !file.elf;
        if (lacks_binary)
                file = finder_find(finder, id, path, true, has_symtab);
        if (!file.elf)
                return 0;
        for (int i = 0; object->segments.count < LOADED_SEGMENTS_MAX && gelf_getphdr(file.elf, i, &segment); i++)
                if (segment.p_type == PT_LOAD && array_append(&object->segments, segment) < 0)
                        return -ENOMEM;
        if (lacks_binary && !place_by_mapping(object, mapping))
                return 0;

        int r = load_symbols(object, &file, finder, id, path);
        return r >= 0 && with_source ? load_source(object, &file, finder, id, path) : r;
}

void object_done(struct object *object)
{
        jit_table_free(TAKE_PTR(object->jit));
        function_names_done(&object->functions);
        source_index_free(TAKE_PTR(object->source));
        strings_done(&object->split.packages);
        free(TAKE_PTR(object->split.binary_path));
        symbol_table_done(&object->table);
        array_done(&object->segments);
}

static const struct symbol *find_symbol(const struct object *object, uint64_t file_offset, uint64_t *ret_address)
{
        ARRAY_FOREACH(segment, &object->segments)
                if (file_offset >= segment->p_offset && file_offset - segment->p_offset < segment->p_filesz) {
                        *ret_address = file_offset - segment->p_offset + segment->p_vaddr;
                        return symbol_table_find(&object->table, *ret_address);
                }
        return NULL;
}

uint64_t object_function_number(const struct object *object, uint64_t place)
{
        const struct symbol *symbol = object->segments.count > 0 ? find_symbol(object, place, &place)
                                                                 : symbol_table_find(&object->table, place);

        return symbol ? (uint64_t)(symbol - object->table.symbols.items) + 1 : 0;
}

int object_resolve(struct object *object, uint64_t file_offset, struct symbol_frame ret[static SYMBOL_FRAMES_MAX])
{
        size_t source_bytes = source_index_bytes(object->source);
        uint64_t address = 0;
        const struct symbol *symbol = find_symbol(object, file_offset, &address);

        int count = symbol ? source_index_find(object->source, address, ret) : 0;
        object->n_bytes += source_index_bytes(object->source) - source_bytes;
        if (count > 0)
                ret[count - 1].name = ret[count - 1].system_name = symbol_name(&object->table, symbol);
        return count;
}
