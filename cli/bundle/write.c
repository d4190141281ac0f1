#include "bundle/bundle.h"
#include "bundle/jit-names.h"

#include <archive.h>
#include <archive_entry.h>
#include <perfrec/bucket.h>
#include <perfrec/feature-parse.h>
#include <perfrec/file.h>
#include <perfrec/jit.h>
#include <perfrec/kernel-symbols.h>
#include <perfrec/quantity.h>
#include <perfrec/reader.h>
#include <perfrec/runtime.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>
#include <perfrec/text.h>
#include <sys/stat.h>

#define NOTES_NAME "NOTES"
#define SCRIPT_MODE 0750
#define KERNEL_MAPPINGS_MAX 8192U
/* So much of the JITs' tables is in memory for one pass over the samples, and one table more. */
#define JIT_TABLES_BYTES (64 * MIB)

/* Without --kallsyms, a newer perf names kernel code from the machine that it runs on. */
static const char script[] =
        "#!/bin/sh\n"
        "# Opens the recording in perf. Usage: open.sh [report|script|annotate] [OPTION]...\n"
        "cd -- \"$(dirname -- \"$0\")\" || exit\n"
        "cat " NOTES_NAME " >&2\n"
        "case ${1:--} in -*) verb=report ;; *) verb=$1 && shift ;; esac\n"
        "[ \"$verb\" = annotate ] || set -- --kallsyms kallsyms \"$@\"\n"
        "exec perf --buildid-dir \"$PWD/" SYMBOL_STORE_NAME "\" \"$verb\" -i " BUNDLE_DATA " \"$@\"\n";

struct packer {
        const struct bundle_order *order;
        struct archive *archive;
        char folder[NAME_MAX + 1];
        struct build_id_list ids;
        struct u64map added; /* the symbol files, by the hash of the path */
        uint64_t unpacked_bytes;
        ARRAY(struct mapping) kernel; /* each holds a reference to its binary */
};

static void packer_done(struct packer *packer)
{
        archive_write_free(packer->archive);
        build_id_list_done(&packer->ids);
        u64map_done(&packer->added);
        ARRAY_FOREACH(mapping, &packer->kernel)
                binary_unref(mapping->binary);
        array_done(&packer->kernel);
}

static int archive_failure(struct archive *archive)
{
        return archive_errno(archive) > 0 ? -archive_errno(archive) : -EIO;
}

static int begin_member(struct packer *packer, const char *name, mode_t mode, uint64_t n_bytes)
{
        struct archive_entry *entry = archive_entry_new();
        if (!entry)
                return -ENOMEM;

        packer->unpacked_bytes += BUNDLE_MEMBER_OVERHEAD_BYTES + n_bytes;
        archive_entry_set_pathname(entry, PATH_FORMAT("%s/%s", packer->folder, name));
        archive_entry_set_mode(entry, S_IFREG | mode);
        archive_entry_set_size(entry, (la_int64_t)n_bytes);
        archive_entry_set_mtime(entry, time(NULL), 0);
        int r = archive_write_header(packer->archive, entry);
        archive_entry_free(entry);
        return r < ARCHIVE_WARN ? archive_failure(packer->archive) : 0;
}

static int write_bytes(struct packer *packer, const void *data, size_t n_bytes)
{
        if (atomic_load(packer->order->cancel))
                return -ECANCELED;
        return n_bytes > 0 && archive_write_data(packer->archive, data, n_bytes) < 0
                       ? archive_failure(packer->archive)
                       : 0;
}

static int add_text(struct packer *packer, const char *name, mode_t mode, const void *text, size_t n_bytes)
{
        return begin_member(packer, name, mode, n_bytes) ?: write_bytes(packer, text, n_bytes);
}

static int add_notes(struct packer *packer)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        ARRAY_FOREACH(note, packer->order->notes) {
                text_append_distinct(&text, *note);
                buffer_append(&text, "\n", 1);
        }
        return buffer_status(&text) ?: add_text(packer, NOTES_NAME, STORE_FILE_MODE, text.data, text.size);
}

