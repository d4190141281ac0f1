#include "demangler.h"
#include "kernel-symbols.h"
#include "object.h"

#include <perfrec/elf.h>
#include <perfrec/file.h>
#include <perfrec/jit.h>
#include <perfrec/quantity.h>
#include <perfrec/runtime.h>
#include <pthread.h>

/* Beside the tables that are in use. */
#define CACHE_MAX_BYTES (512 * MIB)
#define HELD_MAX_BYTES (CACHE_MAX_BYTES / 2)

/* The tables of one binary, which stay empty if nothing was found. */
struct cached {
        uint64_t key;
        struct cached *older, *newer;
        struct object object;
        bool is_held;
        bool timed_out;                     /* a place in which it was sought did not answer */
        uint64_t stored_bytes, n_refreshes; /* when it was last compared with the folders */
};

struct symbolizer {
        const struct symbolizer_options *options;
        pthread_mutex_t lock;
        struct finder finder;
        struct u64map cache;
        struct cached ring; /* `newer` is the oldest, and `older` the newest */
        size_t cached_bytes, held_bytes;
        uint64_t n_refreshes;
        char names[SYMBOL_FRAMES_MAX][SYMBOL_NAME_MAX_BYTES];
};

int symbolizer_new(const struct symbolizer_options *options, struct symbolizer **ret)
{
        _cleanup_(symbolizer_freep) struct symbolizer *symbolizer = calloc(1, sizeof(*symbolizer));
        if (!symbolizer)
                return -ENOMEM;

        symbolizer->options = options;
        pthread_mutex_init(&symbolizer->lock, NULL);
        symbolizer->ring.older = symbolizer->ring.newer = &symbolizer->ring;
        int r = finder_init(&symbolizer->finder, options);
        if (r >= 0)
                *ret = TAKE_PTR(symbolizer);
        return r;
}

void symbolizer_lock(struct symbolizer *symbolizer)
{
        pthread_mutex_lock(&symbolizer->lock);
}

void symbolizer_unlock(struct symbolizer *symbolizer)
{
        pthread_mutex_unlock(&symbolizer->lock);
}

static void leave_ring(struct cached *entry)
{
        entry->older->newer = entry->newer;
        entry->newer->older = entry->older;
}

static void drop(struct symbolizer *symbolizer, struct cached *entry)
{
        leave_ring(entry);
        u64map_remove(&symbolizer->cache, entry->key);
        symbolizer->cached_bytes -= sizeof(*entry) + entry->object.n_bytes;
        object_done(&entry->object);
        free(entry);
}

void symbolizer_reset(struct symbolizer *symbolizer)
{
        while (symbolizer->cache.count > 0)
                drop(symbolizer, symbolizer->ring.newer);
        remote_mounts_reset(symbolizer->finder.mounts);
}

void symbolizer_refresh(struct symbolizer *symbolizer)
{
        symbolizer->n_refreshes++;
}

void symbolizer_open_unstored(struct symbolizer *symbolizer, const struct build_id *id, const char *path,
                              int ret_fds[static SYMBOL_FILE_KINDS])
{
        finder_find_unstored(&symbolizer->finder, id, path, ret_fds);
}

void symbolizer_free(struct symbolizer *symbolizer)
{
        if (!symbolizer)
                return;

        U64MAP_FOREACH(slot, &symbolizer->cache)
                object_done(&((struct cached *)u64map_pointer(slot->value))->object);
        u64map_done_free(&symbolizer->cache);
        finder_done(&symbolizer->finder);
        free(symbolizer);
}

static bool binary_has_language_frames(const struct binary *binary)
{
        return binary->kind == BINARY_ANONYMOUS && build_id_is_function_table(&binary->id);
}

static uint64_t key_of(const struct symbol_site *site, bool with_source)
{
        const struct binary *binary = site->mapping->binary;
        const uint64_t place[] = { site->input->boot, site->mapping->start };
        uint64_t key = hash_text(hash_bytes(0, &binary->id, sizeof(binary->id)), binary->path);

        if (binary->kind == BINARY_FILE)
                return key + with_source;
        return binary->kind == BINARY_ANONYMOUS ? key : hash_bytes(key, place, sizeof(place));
}

