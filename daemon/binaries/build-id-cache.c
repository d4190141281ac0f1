#include "binaries/build-id-cache.h"
#include "binaries/access.h"

#define DEBUG_FOLDER "/usr/lib/debug"
/* For the note that a binary without a build-id gets, and its headers anew. A copy may also get the names. */
#define COPY_GROWTH_BYTES (16 * BLOCK_BYTES)

struct debug_file {
        struct mapped_file file;
        uint32_t quality;
        bool has_dwarf;
};

static void debug_file_done(struct debug_file *debug)
{
        mapped_file_done(&debug->file);
}

static int read_facts(struct build_id_cache *cache, struct mapped_file *file, struct elf_reply *ret)
{
        return helpers_ask(cache->helpers,
                           (struct helper_call){ { .kind = ELF_REQUEST_FILE_ID }, .input = file, .output_fd = -1 },
                           ret);
}

/* Takes over the descriptor, which may be negative. */
static bool try_debug_file(struct build_id_cache *cache, int path_fd, const struct file_facts *facts,
                           struct debug_file *debug)
{
        struct elf_reply reply;

        if (mapped_file_from_fd(path_fd, &debug->file) < 0 ||
            (debug->file.owner != 0 && debug->file.owner != facts->owner) ||
            read_facts(cache, &debug->file, &reply) < 0 ||
            memcmp(&reply.id, &facts->file_id, sizeof(reply.id)) != 0 || reply.debug.n_symbols == 0) {
                debug_file_done(debug);
                return false;
        }
        debug->quality = symbol_quality(reply.debug.n_symbols, reply.debug.has_dwarf);
        debug->has_dwarf = reply.debug.has_dwarf;
        return true;
}

/* In the places where gdb looks, under the process's root and then under ours. */
static struct debug_file find_debug_file(struct build_id_cache *cache, struct mapped_file *file,
                                         const struct file_facts *facts, const char *path)
{
        _cleanup_close_ int own_root_fd = open("/", O_PATH | O_CLOEXEC);
        int root_fd = file->root_fd >= 0 ? file->root_fd : own_root_fd;
        struct debug_file debug = { .file = MAPPED_FILE_NONE };
        struct elf_reply reply = { 0 };

        if (facts->has_debug_link)
                (void)read_facts(cache, file, &reply);

        const char *id = BUILD_ID_TEXT(&facts->file_id), *link = reply.debug.link, *name = basename(path);
        const char *folder = PATH_FORMAT("%.*s", (int)(name - path), path);
        /* The last two are beside the binary, whose folder may be anything under another root. */
        const char *paths[] = {
                PATH_FORMAT(DEBUG_FOLDER "/.build-id/%.2s/%s.debug", id, id + 2),
                PATH_FORMAT(DEBUG_FOLDER "%s%s", folder, link),
                PATH_FORMAT("%s.debug/%s", folder, link),
                streq(link, name) ? "" : PATH_FORMAT("%s%s", folder, link),
        };
        size_t n_paths = *link && !strchr(link, '/') ? ELEMENTSOF(paths) : 1;

        for (size_t i = 0; i < n_paths; i++)
                if (try_debug_file(cache, access_open_in_root(root_fd, paths[i], file, name), facts, &debug) ||
                    (i < 2 &&
                     try_debug_file(cache, access_open_in_root(own_root_fd, paths[i], file, name), facts, &debug)))
                        break;
        return debug;
}

bool has_debug_file(struct build_id_cache *cache, struct mapped_file *file, const struct file_facts *facts,
                    const char *path)
{
        _cleanup_(debug_file_done) struct debug_file debug = find_debug_file(cache, file, facts, path);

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
                debug = find_debug_file(cache, file, facts, path);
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
                try_debug_file(cache, open_stored(symbols_fd, id, SYMBOL_FILE_DEBUG), &facts, &debug);
        facts.owner = 0;
        r = extract(cache, &file, &debug, &facts, "", &names);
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

int whole_finish(struct build_id_cache *cache, int open_result, struct mapped_file *file, const char *path,
                 struct whole_copy *copy)
{
        struct helper_call call = { { .kind = ELF_REQUEST_COPY, .id = copy->id, .max_bytes = copy->max_bytes },
                                    .input = file,
                                    .output_fd = copy->draft.fd,
                                    .closes_inputs = true,
                                    .while_pid = cache->while_pid };
        struct stat status = { 0 };

        text_copy(call.request.file_name, sizeof(call.request.file_name), basename(path));
        int r = open_result < 0 ? open_result : helpers_ask(cache->helpers, call, NULL);
        mapped_file_done(file);
        if (r >= 0 && (fstat(copy->draft.fd, &status) < 0 || (uint64_t)status.st_size > copy->max_bytes))
                r = -EFBIG;
        copy->succeeded = r >= 0;
        int q = store_end_copy(cache->store, copy);
        cache->n_files_added += q >= 0 && copy->file == SYMBOL_FILE_DEBUG;
        cache->n_bytes_added += q >= 0 ? (uint64_t)status.st_size : 0;
        return r < 0 ? r : q;
}

int debug_file_store(struct build_id_cache *cache, struct mapped_file *file, const struct file_facts *facts,
                     const char *path, const struct stored_symbols *stored)
{
        _cleanup_(debug_file_done) struct debug_file debug = find_debug_file(cache, file, facts, path);
        struct whole_copy copy;

        mapped_file_done(file);
        if (!debug.has_dwarf)
                return 0;
        return whole_begin(cache, SYMBOL_FILE_DEBUG, &debug.file.version, facts, stored, &copy)
                       ?: whole_finish(cache, 0, &debug.file, path, &copy);
}
