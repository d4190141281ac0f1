#include "binaries/unwind-tables.h"
#include "binaries/debug-search.h"
#include "binaries/look-up.h"
#include "binaries/table.h"
#include <perfrec/quantity.h>
#include <perfrec/unwind.h>

/* Above the first size, tables go that no sample has needed for a minute. Above the second, any go. */
#define CACHE_IDLE_BYTES (8 * MIB)
#define CACHE_MAX_BYTES (64 * MIB)
#define IDLE_NS NS_PER_MINUTE
#define TABLE_MAX_BYTES (32 * MIB)
/* Most files are never sampled, so only small ones get a table before that. */
#define EARLY_FILE_MAX_BYTES (8 * MIB)
#define ENTRIES_MAX 4096U
#define ORDERS_MAX 256U
/* A file that was gone may be found through another process. */
#define RETRY_GONE_NS NS_PER_S
#define RETRY_FAILED_NS (10 * NS_PER_MINUTE)

struct entry {
        enum table_state state;
        uint64_t until_ns; /* when one that is coming is late, or one that failed is tried again */
        _Atomic(uint64_t) used_ns;

        /* While it is coming, these are the job's. */
        struct job job;
        struct file_entry *file;
        struct sighting sighting;
        struct unwind_table table;
        void *bytes;
        size_t n_bytes;
        int status;
        atomic_bool is_compiled;
};

struct unwind_tables {
        struct binaries *binaries;
        struct u64map entries;
        size_t n_bytes, n_orders;
        uint64_t swept_ns;
        struct entry *orders[ORDERS_MAX];
};

/* Users may share root's id, and must not shape the stacks of root's processes. */
static uint64_t key_of(const struct binary *binary)
{
        return hash_bytes(binary->owner, &binary->id, sizeof(binary->id));
}

struct unwind_tables *unwind_tables_new(struct binaries *binaries)
{
        struct unwind_tables *tables = calloc(1, sizeof(*tables));

        if (tables)
                tables->binaries = binaries;
        return tables;
}

static void entry_free(struct entry *entry)
{
        binary_unref(entry->sighting.binary);
        free(entry->bytes);
        free(entry);
}

void unwind_tables_free(struct unwind_tables *tables)
{
        if (!tables)
                return;

        U64MAP_FOREACH(slot, &tables->entries)
                entry_free(u64map_pointer(slot->value));
        u64map_done(&tables->entries);
        free(tables);
}

/* The input is NULL for the vdso. Without facts it is the store's copy, whose id is the one that is given. */
static int compile(struct file_entry *entry, struct mapped_file *input, const struct file_facts *facts,
                   const struct build_id *id, struct names *ret)
{
        struct helpers *helpers = &entry->binaries->helpers;
        _cleanup_(debug_file_done) struct debug_file debug = { .file = MAPPED_FILE_NONE };
        _cleanup_close_ int fd = memfd_create("unwind-table", MFD_CLOEXEC);
        struct stat status;

        if (fd < 0)
                return -errno;
        /* Stripping takes .debug_frame along, and some distributions build without .eh_frame. */
        if (facts && facts->quality == QUALITY_STRIPPED)
                debug = debug_file_find_by_id(helpers, input, facts, entry->first->path);

        const struct helper_call call = {
                { .kind = input ? ELF_REQUEST_UNWIND_TABLE : ELF_REQUEST_VDSO_UNWIND_TABLE,
                  .id = facts ? facts->file_id : *id },
                .input = input,
                .debug = debug.file.path_fd >= 0 ? &debug.file : NULL,
                .output_fd = fd,
        };
        int r = helpers_ask(helpers, call, NULL);
        if (r < 0)
                return r == -ESTALE ? -ENOENT : r;
        if (fstat(fd, &status) < 0 || (uint64_t)status.st_size > TABLE_MAX_BYTES)
                return -EFBIG;

        *ret = (struct names){ TAKE_FD(fd), (uint64_t)status.st_size, *id, { .owner = facts ? facts->owner : 0 } };
        return 0;
}