static int load_jit(const struct finder *finder, const struct build_id *id, struct object *object)
{
        ARRAY_FOREACH(folder, &finder->folders) {
                _cleanup_close_ int fd = finder_open_stored(finder, *folder, id, SYMBOL_FILE_JIT);

                int r = fd < 0 ? fd : jit_table_read(fd, &object->jit);
                if (r >= 0)
                        object->n_bytes = jit_table_bytes(object->jit);
                if (r >= 0 || r == -ENOMEM)
                        return r;
        }
        return 0;
}

static int load_functions(const struct finder *finder, const struct build_id *id, struct object *object)
{
        ARRAY_FOREACH(folder, &finder->folders) {
                _cleanup_close_ int fd = finder_open_stored(finder, *folder, id, SYMBOL_FILE_JIT);

                if (fd >= 0 && function_names_read(&object->functions, fd) == -ENOMEM)
                        return -ENOMEM;
        }
        object->n_bytes = function_names_bytes(&object->functions);
        return 0;
}

/* The id of what is at the path now still leads to its debug file. */
static struct build_id id_of(const struct symbolizer *symbolizer, const struct binary *binary)
{
        struct build_id id = binary->id;

        if (binary->kind == BINARY_FILE && binary->known_by_path)
                finder_read_id(&symbolizer->finder, binary->path, &id);
        return id;
}

static int load(struct symbolizer *symbolizer, const struct symbol_site *site, bool with_source,
                struct object *object)
{
        const struct binary *binary = site->mapping->binary;
        struct build_id id = id_of(symbolizer, binary);

        if (binary_has_language_frames(binary))
                return load_functions(&symbolizer->finder, &id, object);
        if (binary->kind == BINARY_ANONYMOUS)
                return load_jit(&symbolizer->finder, &id, object);
        if (binary->kind != BINARY_FILE) {
                int r = kernel_symbols_load(&object->table, &symbolizer->finder, site);

                object->n_bytes = symbol_table_bytes(&object->table);
                return r;
        }
        return object_load(object, &symbolizer->finder, &id, site->mapping, with_source);
}

/* Generated code gets more names as it runs, and a file's may be stored after its first samples. */
static bool is_outdated(const struct symbolizer *symbolizer, struct cached *entry, const struct binary *binary)
{
        if (entry->n_refreshes == symbolizer->n_refreshes)
                return false;
        entry->n_refreshes = symbolizer->n_refreshes;
        if (entry->object.segments.count > 0 && !entry->object.stripped)
                return false;
        return finder_stored_bytes(&symbolizer->finder, &binary->id) != entry->stored_bytes;
}

static void make_room(struct symbolizer *symbolizer)
{
        for (struct cached *entry = symbolizer->ring.newer, *next;
             entry != &symbolizer->ring && symbolizer->cached_bytes > CACHE_MAX_BYTES; entry = next) {
                next = entry->newer;
                if (!entry->is_held)
                        drop(symbolizer, entry);
        }
}

/* NULL without memory. */
static struct cached *entry_of(struct symbolizer *symbolizer, const struct symbol_site *site, bool with_source)
{
        struct cached *ring = &symbolizer->ring;
        uint64_t key = key_of(site, with_source);
        struct cached *entry = u64map_get_pointer(&symbolizer->cache, key);
        int r = 0;

        if (entry && is_outdated(symbolizer, entry, site->mapping->binary))
                drop(symbolizer, TAKE_PTR(entry));
        if (entry) {
                leave_ring(entry);
        } else {
                make_room(symbolizer);
                entry = u64map_ensure(&symbolizer->cache, key, sizeof(*entry));
                if (!entry)
                        return NULL;
                entry->key = key;
                entry->n_refreshes = symbolizer->n_refreshes;
                entry->stored_bytes = finder_stored_bytes(&symbolizer->finder, &site->mapping->binary->id);
                uint64_t n_timeouts = remote_mounts_count_timeouts(symbolizer->finder.mounts);
                r = load(symbolizer, site, with_source, &entry->object);
                entry->timed_out = remote_mounts_count_timeouts(symbolizer->finder.mounts) > n_timeouts;
                symbolizer->cached_bytes += sizeof(*entry) + entry->object.n_bytes;
        }

