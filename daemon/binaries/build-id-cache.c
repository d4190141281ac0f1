#include "binaries/build-id-cache.h"
#include "binaries/access.h"
#include "binaries/debug-search.h"

/* For the note that a binary without a build-id gets, and its headers anew. A copy may also get the names. */
#define COPY_GROWTH_BYTES (16 * BLOCK_BYTES)

bool has_debug_file(struct build_id_cache *cache, struct mapped_file *file, const struct file_facts *facts,
                    const char *path)
{
        _cleanup_(debug_file_done) struct debug_file debug = debug_file_find(cache->helpers, file, facts, path);

        return debug.file.path_fd >= 0;
}

static int extract(struct build_id_cache *cache, struct mapped_file *file, struct debug_file *debug,
                   const struct file_facts *facts, const char *path, struct names *ret)
{
        struct helper_call call = {
                .request = { .kind = ELF_REQUEST_NAMES, .id = facts->file_id, .output_id = facts->id },
                .input = file,
                .debug = debug->file.path_fd >= 0 ? &debug->file : NULL,
                .closes_inputs = true,
        };
        uint32_t quality = call.debug ? debug->quality : facts->quality;
        struct stat status;

        text_copy(call.request.file_name, sizeof(call.request.file_name), basename(path));
        _cleanup_close_ int fd = call.output_fd = memfd_create("names", MFD_CLOEXEC);
        int r = fd < 0 ? -errno : helpers_ask(cache->helpers, call, NULL);
        if (r < 0)
                return r == -ESTALE ? -ENOENT : r;
        if (fstat(fd, &status) < 0)
                return -errno;

        *ret = (struct names){ TAKE_FD(fd), (uint64_t)status.st_size, facts->id,
                               symbol_source_make(facts->owner, quality, path) };
        return 0;
}

int names_make(struct build_id_cache *cache, struct mapped_file *file, const struct file_facts *facts,
               const char *path, struct names *ret)
{
        _cleanup_(debug_file_done) struct debug_file debug = { .file = MAPPED_FILE_NONE };

        if (!access_runners_can_read(file))
                return -EACCES;
        if (facts->quality == QUALITY_STRIPPED)
                debug = debug_file_find(cache->helpers, file, facts, path);
        return extract(cache, file, &debug, facts, path, ret);
}

int names_store(struct build_id_cache *cache, const struct names *names, bool overwrites)
{
        struct symbol_write write = { names->id, SYMBOL_FILE_NAMES, names->source,
                                      names->fd, names->n_bytes,    .overwrites = overwrites };

        int r = store_write_symbols(cache->store, &write);
        cache->n_files_added += r >= 0 && names->n_bytes > 0;
        cache->n_bytes_added += r >= 0 ? names->n_bytes : 0;
        /* -EACCES is said of binaries. */
        return r == -EEXIST ? 0 : r == -EACCES ? -EPERM : r;
}

