#include "kernel-symbols.h"

#include <perfrec/elf.h>
#include <perfrec/file.h>
#include <perfrec/kernel-symbols.h>
#include <perfrec/own-record.h>
#include <perfrec/quantity.h>
#include <sys/utsname.h>
#include <systemd/sd-id128.h>

/* Randomization moves a kernel as a whole, by a multiple of this. */
#define KERNEL_ALIGNMENT_BYTES (64 * KIB)
#define MODULE_ALIGNMENT_BYTES 4096U

/* "[a_b]", of that or of perf's "/lib/modules/.../a-b.ko.xz". */
static char *module_tag(const char *path, char tag[static PATH_MAX])
{
        const char *name = basename(path) + (path[0] == '[');

        path_format(tag, "[%.*s]", (int)strcspn(name, ".]"), name);
        for (char *dash = tag; (dash = strchr(dash, '-'));)
                *dash = '_';
        return tag;
}

/* Gives the address by which the mapping is placed: the kernel's first label, or a module's first function. */
static int read_list(struct symbol_table *table, int fd, const struct binary *binary, bool stored,
                     uint64_t *ret_start)
{
        _cleanup_(buffer_done) struct buffer list = { 0 };
        char tag[PATH_MAX] = "";
        struct kallsyms_line line;

        int r = fd < 0 ? fd : file_read_fd(fd, KALLSYMS_MAX_BYTES, &list);
        if (r < 0)
                return r == -ENOMEM ? r : 0;
        if (binary->kind == BINARY_MODULE)
                module_tag(binary->path, tag);

        for (const char *rest = (char *)list.data; r >= 0 && kallsyms_next(&rest, &line);) {
                if (!(streq(line.owner, tag) || (stored && *tag)) || line.name[0] == '$')
                        continue;

                if (*tag ? line.is_code : streq(line.name, binary->starts_at_stext ? "_stext" : "_text"))
                        *ret_start = MIN(*ret_start, line.address);

                /* Data has no name here, and only ends the function before it. Of aliases, perf shows the last. */
                struct symbol symbol = { .start = line.address,
                                         .end = UINT64_MAX,
                                         .sizeless = true,
                                         .rank = line.is_code ? (uint32_t)table->symbols.count + 1 : 0 };
                r = symbol_table_add(table, symbol, line.is_code ? line.name : "", "");
        }
        return r;
}

/* Returns 1 if the list fits the mapping. */
static int try_list(struct symbol_table *table, int taken_fd, const struct mapping *mapping, bool stored)
{
        _cleanup_close_ int fd = taken_fd;
        uint64_t start = UINT64_MAX, shift = 0;
        bool is_kernel = mapping->binary->kind == BINARY_KERNEL;

        /* A stored module counts from its start. Without the right to see them, all addresses in /proc are 0. */
        int r = read_list(table, fd, mapping->binary, stored, &start);
        if (stored)
                shift = is_kernel ? mapping->start - start : mapping->start;
        /* A module that was loaded again since may overlap its old place, but starts on another page. */
        uint64_t latest = stored ? mapping->end : MIN(mapping->end, mapping->start + MODULE_ALIGNMENT_BYTES);
        bool fits = start != UINT64_MAX && start + shift >= mapping->start && start + shift < latest &&
                    (!is_kernel ||
                     (start != 0 && start + shift == mapping->start && shift % KERNEL_ALIGNMENT_BYTES == 0));
        if (r < 0 || !fits) {
                symbol_table_done(table);
                return r;
        }

        ARRAY_FOREACH(symbol, &table->symbols)
                symbol->start += shift;
        symbol_table_finish(table);
        /* Nothing says where the last one ends, but in a module little else follows it. */
        if (mapping->binary->kind == BINARY_KERNEL)
                table->symbols.count--;
        return 1;
}

/* perf notes no boot id. Its file is taken to be of this boot if it was written here since. */
static bool is_of_this_boot(const struct input *input)
{
        const char *boot_id = strings_value(&input->facts, FACT_BOOT_ID);
        struct utsname machine;
        struct stat status;
        sd_id128_t ours, theirs;

        if (boot_id)
                return sd_id128_get_boot(&ours) >= 0 && sd_id128_from_string(boot_id, &theirs) >= 0 &&
                       sd_id128_equal(ours, theirs);

        _cleanup_close_ int fd = input_open(input);
        return fd >= 0 && fstat(fd, &status) >= 0 && uname(&machine) >= 0 && streq(machine.nodename, input->host) &&
               timespec_to_ns(status.st_mtim) > clock_read_ns(CLOCK_REALTIME) - clock_read_ns(CLOCK_BOOTTIME);
}

/* Also in one boot, another build of a module may have taken its place. */
static bool is_running(const struct binary *binary)
{
        _cleanup_(buffer_done) struct buffer notes = { 0 };
        struct build_id id;
        char tag[PATH_MAX];

        if (binary->id.size == 0 || build_id_is_placeholder(&binary->id))
                return binary->kind == BINARY_KERNEL || binary->known_by_path;

        int length = (int)strlen(module_tag(binary->path, tag));
        const char *path = binary->kind == BINARY_KERNEL
                                   ? "/sys/kernel/notes"
                                   : PATH_FORMAT("/sys/module/%.*s/notes/.note.gnu.build-id", length - 2, tag + 1);
        return file_read(AT_FDCWD, path, MIB, &notes) >= 0 &&
               elf_notes_build_id(notes.data, notes.size, 4, &id) >= 0 &&
               memcmp(id.bytes, binary->id.bytes, sizeof(id.bytes)) == 0;
}

int kernel_symbols_load(struct symbol_table *table, const struct finder *finder, const struct symbol_site *site)
{
        const struct binary *binary = site->mapping->binary;
        int r = 0;

        ARRAY_FOREACH(folder, &finder->folders)
                if (r == 0 && binary->id.size > 0)
                        r = try_list(table, finder_open_stored(finder, *folder, &binary->id, SYMBOL_FILE_KALLSYMS),
                                     site->mapping, true);
        if (r == 0 && !finder->for_bundle && is_of_this_boot(site->input) && is_running(binary))
                r = try_list(table, open("/proc/kallsyms", O_RDONLY | O_CLOEXEC), site->mapping, false);
        return MIN(r, 0);
}