        entry->newer = ring;
        entry->older = ring->older;
        ring->older->newer = entry;
        ring->older = entry;
        if (r >= 0)
                return entry;
        drop(symbolizer, entry);
        return NULL;
}

static int name_only(const char *name, struct symbol_frame *ret)
{
        *ret = (struct symbol_frame){ .name = name, .system_name = name };
        return *name != '\0';
}

static bool is_unidentified_file(const struct binary *binary)
{
        return binary->kind == BINARY_FILE &&
               (binary->id.size > 0 ? build_id_is_placeholder(&binary->id) : !binary->known_by_path);
}

int symbolizer_open_binary(struct symbolizer *symbolizer, const struct binary *binary)
{
        if (binary->kind != BINARY_FILE || is_unidentified_file(binary))
                return -ENOENT;

        struct build_id id = id_of(symbolizer, binary);
        return finder_open_binary(&symbolizer->finder, &id, binary->path);
}

int symbolizer_open_debug_frame(struct symbolizer *symbolizer, const struct binary *binary)
{
        if (binary->kind != BINARY_FILE || is_unidentified_file(binary))
                return -ENOENT;

        struct build_id id = id_of(symbolizer, binary);
        return finder_open_debug_frame(&symbolizer->finder, &id, binary->path);
}

static int resolve(struct symbolizer *symbolizer, const struct symbol_site *site, bool with_source,
                   struct symbol_frame *ret)
{
        const struct mapping *mapping = site->mapping;
        const struct binary *binary = mapping->binary;

        if (binary->kind == BINARY_BPF || binary->kind == BINARY_TRAMPOLINE)
                return name_only(binary->path, ret);
        if ((binary->kind == BINARY_ANONYMOUS && !build_id_is_jit(&binary->id)) || is_unidentified_file(binary))
                return 0;

        struct cached *entry = entry_of(symbolizer, site, with_source);
        if (!entry)
                return -ENOMEM;

        struct object *object = &entry->object;
        if (binary->kind == BINARY_ANONYMOUS)
                return object->jit ? name_only(jit_table_find(object->jit, site->address, site->time_ns) ?: "", ret)
                                   : 0;
        if (binary->kind == BINARY_FILE) {
                size_t n_bytes = object->n_bytes;

                int count = object_resolve(object, site->address - mapping->start + mapping->file_offset, ret);
                symbolizer->cached_bytes += object->n_bytes - n_bytes;
                return count;
        }

        const struct symbol *symbol = symbol_table_find(&object->table, site->address);
        return symbol ? name_only(symbol_name(&object->table, symbol), ret) : 0;
}

/* As function_names_find(), or -ENOMEM. */
static int find_language_frame(struct symbolizer *symbolizer, const struct symbol_site *site,
                               struct source_place *ret)
{
        const struct cached *entry = entry_of(symbolizer, site, false);
        uint64_t file_offset = site->address - site->mapping->start + site->mapping->file_offset;

        return entry ? function_names_find(&entry->object.functions, file_offset, ret) : -ENOMEM;
}

static int resolve_language_frame(struct symbolizer *symbolizer, const struct symbol_site *site,
                                  struct symbol_frame *ret)
{
        struct source_place place;

        int r = find_language_frame(symbolizer, site, &place);
        if (r < 0)
                return r == -ENOMEM ? r : 0;

        *ret = (struct symbol_frame){ place.name, place.name, *place.file ? place.file : NULL, place.line,
                                      place.start_line };
        return 1;
}

static int resolve_as(struct symbolizer *symbolizer, const struct symbolizer_options *options,
                      const struct symbol_site *site, struct symbol_frame *ret)
{
        if (binary_has_language_frames(site->mapping->binary))
                return resolve_language_frame(symbolizer, site, ret);

        int count = resolve(symbolizer, site, !options->no_inline, ret);
        for (int i = 0; i < count; i++)
                ret[i].name = options->no_demangle ? ret[i].system_name
                                                   : demangle(ret[i].system_name, symbolizer->names[i]);
        return count;
}