static int add_file(struct packer *packer, const char *name, int fd)
{
        char block[64 * 1024];
        struct stat status;

        if (fstat(fd, &status) < 0)
                return -errno;
        uint64_t size_bytes = (uint64_t)status.st_size;

        int r = begin_member(packer, name, STORE_FILE_MODE, size_bytes);
        for (uint64_t offset = 0; r >= 0 && offset < size_bytes; offset += sizeof(block)) {
                size_t n_bytes = MIN(sizeof(block), size_bytes - offset);
                r = file_pread_all(fd, block, n_bytes, offset) ?: write_bytes(packer, block, n_bytes);
        }
        return r;
}

static int open_in_folder(const char *folder, const struct build_id *id, enum symbol_file file)
{
        _cleanup_close_ int folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);

        return folder_fd < 0 ? -errno : symbol_store_open(folder_fd, id, file);
}

/* An empty file counts as none. */
static int open_symbols(const struct packer *packer, const struct build_id *id, enum symbol_file file)
{
        struct stat status;

        ARRAY_FOREACH(folder, packer->order->symbol_folders) {
                _cleanup_close_ int fd = open_in_folder(*folder, id, file);

                if (fd < 0 ? fd != -ENOENT && fd != -ENOTDIR : fstat(fd, &status) < 0 || status.st_size > 0)
                        return TAKE_FD(fd);
        }
        return -ENOENT;
}

/* Only the first file of each id and kind is added. The descriptor may be an error. */
static int add_symbol_file(struct packer *packer, const struct build_id *id, enum symbol_file file, int fd)
{
        const char *name = PATH_FORMAT(SYMBOL_STORE_NAME "/%s", SYMBOL_PATH(id, file));
        uint64_t key = hash_text(0, name);

        if (fd == -ENOENT || u64map_get(&packer->added, key))
                return 0;
        return fd < 0 ? fd : u64map_put(&packer->added, key, true) ?: add_file(packer, name, fd);
}

/* A file from the disk must not make the bundle one that is refused, however well it compresses. Returns 1 if it is
 * left out for that. */
static int add_unstored_file(struct packer *packer, const struct build_id_entry *entry, enum symbol_file file,
                             int fd)
{
        uint64_t limit_bytes = BUNDLE_UNPACKED_BASE_BYTES +
                               (uint64_t)archive_filter_bytes(packer->archive, -1) * BUNDLE_UNPACKED_RATIO;
        struct stat status;

        if (fd < 0 || fstat(fd, &status) < 0)
                return 0;
        if (packer->unpacked_bytes + BUNDLE_MEMBER_OVERHEAD_BYTES + (uint64_t)status.st_size <= limit_bytes &&
            packer->added.count + 2 * packer->ids.entries.count < BUNDLE_MEMBERS_MAX)
                return add_symbol_file(packer, &entry->id, file, fd);
        return strings_addf(packer->order->notes, "The bundle has no room for %s%s (%s)",
                            file == SYMBOL_FILE_ELF     ? ""
                            : file == SYMBOL_FILE_DEBUG ? "the debug file of "
                                                        : "a part of the DWARF of ",
                            entry->path, FORMAT_SIZE((uint64_t)status.st_size))
                       ?: 1;
}

static int add_unstored(struct packer *packer, const struct build_id_entry *entry)
{
        static const enum symbol_file files[] = { SYMBOL_FILE_ELF, SYMBOL_FILE_DEBUG, SYMBOL_FILE_DWZ,
                                                  SYMBOL_FILE_DWP };
        int fds[SYMBOL_FILE_KINDS], r = 0;

        if (entry->kernel || entry->path[0] != '/' || build_id_is_jit(&entry->id))
                return 0;
        symbolizer_open_unstored(packer->order->symbolizer, &entry->id, entry->path, fds);
        /* Each is of little use without those before it, and the stored names are better then. */
        for (size_t i = 0; i < ELEMENTSOF(files); i++) {
                _cleanup_close_ int fd = fds[files[i]];

                r = r ?: add_unstored_file(packer, entry, files[i], fd);
        }
        return MIN(r, 0);
}

static void read_jit_names(const struct packer *packer, struct jit_names *names, const struct build_id *id)
{
        _cleanup_close_ int jit_fd = build_id_is_jit(id) ? open_symbols(packer, id, SYMBOL_FILE_JIT) : -ENOENT;

        if (jit_fd >= 0)
                (void)jit_names_add(names, id, jit_fd);
        ARRAY_FOREACH(folder, packer->order->symbol_folders) {
                _cleanup_close_ int fd =
                        build_id_is_function_table(id) ? open_in_folder(*folder, id, SYMBOL_FILE_JIT) : -ENOENT;

                if (fd >= 0)
                        (void)jit_names_add(names, id, fd);
        }
}

