#include "proc/scan-kernel.h"

#include "proc/idle-loop.h"
#include <perfrec/file.h>
#include <perfrec/kernel-symbols.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define MODULES_MAX_BYTES ((size_t)4 * 1024 * 1024)
#define MAPPINGS_MAX 200000U
#define LINES_PER_PAUSE 2048U

/* kallsyms has no sizes. Code ends at the next known address, or else after this much. */
#define TEXT_MAX_BYTES (UINT64_C(64) * 1024 * 1024)
#define BPF_PROGRAM_MAX_BYTES (UINT64_C(64) * 1024)
#define TRAMPOLINE_MAX_BYTES UINT64_C(4096)

struct module {
        const char *name;
        uint64_t start, size_bytes;
};

struct text {
        uint64_t start, end;
        bool found, is_stext;
};

static int add_mapping(struct snapshot *snapshot, enum binary_kind kind, const char *name, uint64_t start,
                       uint64_t size_bytes)
{
        if (snapshot->mappings.count >= MAPPINGS_MAX)
                return -E2BIG;

        struct binary *binary = binary_new(kind, name, snapshot->begin_ns);
        struct mapping *mapping = binary ? array_push(&snapshot->mappings) : NULL;
        if (!mapping) {
                binary_unref(binary);
                return -ENOMEM;
        }

        *mapping = (struct mapping){
                .start = start,
                .end = saturating_add(start, size_bytes),
                .file_offset = kind == BINARY_KERNEL ? start : 0,
                .prot = PROT_READ | PROT_EXEC,
                .binary = binary,
        };
        return 0;
}

/* A line is "name size uses users state address taints". */
static bool next_module(char **cursor, struct module *ret)
{
        while (*cursor) {
                char *line = strsep(cursor, "\n"), *name = strsep(&line, " ");
                const char *address = line ? strstr(line, " 0x") : NULL;
                if (!address)
                        continue;

                *ret = (struct module){ name, strtoull(address, NULL, 16), strtoull(line, NULL, 10) };
                if (ret->start != 0 && ret->size_bytes != 0)
                        return true;
        }
        return false;
}

/* Each load makes a new folder, even of a module that gets the place and the size of the last. */
static uint64_t module_inode(int root_fd, const char *name)
{
        struct stat status;

        return fstatat(root_fd, PATH_FORMAT("sys/module/%s", name), &status, 0) < 0 ? 0 : status.st_ino;
}

uint64_t scan_modules_fingerprint(int root_fd)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        struct module module;
        uint64_t hash = 0;

        if (file_read(root_fd, "proc/modules", MODULES_MAX_BYTES, &text) < 0)
                return 0;

        for (char *cursor = (char *)text.data; next_module(&cursor, &module);) {
                uint64_t marks[] = { module.start, module.size_bytes, module_inode(root_fd, module.name) };
                hash = hash_text(hash_bytes(hash, marks, sizeof(marks)), module.name);
        }
        return hash;
}

static int read_modules(int root_fd, struct snapshot *snapshot)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        struct module module;

        /* A kernel built without modules lacks the file. */
        int r = file_read(root_fd, "proc/modules", MODULES_MAX_BYTES, &text);
        if (r < 0)
                return r == -ENOENT ? 0 : r;

        for (char *cursor = (char *)text.data; r >= 0 && next_module(&cursor, &module);)
                r = add_mapping(snapshot, BINARY_MODULE, PATH_FORMAT("[%s]", module.name), module.start,
                                module.size_bytes);
        return r;
}

static int add_generated_code(struct snapshot *snapshot, const struct kallsyms_line *symbol)
{
        bool bpf = streq(symbol->owner, "[bpf]");

        if (!bpf && !startswith(symbol->owner, "[__builtin__"))
                return 0;
        return add_mapping(snapshot, bpf ? BINARY_BPF : BINARY_TRAMPOLINE, symbol->name, symbol->address,
                           startswith(symbol->name, "bpf_prog_") ? BPF_PROGRAM_MAX_BYTES : TRAMPOLINE_MAX_BYTES);
}

/* Some kernels list only _stext. Where both are listed, _text is at the same address or comes first. */
static void note_text_symbol(struct text *text, const struct kallsyms_line *symbol)
{
        if (!text->found && (streq(symbol->name, "_text") || streq(symbol->name, "_stext")))
                *text = (struct text){ .start = symbol->address,
                                       .end = saturating_add(symbol->address, TEXT_MAX_BYTES),
                                       .found = true,
                                       .is_stext = streq(symbol->name, "_stext") };
        else if (streq(symbol->name, "_etext") && symbol->address > text->start)
                text->end = symbol->address;
}

static int read_symbols(const struct kernel_scan *scan, struct snapshot *snapshot)
{
        struct idle_scan idle = { .ranges = &snapshot->idle_ranges };
        struct text text = { 0 };
        struct kallsyms_line symbol;
        char line[1024], read_buffer[4096];
        int r = 0;

        _cleanup_(fclosep) FILE *file = file_open_stream(scan->root_fd, "proc/kallsyms");
        if (!file)
                return -errno;

        /* procfs asks for reads of 1 KiB, which would be four times the calls. */
        setvbuf(file, read_buffer, _IOFBF, sizeof(read_buffer));

        for (unsigned n_lines = 1; r >= 0 && fgets_unlocked(line, sizeof(line), file); n_lines++) {
                if (n_lines % LINES_PER_PAUSE == 0 && scan->pause && !scan->pause(scan->context))
                        return -ECANCELED;
                if (!kallsyms_next(&(const char *){ line }, &symbol))
                        continue;

                if (symbol.owner[0]) {
                        r = add_generated_code(snapshot, &symbol);
                } else {
                        note_text_symbol(&text, &symbol);
                        r = idle_scan_symbol(&idle, symbol.address, symbol.name);
                }
                if (text.found && (scan->quick || text.start == 0))
                        break;
        }

        if (r < 0)
                return r;
        if (text.start == 0)
                return text.found ? -EPERM : -ENODATA;
        r = add_mapping(snapshot, BINARY_KERNEL, KERNEL_NAME, text.start, text.end - text.start);
        if (r >= 0)
                snapshot->mappings.items[snapshot->mappings.count - 1].binary->starts_at_stext = text.is_stext;
        return r;
}

static int compare_starts(const void *a, const void *b)
{
        const struct mapping *first = a, *second = b;

        return (first->start > second->start) - (first->start < second->start);
}

/* Even a module's size is only a bound: since Linux 6.4 it includes data that lies elsewhere. */
static void make_disjoint(struct snapshot *snapshot)
{
        struct mapping *mappings = snapshot->mappings.items;
        size_t n_kept = 0;

        array_sort(&snapshot->mappings, compare_starts);
        for (size_t i = 0; i < snapshot->mappings.count; i++) {
                if (i + 1 < snapshot->mappings.count)
                        mappings[i].end = MIN(mappings[i].end, mappings[i + 1].start);
                if (mappings[i].start < mappings[i].end)
                        mappings[n_kept++] = mappings[i];
                else
                        binary_unref(mappings[i].binary);
        }
        snapshot->mappings.count = n_kept;
}

int scan_kernel(const struct kernel_scan *scan, struct snapshot *snapshot)
{
        int r = read_symbols(scan, snapshot);
        if (r < 0 || scan->quick)
                array_done(&snapshot->idle_ranges);
        if (r >= 0)
                r = read_modules(scan->root_fd, snapshot);
        make_disjoint(snapshot);
        return r;
}
