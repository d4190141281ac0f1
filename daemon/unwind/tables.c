#include "unwind/tables.h"
#include "thread.h"
#include "unwind/fetch.h"
#include <perfrec/text.h>
#include <sys/queue.h>

/* With two, a large binary or a stalled mount does not hold up the rest. */
#define THREADS 2U
#define CACHE_MAX_BYTES (64 * MIB)
#define ENTRIES_MAX 4096U
#define ORDERS_MAX 256U
#define REST_AFTER_NS (2 * NS_PER_S)
#define STOP_TIMEOUT_NS (200 * NS_PER_MS)
/* A file that was gone may be found through another process. */
#define RETRY_GONE_NS NS_PER_S
#define RETRY_FAILED_NS (10 * NS_PER_MINUTE)

struct entry {
        enum table_state state;
        uint64_t until_ns; /* when one that is coming is late, or one that failed is tried again */
        _Atomic(uint64_t) used_ns;

        /* While it is coming, these are the compiling thread's. */
        STAILQ_ENTRY(entry) link;
        struct use use;
        struct fetched_table fetched;
        int status;
};

STAILQ_HEAD(entries, entry);

struct tables {
        atomic_uint references;
        char helper_path[PATH_MAX];
        struct archivist *archivist;

        struct u64map entries;
        size_t n_bytes, n_orders, n_threads;
        pthread_t threads[THREADS];

        pthread_mutex_t lock;
        pthread_cond_t news;
        struct entries ordered, compiled;
        bool stopping;
};

struct tables *tables_new(const char *helper_path, struct archivist *archivist)
{
        struct tables *tables = malloc(sizeof(*tables));
        if (!tables)
                return NULL;

        *tables = (struct tables){ .references = 1,
                                   .archivist = archivist_ref(archivist),
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .news = PTHREAD_COND_INITIALIZER };
        text_copy(tables->helper_path, sizeof(tables->helper_path), helper_path);
        STAILQ_INIT(&tables->ordered);
        STAILQ_INIT(&tables->compiled);
        return tables;
}

static void entry_free(struct entry *entry)
{
        binary_unref(entry->use.binary);
        fetched_table_done(&entry->fetched);
        free(entry);
}

static void tables_unref(struct tables *tables)
{
        if (atomic_fetch_sub(&tables->references, 1) > 1)
                return;

        U64MAP_FOREACH(slot, &tables->entries)
                entry_free(u64map_pointer(slot->value));
        u64map_done(&tables->entries);
        archivist_unref(tables->archivist);
        free(tables);
}

void tables_stop(struct tables *tables)
{
        if (!tables)
                return;

        pthread_mutex_lock(&tables->lock);
        tables->stopping = true;
        pthread_cond_broadcast(&tables->news);
        pthread_mutex_unlock(&tables->lock);

        uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
        for (size_t i = 0; i < tables->n_threads; i++)
                thread_join_until(tables->threads[i], deadline_ns);
        tables_unref(tables);
}

/* Samples are waiting. */
static bool is_urgent(_unused_ void *context)
{
        return true;
}

static void *run(void *argument)
{
        struct tables *tables = argument;
        struct copier copier = { .helper_path = tables->helper_path, .is_urgent = is_urgent };

        pthread_mutex_lock(&tables->lock);
        while (!tables->stopping) {
                struct entry *entry = STAILQ_FIRST(&tables->ordered);

                if (entry) {
                        STAILQ_REMOVE_HEAD(&tables->ordered, link);
                        pthread_mutex_unlock(&tables->lock);
                        entry->status = table_fetch(&copier, tables->archivist, &entry->use, &entry->fetched);
                        pthread_mutex_lock(&tables->lock);
                        STAILQ_INSERT_TAIL(&tables->compiled, entry, link);
                } else if (condition_wait_until(&tables->news, &tables->lock,
                                                copier.helper ? clock_now_ns() + REST_AFTER_NS : TIME_NEVER) < 0) {
                        pthread_mutex_unlock(&tables->lock);
                        copier_rest(&copier);
                        pthread_mutex_lock(&tables->lock);
                }
        }
        pthread_mutex_unlock(&tables->lock);

        copier_rest(&copier);
        tables_unref(tables);
        return NULL;
}

enum table_state tables_find(const struct tables *tables, const struct build_id *id, uint64_t now_ns,
                             const struct unwind_table **ret)
{
        struct entry *entry = u64map_get_pointer(&tables->entries, build_id_key(id));
        if (!entry)
                return TABLE_UNASKED;

        /* Stored only when it changes, so that workers do not fight over the cache line. */
        if (atomic_load_explicit(&entry->used_ns, memory_order_relaxed) != now_ns)
                atomic_store_explicit(&entry->used_ns, now_ns, memory_order_relaxed);
        if (entry->state == TABLE_READY)
                *ret = &entry->fetched.table;
        else if (now_ns >= entry->until_ns)
                return entry->state == TABLE_COMING ? TABLE_LATE : TABLE_UNASKED;
        return entry->state;
}

static bool evict(struct tables *tables)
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
        if (!oldest)
                return false;

        u64map_remove(&tables->entries, key);
        tables->n_bytes -= oldest->fetched.n_bytes;
        entry_free(oldest);
        return true;
}

bool tables_order(struct tables *tables, uint32_t pid, uint32_t tid, const struct mapping *mapping, uint64_t now_ns)
{
        while (tables->n_threads < MIN(THREADS, tables->n_orders + 1) &&
               thread_start(&tables->threads[tables->n_threads], "tables", run, tables) >= 0) {
                tables->references++;
                tables->n_threads++;
        }
        if (tables->n_threads == 0 || tables->n_orders >= ORDERS_MAX)
                return false;

        struct entry *entry = u64map_ensure(&tables->entries, build_id_key(&mapping->binary->id), sizeof(*entry));
        if (!entry)
                return false;

        entry->state = TABLE_COMING;
        entry->until_ns = now_ns + TABLE_WAIT_NS;
        entry->use = use_of(pid, tid, mapping);
        binary_ref(entry->use.binary);
        tables->n_orders++;

        LOCK_SCOPE(&tables->lock);
        STAILQ_INSERT_TAIL(&tables->ordered, entry, link);
        pthread_cond_signal(&tables->news);
        return true;
}

static struct entry *take_compiled(struct tables *tables)
{
        LOCK_SCOPE(&tables->lock);
        struct entry *entry = STAILQ_FIRST(&tables->compiled);

        if (entry)
                STAILQ_REMOVE_HEAD(&tables->compiled, link);
        return entry;
}

void tables_settle(struct tables *tables, uint64_t now_ns)
{
        for (struct entry *entry; tables->n_orders > 0 && (entry = take_compiled(tables));) {
                binary_unref(TAKE_PTR(entry->use.binary));
                entry->state = entry->status >= 0 ? TABLE_READY : TABLE_NONE;
                entry->until_ns = now_ns + (entry->status == -ENOENT ? RETRY_GONE_NS : RETRY_FAILED_NS);
                entry->used_ns = now_ns;
                tables->n_bytes += entry->fetched.n_bytes;
                tables->n_orders--;
        }
        while ((tables->n_bytes > CACHE_MAX_BYTES || tables->entries.count > ENTRIES_MAX) && evict(tables))
                ;
}