static int add_made_file(struct packer *packer, const struct jit_names *names, const struct build_id *id,
                         enum symbol_file file)
{
        _cleanup_close_ int fd = jit_names_make(names, id, file);

        return fd >= 0 || build_id_is_function_table(id) ? add_symbol_file(packer, id, file, fd) : 0;
}

/* Of the JITs from this entry on that fit into memory together. Moves the index past them. */
static int add_some_jit_names(struct packer *packer, size_t *index)
{
        _cleanup_(jit_names_done) struct jit_names names = { 0 };
        const struct build_id_entry *entries = packer->ids.entries.items;
        struct error ignored = { 0 };
        size_t first = *index;

        for (; *index < packer->ids.entries.count && names.n_bytes < JIT_TABLES_BYTES; ++*index)
                read_jit_names(packer, &names, &entries[*index].id);

        int r = jit_names_follow(&names, packer->order->data_fd, &ignored);
        if (r < 0)
                return names.function_tables.count > 0 ? r : 0;
        for (size_t i = first; r >= 0 && i < *index; i++)
                r = add_made_file(packer, &names, &entries[i].id, SYMBOL_FILE_DEBUG)
                            ?: add_made_file(packer, &names, &entries[i].id, SYMBOL_FILE_JIT);
        return r;
}

/* They take the place of the store's, which version 0.1.0 did not make at all. Where a JIT's cannot be made, the
 * store's is added later. */
static int add_jit_names(struct packer *packer)
{
        int r = 0;

        for (size_t index = 0; r >= 0 && index < packer->ids.entries.count;)
                r = add_some_jit_names(packer, &index);
        return r;
}

/* The disk comes first, since a debug file from there takes the place of the stored names. */
static int add_symbols(struct packer *packer)
{
        int r = 0;

        ARRAY_FOREACH(entry, &packer->ids.entries)
                r = r ?: add_unstored(packer, entry);
        ARRAY_FOREACH(entry, &packer->ids.entries)
                for (enum symbol_file file = 0; r >= 0 && file < SYMBOL_FILE_KINDS; file++) {
                        _cleanup_close_ int fd =
                                symbol_file_is_shared(file) ? open_symbols(packer, &entry->id, file) : -ENOENT;

                        r = add_symbol_file(packer, &entry->id, file, fd);
                }
        return r;
}

static int note_kernel_mapping(struct packer *packer, const struct record_mmap2 *record)
{
        bool has_id = record->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID;
        struct build_id id = build_id_make(record->id, has_id ? record->id_size : 0);
        bool is_kernel = startswith(record->path, KERNEL_NAME);

        ARRAY_FOREACH(known, &packer->kernel)
                if (known->start == record->start && memcmp(&known->binary->id, &id, sizeof(id)) == 0)
                        return 0;
        if (packer->kernel.count >= KERNEL_MAPPINGS_MAX)
                return -E2BIG;

        _cleanup_(binary_unrefp) struct binary *binary =
                binary_new(is_kernel ? BINARY_KERNEL : BINARY_MODULE, record->path, 0);
        struct mapping *mapping = binary ? array_push(&packer->kernel) : NULL;
        if (!mapping)
                return -ENOMEM;
        binary->starts_at_stext = endswith(record->path, "_stext");
        binary_settle(binary, &id);
        *mapping = (struct mapping){ .start = record->start,
                                     .end = saturating_add(record->start, record->length),
                                     .file_offset = record->file_offset,
                                     .binary = TAKE_PTR(binary) };
        return 0;
}

static int read_needs(struct packer *packer, struct error *error)
{
        _cleanup_(reader_freep) struct reader *reader = NULL;
        struct reader_record record;

        int r = reader_open_fd(packer->order->data_fd, READER_FILE_ORDER, &reader, error);
        if (r < 0)
                return r;
        r = feature_parse_build_ids(&reader_file(reader)->features, &packer->ids);
        for (r = r == -ENODATA ? 0 : r; r >= 0 && (r = reader_next(reader, &record, error)) > 0;)
                if (record.header->type == PERF_RECORD_MMAP2 && record_in_kernel(record.header))
                        r = note_kernel_mapping(packer, (const void *)record.header);
        return r;
}

