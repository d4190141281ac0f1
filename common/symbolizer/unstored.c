/* What a bundle takes from the machine, since no store has it. */
#include "debug-unit.h"
#include "elf-symbols.h"
#include "finder.h"

#include <perfrec/elf-copy.h>
#include <perfrec/elf.h>

static bool has_symbol_table(Elf *elf)
{
        return elf_find_section(elf, SHT_SYMTAB, NULL, &(GElf_Shdr){ 0 });
}

static bool has_units(Elf *elf)
{
        return elf_has_debug_section(elf, DEBUG_INFO);
}

static bool is_debug_file(Elf *elf)
{
        return has_symbol_table(elf) && !elf_is_whole_binary(elf) && has_units(elf);
}

static bool is_package(Elf *elf)
{
        return elf_find_section(elf, SHT_PROGBITS, ".debug_cu_index", &(GElf_Shdr){ 0 });
}

static bool is_stored(const struct finder *finder, const struct build_id *id, enum symbol_file file,
                      file_test *test)
{
        _cleanup_(found_file_done) struct found_file found = finder_find_stored(finder, id, file, test);

        return found.elf;
}

static struct found_file find_debug_file(const struct finder *finder, const struct build_id *id, const char *path,
                                         file_test *test)
{
        if (is_stored(finder, id, SYMBOL_FILE_DEBUG, test) || is_stored(finder, id, SYMBOL_FILE_ELF, test))
                return (struct found_file){ 0 };
        return finder_find(finder, id, path, true, test);
}

static bool has_file(const struct finder *finder, const struct build_id *id, enum symbol_file file)
{
        ARRAY_FOREACH(folder, &finder->folders) {
                _cleanup_close_ int fd = finder_open_stored(finder, *folder, id, file);
                if (fd >= 0)
                        return true;
        }
        return false;
}

/* A package has no id, and whoever owns the binary's folder can put a link to any other there. */
static bool holds_unit_of(int package_fd, int debug_fd)
{
        _cleanup_(debug_sections_done) struct debug_sections own =
                debug_sections_read(debug_fd, false, DEBUG_SECTIONS_MAX_BYTES);
        _cleanup_(debug_sections_done) struct debug_sections split =
                debug_sections_read(package_fd, true, DEBUG_SECTIONS_MAX_BYTES);
        _cleanup_(debug_view_done) struct debug_view view = debug_view_begin(own.spans);
        struct debug_unit skeleton, unit;

        for (Dwarf_CU *handle = NULL; dwarf_get_units(view.dwarf, handle, &handle, NULL, NULL, NULL, NULL) == 0;) {
                if (!debug_unit_init(&skeleton, handle, &own) || skeleton.split_id == 0)
                        continue;

                _cleanup_(debug_view_done) struct debug_view joined = debug_unit_join(&skeleton, &split, &unit);
                if (joined.dwarf)
                        return true;
        }
        return false;
}

static int open_package(const struct finder *finder, const char *path, const struct found_file *debug)
{
        _cleanup_(strings_done) struct strings paths = { 0 };
        char debug_path[PATH_MAX];

        (void)(dwp_file_paths(&paths, path) || dwp_file_paths(&paths, found_file_path(debug, debug_path)));
        ARRAY_FOREACH(each, &paths) {
                _cleanup_close_ int fd =
                        found_file_take_fd(finder_find_at(finder, &(struct build_id){ 0 }, *each, is_package));

                if (fd >= 0 && holds_unit_of(fd, debug->fd))
                        return TAKE_FD(fd);
        }
        return -ENOENT;
}

/* Returns a descriptor of the file as a store would have it: with the id, with a table that perf reads right, and
 * linked to the file beside it. */
static int take_as_stored(struct found_file *file, const struct build_id *id, const char *path, bool relinks)
{
        _cleanup_close_ int fd = found_file_take_fd(TAKE_STRUCT(*file));
        struct build_id own;

        if (fd < 0 || elf_file_id(fd, &own) < 0)
                return -ENOENT;

        bool has_id = elf_file_build_id(fd, &own) >= 0;
        if (has_id && memcmp(own.bytes, id->bytes, sizeof(own.bytes)) != 0)
                return -ENOENT;
        if (has_id && !relinks && !elf_file_misleads_perf(fd))
                return TAKE_FD(fd);

        _cleanup_close_ int copy_fd = temporary_file_open();
        int r = elf_copy(fd, basename(path), copy_fd, &own, id, UINT64_MAX / 2);
        if (r >= 0 && relinks)
                r = elf_file_relink(copy_fd);
        return r >= 0 ? TAKE_FD(copy_fd) : has_id ? TAKE_FD(fd) : -ENOENT;
}

void finder_find_unstored(const struct finder *finder, const struct build_id *id, const char *path,
                          int ret_fds[static SYMBOL_FILE_KINDS])
{
        struct found_file files[] = { [SYMBOL_FILE_ELF] = { 0 }, [SYMBOL_FILE_DEBUG] = { 0 } };
        struct found_file *binary = &files[SYMBOL_FILE_ELF], *debug = &files[SYMBOL_FILE_DEBUG];

        for (enum symbol_file file = 0; file < SYMBOL_FILE_KINDS; file++)
                ret_fds[file] = -ENOENT;

        _cleanup_(found_file_done) struct found_file stored =
                finder_find_stored(finder, id, SYMBOL_FILE_ELF, elf_is_whole_binary);
        if (!stored.elf)
                *binary = finder_find_at(finder, id, path, elf_is_whole_binary);
        if (binary->elf)
                *debug = find_debug_file(finder, id, path, is_debug_file);
        if (!debug->elf && (stored.elf || binary->elf) && !has_symbol_table(stored.elf ?: binary->elf))
                *debug = find_debug_file(finder, id, path, has_symbol_table);

        const struct found_file *with_dwarf = debug->elf ? debug : stored.elf ? &stored : binary;
        if (with_dwarf->elf && has_units(with_dwarf->elf)) {
                if (!has_file(finder, id, SYMBOL_FILE_DWZ))
                        ret_fds[SYMBOL_FILE_DWZ] = finder_open_dwz(finder, id, path, with_dwarf);
                if (!has_file(finder, id, SYMBOL_FILE_DWP))
                        ret_fds[SYMBOL_FILE_DWP] = open_package(finder, path, with_dwarf);
        }

        bool relinks = ret_fds[SYMBOL_FILE_DWZ] >= 0;
        if (relinks && with_dwarf == &stored)
                *binary = TAKE_STRUCT(stored);
        ret_fds[SYMBOL_FILE_ELF] = take_as_stored(binary, id, path, relinks && with_dwarf != debug);
        ret_fds[SYMBOL_FILE_DEBUG] = take_as_stored(debug, id, path, relinks);
}