/* The first sample of a short job comes about when the job ends, and to open its file then could make an unmount
 * fail. */
void file_entry_compile_early(struct file_entry *entry, struct mapped_file *file, const struct file_facts *facts)
{
        struct binaries *binaries = entry->binaries;
        _cleanup_(names_done) struct names table = NAMES_NONE;
        uint64_t now_ns = clock_now_ns();

        if (!binaries->unwinds || file->version.size_bytes > EARLY_FILE_MAX_BYTES ||
            now_ns < binaries->new_files.flood_until_ns || device_kind_of(entry->first->device) != DEVICE_LOCAL)
                return;

        pthread_mutex_lock(&binaries->lock);
        bool is_done = build_id_equal(&entry->unwound_id, &facts->id) ||
                       (entry->early_table.fd >= 0 && build_id_equal(&entry->early_table.id, &facts->id) &&
                        file_entry_hold_until(entry, now_ns + EARLY_KEPT_NS));
        bool has_room = table_has_room_for_early(binaries);
        pthread_mutex_unlock(&binaries->lock);
        if (is_done || !has_room || compile(entry, file, facts, &facts->id, &table) < 0)
                return;

        LOCK_SCOPE(&binaries->lock);
        file_entry_keep_early(entry, &entry->early_table, &table);
}

static int obtain(struct file_entry *entry, const struct sighting *sighting, struct names *ret)
{
        _cleanup_(mapped_file_done) struct mapped_file input = MAPPED_FILE_NONE;
        const struct binary *binary = sighting->binary;
        struct file_facts facts;

        if (streq(binary->path, VDSO_NAME))
                return compile(entry, NULL, NULL, &binary->id, ret);

        pthread_mutex_lock(&entry->binaries->lock);
        *ret = file_entry_take_early(entry, &entry->early_table, binary);
        entry->unwound_id = binary->id;
        pthread_mutex_unlock(&entry->binaries->lock);
        if (ret->fd >= 0)
                return 0;

        int r = file_entry_open_identified(entry, sighting, false, &input, &facts);
        if (r != -ENOENT)
                return r < 0 ? r : compile(entry, &input, &facts, &binary->id, ret);

        _cleanup_close_ int symbols_fd = store_open_symbols(entry->binaries->setup.store);
        mapped_file_done(&input);
        r = mapped_file_from_fd(
                openat(symbols_fd, SYMBOL_PATH(&binary->id, SYMBOL_FILE_ELF), O_PATH | O_NOFOLLOW | O_CLOEXEC),
                &input);
        return r < 0 ? r : compile(entry, &input, NULL, &binary->id, ret);
}

static int load(struct file_entry *file, struct entry *entry)
{
        _cleanup_(names_done) struct names table = NAMES_NONE;

        int r = obtain(file, &entry->sighting, &table);
        if (r < 0)
                return r;

        /* A copy, since the helper could go on writing to the file after the check. */
        _cleanup_free_ void *bytes = malloc(MAX((size_t)table.n_bytes, 1));
        r = bytes ? file_pread_all(table.fd, bytes, (size_t)table.n_bytes, 0) : -ENOMEM;
        if (r >= 0)
                r = unwind_table_parse(bytes, (size_t)table.n_bytes, &entry->table);
        if (r >= 0) {
                entry->bytes = TAKE_PTR(bytes);
                entry->n_bytes = (size_t)table.n_bytes;
        }
        return r;
}

static void run(struct job *job)
{
        struct entry *entry = JOB_OWNER(job, struct entry, job);
        struct file_entry *file = entry->file;
        struct binaries *binaries = file->binaries;

        entry->status = binaries->stopping ? -ECANCELED : load(file, entry);
        entry->is_compiled = true;
        binaries->setup.wake(binaries->setup.context);

        LOCK_SCOPE(&binaries->lock);
        file_entry_end_job(file);
}