/* One kallsyms cannot tell apart two modules that were at one address in turn. */
static bool is_contested(const struct packer *packer, const struct mapping *mapping)
{
        ARRAY_FOREACH(other, &packer->kernel)
                if (other != mapping && other->binary->kind == mapping->binary->kind &&
                    ((other->start < mapping->end && mapping->start < other->end) ||
                     streq(other->binary->path, mapping->binary->path)))
                        return true;
        return false;
}

static int place_symbols(const struct packer *packer, const struct mapping *mapping, struct buffer *kallsyms)
{
        _cleanup_(buffer_done) struct buffer stored = { 0 };

        if (mapping->binary->id.size == 0 || is_contested(packer, mapping))
                return 0;
        _cleanup_close_ int fd = open_symbols(packer, &mapping->binary->id, SYMBOL_FILE_KALLSYMS);
        int r = fd < 0 ? fd : file_read_fd(fd, KALLSYMS_MAX_BYTES, &stored);
        if (r >= 0)
                r = kernel_symbols_place((char *)stored.data, mapping, kallsyms);
        return r == -ENOENT || r == -EBADMSG ? 0 : r;
}

static int add_kallsyms(struct packer *packer)
{
        _cleanup_(buffer_done) struct buffer kallsyms = { 0 };
        int r = 0;

        ARRAY_FOREACH(mapping, &packer->kernel)
                if (r >= 0 && mapping->binary->kind == BINARY_KERNEL)
                        r = place_symbols(packer, mapping, &kallsyms);
        ARRAY_FOREACH(mapping, &packer->kernel)
                if (r >= 0 && mapping->binary->kind == BINARY_MODULE)
                        r = place_symbols(packer, mapping, &kallsyms);
        return r < 0 ? r : add_text(packer, "kallsyms", STORE_FILE_MODE, kallsyms.data, kallsyms.size);
}

static void name_folder(struct packer *packer)
{
        const char *name = basename(packer->order->target);
        size_t length = strlen(name) - (endswith(name, BUNDLE_SUFFIX) ? strlen(BUNDLE_SUFFIX) : 0);

        /* Without the suffix, the folder would collide with the bundle itself. */
        if (!endswith(name, BUNDLE_SUFFIX) || *name == '.' || *name == '-')
                snprintf(packer->folder, sizeof(packer->folder), "perfrec-bundle");
        else
                snprintf(packer->folder, sizeof(packer->folder), "%.*s", (int)length, name);
}

static int begin_archive(struct packer *packer, int fd)
{
        struct archive *archive = packer->archive = archive_write_new();
        if (!archive)
                return -ENOMEM;

        return archive_write_set_format_gnutar(archive) || archive_write_add_filter_zstd(archive) ||
                               archive_write_open_fd(archive, fd)
                       ? archive_failure(archive)
                       : 0;
}

int bundle_write(const struct bundle_order *order, int fd, struct error *error)
{
        _cleanup_(packer_done) struct packer packer = { .order = order };

        name_folder(&packer);
        int r = read_needs(&packer, error);
        if (r >= 0)
                r = begin_archive(&packer, fd);
        if (r >= 0)
                r = add_text(&packer, BUNDLE_VERSION_NAME, STORE_FILE_MODE, BUNDLE_VERSION, strlen(BUNDLE_VERSION));
        if (r >= 0)
                r = add_text(&packer, "open.sh", SCRIPT_MODE, script, strlen(script));
        if (r >= 0)
                r = add_file(&packer, BUNDLE_DATA, order->data_fd);
        if (r >= 0)
                r = add_jit_names(&packer);
        if (r >= 0)
                r = add_symbols(&packer);
        if (r >= 0)
                r = add_kallsyms(&packer);
        if (r >= 0)
                r = add_notes(&packer);
        if (r >= 0 && archive_write_close(packer.archive) != ARCHIVE_OK)
                r = archive_failure(packer.archive);
        return r < 0 ? error_set(error, r, "Cannot make the bundle %s: %m", order->target) : 0;
}