static int open_stored(int symbols_fd, const struct build_id *id, enum symbol_file file)
{
        return openat(symbols_fd, SYMBOL_PATH(id, file), O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

int names_store_from_entry(struct build_id_cache *cache, const struct build_id *id)
{
        _cleanup_close_ int symbols_fd = store_open_symbols(cache->store);
        _cleanup_(mapped_file_done) struct mapped_file file = MAPPED_FILE_NONE;
        _cleanup_(debug_file_done) struct debug_file debug = { .file = MAPPED_FILE_NONE };
        _cleanup_(names_done) struct names names = NAMES_NONE;
        struct file_facts facts = { 0 };

        int r = mapped_file_from_fd(open_stored(symbols_fd, id, SYMBOL_FILE_ELF), &file);
        facts.version = file.version;
        if (r >= 0)
                r = file_facts_read_id(&facts, &file, cache->helpers);
        if (r < 0)
                return r;
        if (memcmp(&facts.file_id, id, sizeof(*id)) != 0)
                return -ENOEXEC;

        /* The store's files have the owner of the store, which says nothing. */
        facts.owner = file.owner;
        if (facts.quality == QUALITY_STRIPPED)
                debug = debug_file_check(cache->helpers, open_stored(symbols_fd, id, SYMBOL_FILE_DEBUG), &facts);
        facts.owner = 0;
        r = extract(cache, &file, &debug, &facts, "", &names);
        /* See stored_copy_is_outdated(). */
        if (names.source.quality == QUALITY_STRIPPED)
                names.source.edition = 0;
        return r < 0 ? (r == -ENOENT ? -ENOEXEC : r) : names_store(cache, &names, false);
}

int whole_begin(struct build_id_cache *cache, enum symbol_file kind, const struct file_version *version,
                const struct file_facts *facts, const struct stored_symbols *stored, struct whole_copy *ret)
{
        *ret = (struct whole_copy){ facts->id, kind, stored->source,
                                    .max_bytes =
                                            MIN(version->size_bytes + COPY_GROWTH_BYTES + 2 * stored->names_bytes,
                                                cache->settings.file_max_bytes),
                                    .has_all_names = facts->quality >= stored->source.quality };
        return store_begin_copy(cache->store, ret);
}

int whole_finish(struct build_id_cache *cache, int open_result, struct mapped_file *file, struct copy_input input,
                 struct whole_copy *copy)
{
        /* The rest of a binary's DWARF is in its entry, but keeps its own id. */
        bool is_part = copy->file == SYMBOL_FILE_DWZ || copy->file == SYMBOL_FILE_DWP;
        struct helper_call call = { { .kind = ELF_REQUEST_COPY,
                                      .relinks = input.relinks,
                                      .id = input.id,
                                      .output_id = is_part ? input.id : copy->id,
                                      .max_bytes = copy->max_bytes },
                                    .input = file,
                                    .output_fd = copy->draft.fd,
                                    .closes_inputs = true,
                                    .while_pid = cache->while_pid };
        struct elf_reply reply = { 0 };
        struct stat status = { 0 };

        text_copy(call.request.file_name, sizeof(call.request.file_name), basename(input.path));
        int r = open_result < 0 ? open_result : helpers_ask(cache->helpers, call, &reply);
        mapped_file_done(file);
        if (r >= 0 && (fstat(copy->draft.fd, &status) < 0 || (uint64_t)status.st_size > copy->max_bytes))
                r = -EFBIG;
        copy->succeeded = r >= 0;
        copy->has_all_names &= !reply.needs_names;
        int q = store_end_copy(cache->store, copy);
        cache->n_files_added += q >= 0 && copy->file != SYMBOL_FILE_ELF;
        cache->n_bytes_added += q >= 0 ? (uint64_t)status.st_size : 0;
        return r < 0 ? r : q;
}

static int store_copy(struct build_id_cache *cache, enum symbol_file kind, struct debug_file *debug,
                      struct copy_input input, const struct file_facts *facts, const struct stored_symbols *stored)
{
        struct whole_copy copy;

        input.id = debug->id;
        return whole_begin(cache, kind, &debug->file.version, facts, stored, &copy)
                       ?: whole_finish(cache, 0, &debug->file, input, &copy);
}

/* Returns whether the store has it. Without its DWARF, it would be of no use. */
static bool store_part(struct build_id_cache *cache, enum symbol_file kind, struct debug_file *part,
                       const struct file_facts *facts, const struct stored_symbols *stored)
{
        return part->file.path_fd >= 0 && part->file.version.size_bytes <= cache->settings.file_max_bytes &&
               (stored->has[kind] ||
                store_copy(cache, kind, part, (struct copy_input){ .path = "" }, facts, stored) >= 0);
}

/* They go first, so that a copy is never linked to a file that is not there. The DWARF is that of the debug file,
 * or of the binary if that is NULL. */
static bool store_parts(struct build_id_cache *cache, struct mapped_file *file, const struct debug_file *debug,
                        const struct file_facts *facts, const char *path, const struct stored_symbols *stored)
{
        _cleanup_(dwarf_parts_done) struct dwarf_parts parts = DWARF_PARTS_NONE;

        if ((debug ? &debug->file : file)->version.size_bytes <= cache->settings.file_max_bytes)
                parts = dwarf_parts_find(cache->helpers, file, debug, facts, path);
        mapped_file_done(file);
        (void)store_part(cache, SYMBOL_FILE_DWP, &parts.dwp, facts, stored);
        return store_part(cache, SYMBOL_FILE_DWZ, &parts.dwz, facts, stored);
}

bool dwarf_parts_store(struct build_id_cache *cache, struct mapped_file *file, const struct file_facts *facts,
                       const char *path, const struct stored_symbols *stored)
{
        return store_parts(cache, file, NULL, facts, path, stored);
}

int debug_file_store(struct build_id_cache *cache, struct mapped_file *file, const struct file_facts *facts,
                     const char *path, const struct stored_symbols *stored)
{
        _cleanup_(debug_file_done) struct debug_file debug = debug_file_find(cache->helpers, file, facts, path);

        /* A build-id that the binary has lost would stay in the copy, and no reader would take that. */
        if (!debug.has_dwarf ||
            (!build_id_is_made_up(&debug.id) && memcmp(&debug.id, &facts->id, sizeof(debug.id)) != 0)) {
                mapped_file_done(file);
                return 0;
        }

        struct copy_input input = { path, .relinks = store_parts(cache, file, &debug, facts, path, stored) };
        return store_copy(cache, SYMBOL_FILE_DEBUG, &debug, input, facts, stored);
}