enum table_state unwind_tables_find(const struct unwind_tables *tables, const struct binary *binary,
                                    uint64_t now_ns, const struct unwind_table **ret)
{
        struct entry *entry = u64map_get_pointer(&tables->entries, key_of(binary));
        if (!entry)
                return TABLE_UNASKED;

        /* Stored only when it changes, so that workers do not fight over the cache line. */
        if (atomic_load_explicit(&entry->used_ns, memory_order_relaxed) != now_ns)
                atomic_store_explicit(&entry->used_ns, now_ns, memory_order_relaxed);
        if (entry->state == TABLE_READY)
                *ret = &entry->table;
        else if (now_ns >= entry->until_ns)
                return entry->state == TABLE_COMING ? TABLE_LATE : TABLE_UNASKED;
        return entry->state;
}

static bool evict(struct unwind_tables *tables, uint64_t used_before_ns)
{
        struct entry *oldest = NULL;
        uint64_t key = 0;

        U64MAP_FOREACH(slot, &tables->entries) {
                struct entry *entry = u64map_pointer(slot->value);
                if (entry->state != TABLE_COMING && (!oldest || entry->used_ns < oldest->used_ns)) {
                        oldest = entry;
                        key = slot->key;
                }
        }
        if (!oldest || oldest->used_ns >= used_before_ns)
                return false;

        u64map_remove(&tables->entries, key);
        tables->n_bytes -= oldest->n_bytes;
        entry_free(oldest);
        return true;
}

bool unwind_tables_order(struct unwind_tables *tables, const struct view *view, const struct mapping *mapping,
                         uint64_t now_ns)
{
        LOCK_SCOPE(&tables->binaries->lock);

        struct file_entry *file =
                tables->n_orders < ORDERS_MAX ? table_enter(tables->binaries, mapping->binary) : NULL;
        struct entry *entry =
                file ? u64map_ensure(&tables->entries, key_of(mapping->binary), sizeof(*entry)) : NULL;
        if (!entry)
                return false;

        /* It has a key of its own, so that large tables do not keep the ids of other files waiting. */
        *entry = (struct entry){
                .state = TABLE_COMING,
                .until_ns = now_ns + TABLE_WAIT_NS,
                .job = { .run = run,
                         .key = file->names_job.key + 1,
                         .priority = JOB_URGENT,
                         .is_large = true,
                         .timeout_ns = file->names_job.timeout_ns,
                         .subject = file->first->path },
                .file = file,
                .sighting = sighting_of(view, mapping, now_ns),
        };
        binary_ref(mapping->binary);
        tables->orders[tables->n_orders++] = entry;
        return file_entry_submit(file, &entry->job, 0, TIME_NEVER);
}

void unwind_tables_collect(struct unwind_tables *tables, uint64_t now_ns)
{
        for (size_t i = tables->n_orders; i-- > 0;) {
                struct entry *entry = tables->orders[i];
                if (!entry->is_compiled)
                        continue;

                binary_unref(TAKE_PTR(entry->sighting.binary));
                entry->state = entry->status >= 0 ? TABLE_READY : TABLE_NONE;
                entry->until_ns = now_ns + (entry->status == -ENOENT ? RETRY_GONE_NS : RETRY_FAILED_NS);
                entry->used_ns = now_ns;
                tables->n_bytes += entry->n_bytes;
                tables->orders[i] = tables->orders[--tables->n_orders];
        }
        while ((tables->n_bytes > CACHE_MAX_BYTES || tables->entries.count > ENTRIES_MAX) &&
               evict(tables, TIME_NEVER))
                ;
        if (now_ns < tables->swept_ns + IDLE_NS)
                return;
        tables->swept_ns = now_ns;
        while (tables->n_bytes > CACHE_IDLE_BYTES && evict(tables, saturating_sub(now_ns, IDLE_NS)))
                ;
}