int symbolizer_resolve(struct symbolizer *symbolizer, const struct symbol_site *site,
                       struct symbol_frame ret[static SYMBOL_FRAMES_MAX])
{
        return resolve_as(symbolizer, symbolizer->options, site, ret);
}

int symbolizer_resolve_fully(struct symbolizer *symbolizer, const struct symbol_site *site,
                             struct symbol_frame ret[static SYMBOL_FRAMES_MAX])
{
        return resolve_as(symbolizer, &(struct symbolizer_options){ 0 }, site, ret);
}

int symbolizer_find_jit_name(struct symbolizer *symbolizer, const struct symbol_site *site, const char **ret,
                             uint64_t *ret_until_ns)
{
        const struct jit_table *table = NULL;

        if (build_id_is_jit(&site->mapping->binary->id)) {
                const struct cached *entry = entry_of(symbolizer, site, false);
                if (!entry)
                        return -ENOMEM;
                table = entry->object.jit;
        }
        *ret = (table ? jit_table_find(table, site->address, site->time_ns) : NULL) ?: "";
        *ret_until_ns = table ? jit_table_next_change_ns(table, site->address, site->time_ns) : TIME_NEVER;
        return 0;
}

int symbolizer_hold_symbols(struct symbolizer *symbolizer, const struct symbol_site *site,
                            const struct object **ret)
{
        const struct binary *binary = site->mapping->binary;
        struct cached *entry = u64map_get_pointer(&symbolizer->cache, key_of(site, false));
        bool has_only_symbols = binary->kind == BINARY_FILE
                                        ? symbolizer->options->no_inline && !is_unidentified_file(binary)
                                        : binary->kind == BINARY_KERNEL || binary->kind == BINARY_MODULE;

        if (has_only_symbols && !(entry && entry->is_held) && symbolizer->held_bytes < HELD_MAX_BYTES) {
                if (!(entry = entry_of(symbolizer, site, false)))
                        return -ENOMEM;
                entry->is_held = true;
                symbolizer->held_bytes += sizeof(*entry) + entry->object.n_bytes;
        }
        *ret = has_only_symbols && entry && entry->is_held ? &entry->object : NULL;
        return 0;
}

void symbolizer_release_symbols(struct symbolizer *symbolizer)
{
        for (struct cached *entry = symbolizer->ring.newer; entry != &symbolizer->ring; entry = entry->newer)
                entry->is_held = false;
        symbolizer->held_bytes = 0;
}

int symbolizer_explain(struct symbolizer *symbolizer, const struct symbol_site *site)
{
        const struct binary *binary = site->mapping->binary;

        if (binary->kind == BINARY_BPF || binary->kind == BINARY_TRAMPOLINE)
                return NAMES_NOT_MISSING;
        if (binary_has_language_frames(binary)) {
                int r = find_language_frame(symbolizer, site, &(struct source_place){ 0 });

                return r == -ENOMEM ? r : r == -ENOENT ? NAMES_NO_FUNCTION_TABLE : NAMES_NOT_MISSING;
        }
        if (binary->kind == BINARY_ANONYMOUS)
                return NAMES_NO_JIT_MAP;
        if (is_unidentified_file(binary))
                return NAMES_NO_BUILD_ID;

        const struct cached *entry = entry_of(symbolizer, site, !symbolizer->options->no_inline);
        if (!entry)
                return -ENOMEM;

        const struct object *object = &entry->object;
        if (binary->kind != BINARY_FILE)
                return object->table.symbols.count > 0 ? NAMES_NOT_MISSING : NAMES_NO_KALLSYMS;
        if (entry->timed_out && (object->segments.count == 0 || object->stripped))
                return NAMES_STALLED_MOUNT;
        return object->segments.count == 0 ? NAMES_NO_FILE : object->stripped ? NAMES_STRIPPED : NAMES_NOT_MISSING;
}
