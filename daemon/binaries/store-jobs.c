/* The way from a sample to the symbol store: the names at once, and the whole binary when there is time and room.
 */
#include "binaries/access.h"
#include "binaries/table.h"

/* By then a short job is over, and what it ran from may have been unmounted. */
#define WHOLE_DELAY_NS NS_PER_S
#define UPGRADE_PAUSE_NS (20 * NS_PER_MS)
#define WHOLE_JOBS_MAX 1024U
/* For each file: so many processes are tried, and so many builds that it was in turn are stored. */
#define TOUCHES_MAX 4U
#define TOUCHED_BUILDS_MAX 256U
/* Files of two owners can share an id, and each has to see for itself whose names the store has. */
#define RECHECK_NS (10 * NS_PER_S)

void binaries_touch(void *context, const struct view *view, const struct mapping *mapping, bool first_in_file)
{
        struct binaries *binaries = context;
        uint64_t now_ns = clock_now_ns();

        if (!binaries->stores_symbols || streq(mapping->binary->path, VDSO_NAME))
                return;

        LOCK_SCOPE(&binaries->lock);
        struct file_entry *entry = table_enter(binaries, mapping->binary);
        if (!entry) {
                binaries->counts.n_failed++;
                return;
        }
        /* Each file checks anew, since the entry may have left with the last one. Another process helps only if the
         * binary was gone. */
        if (!first_in_file && entry->stored_ns > 0 && entry->outcome != -ENOENT &&
            now_ns < entry->stored_ns + RECHECK_NS)
                return;
        if ((entry->touches.count >= TOUCHES_MAX && !first_in_file) || entry->touches.count >= TOUCHED_BUILDS_MAX ||
            sightings_add(&entry->touches, sighting_of(view, mapping, now_ns)) < 0)
                return;

        if (entry->held_until_ns > 0 && entry->held.version.device == binaries->root_device)
                file_entry_hold_until(entry, now_ns + HOLD_NS);
        binaries->counts.n_pending += file_entry_submit(entry, &entry->names_job, 0, now_ns);
}

/* The entry is left with no names if two users have come to share an id, since either's could be a forgery. */
static int settle_dispute(struct build_id_cache *cache, const struct binary *binary,
                          const struct stored_symbols *stored)
{
        const struct names none = { -1, 0, binary->id, { .owner = OWNER_ANYONE, .quality = UINT32_MAX } };

        if (stored->source.owner == 0 || stored->source.owner == binary->owner)
                return 0;
        return (stored->source.quality == UINT32_MAX ? 0 : names_store(cache, &none, true)) ?: -ENOTUNIQ;
}

static int make_names(struct file_entry *entry, struct build_id_cache *cache, const struct sighting *touch,
                      struct names *ret)
{
        _cleanup_(mapped_file_done) struct mapped_file file = MAPPED_FILE_NONE;
        const struct binary *binary = touch->binary;
        struct file_facts facts;

        pthread_mutex_lock(&entry->binaries->lock);
        *ret = file_entry_take_early(entry, &entry->early_names, binary);
        entry->has_sought_debug_file = true;
        pthread_mutex_unlock(&entry->binaries->lock);
        if (ret->fd >= 0)
                return 0;

        int r = file_entry_open_identified(entry, touch, false, &file, &facts);
        return r < 0 ? r : names_make(cache, &file, &facts, binary->path, ret);
}

/* Gives what the store then has. */
static int store_names(struct file_entry *entry, struct build_id_cache *cache, const struct sighting *touch,
                       struct stored_symbols *stored)
{
        _cleanup_(names_done) struct names names = NAMES_NONE;
        const struct binary *binary = touch->binary;
        struct symbol_source source = symbol_source_make(binary->owner, binary->quality, binary->path);
        bool is_damaged = false;

        /* A new entry is held by its first write. */
        *stored = table_read_stored(entry->binaries, &binary->id);
        int r = stored->names_bytes == 0
                        ? 0
                        : store_want_symbols(cache->store, &binary->id, HOLD_FOR_OPEN_FILES, stored);
        if (r >= 0 && stored->lacks_names) {
                is_damaged = names_store_from_entry(cache, &binary->id) == -ENOEXEC;
                r = store_want_symbols(cache->store, &binary->id, HOLD_FOR_OPEN_FILES, stored);
        }
        if (r < 0 || (stored->lacks_names && !is_damaged))
                return r;
        /* Its names are made anew after the copy, since they are what marks that as outdated. */
        if (stored_copy_is_outdated(stored))
                source.edition = 0;
        if (stored->has_names && !symbol_source_replaces(&source, &stored->source))
                return settle_dispute(cache, binary, stored);

        r = make_names(entry, cache, touch, &names);
        if (r >= 0)
                r = names_store(cache, &names, is_damaged);
        if (r >= 0) {
                *stored = (struct stored_symbols){ .source = names.source, .names_bytes = names.n_bytes };
                return 0;
        }
        /* The id stays its owner's all the same, or a forgery could name these samples later. */
        source.quality = 0;
        (void)names_store(cache, &(struct names){ -1, 0, binary->id, source }, is_damaged);
        return stored->has_names && stored->source.owner == source.owner && stored->source.quality > 0 ? 0 : r;
}

/* Readers prefer a whole binary to the names, so it must not hide better ones, nor be another user's. */
static bool lacks_whole(const struct binary *binary, const struct stored_symbols *stored, enum symbol_level level)
{
        if (stored->source.owner != binary->owner || stored->source.quality == 0 ||
            build_id_is_for_owner(&binary->id))
                return false;
        if (!stored->has[SYMBOL_FILE_ELF] || stored_copy_is_outdated(stored))
                return binary->quality == QUALITY_STRIPPED || binary->quality >= stored->source.quality;
        return level == SYMBOLS_DWARF && !stored->has[SYMBOL_FILE_DEBUG] && !quality_has_dwarf(binary->quality);
}

static void ask_for_whole(struct file_entry *entry, const struct sighting *touch,
                          const struct stored_symbols *stored)
{
        struct binaries *binaries = entry->binaries;
        bool seeks_debug_file = !entry->has_sought_debug_file && stored->source.quality == QUALITY_STRIPPED;

        if (binaries->n_whole_jobs >= WHOLE_JOBS_MAX ||
            (!seeks_debug_file &&
             (entry->whole_outcome == -EFBIG || !lacks_whole(touch->binary, stored, binaries->settings.level))))
                return;

        binary_unref(entry->whole_sighting.binary);
        entry->whole_sighting = *touch;
        binary_ref(touch->binary);
        if (file_entry_submit(entry, &entry->whole_job, touch->time_ns + WHOLE_DELAY_NS, touch->time_ns)) {
                binaries->n_whole_jobs++;
                binaries->counts.n_pending++;
        }
}

void names_job_run(struct job *job)
{
        struct file_entry *entry = JOB_OWNER(job, struct file_entry, names_job);
        struct binaries *binaries = entry->binaries;
        const struct build_id *done = NULL;

        pthread_mutex_lock(&binaries->lock);
        _cleanup_(sightings_done) struct sightings touches = TAKE_STRUCT(entry->touches);
        struct build_id_cache cache = table_begin_caching(binaries);
        pthread_mutex_unlock(&binaries->lock);

        ARRAY_FOREACH(touch, &touches) {
                struct stored_symbols stored;

                if (done && build_id_equal(done, &touch->binary->id))
                        continue;

                int r = store_names(entry, &cache, touch, &stored);
                done = r == -ENOENT ? NULL : &touch->binary->id;
                /* In a flood of new programs, one that has already ended is not worth a copy. */
                bool is_fleeting = clock_now_ns() < binaries->new_files.flood_until_ns &&
                                   access(PATH_FORMAT("/proc/%u", touch->pid), F_OK) < 0;
                pthread_mutex_lock(&binaries->lock);
                bool is_news = file_entry_set_outcome(entry, r);
                if (r >= 0 && !is_fleeting)
                        ask_for_whole(entry, touch, &stored);
                pthread_mutex_unlock(&binaries->lock);
                if (is_news)
                        table_log_failure(binaries, touch->binary->path, r);
        }

        LOCK_SCOPE(&binaries->lock);
        table_end_caching(binaries, &cache);
        binaries->counts.n_pending--;
        file_entry_end_job(entry);
}

/* No copy is worth an unmount that fails. So on most mounts the file is open only while its process runs, and never
 * during a wait for the store. */
static int open_for_copy(struct file_entry *entry, struct build_id_cache *cache, const struct sighting *touch,
                         struct mapped_file *ret, struct file_facts *ret_facts)
{
        uint64_t root_device = entry->binaries->root_device;

        int r = file_entry_open_identified(entry, touch, touch->binary->device != root_device, ret, ret_facts);
        if (r < 0)
                return r;
        /* An overlay's file can be mapped with the device of our root. */
        if (ret->version.device != root_device && !ret->is_from_hold) {
                if (!ret->is_from_process)
                        return -ENOENT;
                cache->while_pid = mapped_file_may_be_held(ret) ? 0 : touch->pid;
        }
        return access_runners_can_read(ret) ? 0 : -EACCES;
}

/* It may have been installed since the names were stored. */
static void seek_debug_file(struct file_entry *entry, struct build_id_cache *cache, const struct sighting *touch)
{
        _cleanup_(mapped_file_done) struct mapped_file file = MAPPED_FILE_NONE;
        _cleanup_(names_done) struct names names = NAMES_NONE;
        const char *path = touch->binary->path;
        struct file_facts facts;

        if (open_for_copy(entry, cache, touch, &file, &facts) >= 0 && has_debug_file(cache, &file, &facts, path) &&
            names_make(cache, &file, &facts, path, &names) >= 0)
                (void)names_store(cache, &names, false);
}

/* Gives what the store then has. */
static int renew_names(struct file_entry *entry, struct build_id_cache *cache, const struct sighting *touch,
                       struct stored_symbols *stored)
{
        _cleanup_(names_done) struct names names = NAMES_NONE;

        int r = make_names(entry, cache, touch, &names);
        if (r >= 0)
                r = names_store(cache, &names, false);
        return r < 0 ? r : store_want_symbols(cache->store, &touch->binary->id, HOLD_FOR_OPEN_FILES, stored);
}

static int store_whole(struct file_entry *entry, struct build_id_cache *cache, const struct sighting *touch,
                       bool seeks_debug_file)
{
        _cleanup_(mapped_file_done) struct mapped_file file = MAPPED_FILE_NONE;
        const struct binary *binary = touch->binary;
        struct stored_symbols stored;
        struct file_facts facts;
        struct whole_copy copy;

        if (seeks_debug_file && binary->quality == QUALITY_STRIPPED)
                seek_debug_file(entry, cache, touch);

        int r = store_want_symbols(cache->store, &binary->id, HOLD_FOR_OPEN_FILES, &stored);
        if (r < 0 || !lacks_whole(binary, &stored, cache->settings.level))
                return r;

        if (!stored.has[SYMBOL_FILE_ELF] || stored_copy_is_outdated(&stored)) {
                struct copy_input input = { .path = binary->path, .id = binary->id };

                r = open_for_copy(entry, cache, touch, &file, &facts);
                if (r >= 0 && cache->settings.level == SYMBOLS_DWARF && quality_has_dwarf(facts.quality))
                        input.relinks = dwarf_parts_store(cache, &file, &facts, binary->path, &stored);
                mapped_file_done(&file);
                if (r >= 0)
                        r = whole_begin(cache, SYMBOL_FILE_ELF, &file.version, &facts, &stored, &copy);
                if (r >= 0)
                        r = whole_finish(cache, open_for_copy(entry, cache, touch, &file, &facts), &file, input,
                                         &copy);
                stored.has[SYMBOL_FILE_ELF] = true;
                if (r >= 0 && stored_copy_is_outdated(&stored))
                        r = renew_names(entry, cache, touch, &stored);
        }
        if (r < 0 || !lacks_whole(binary, &stored, cache->settings.level))
                return r;
        return open_for_copy(entry, cache, touch, &file, &facts)
                       ?: debug_file_store(cache, &file, &facts, binary->path, &stored);
}

void whole_job_run(struct job *job)
{
        struct file_entry *entry = JOB_OWNER(job, struct file_entry, whole_job);
        struct binaries *binaries = entry->binaries;

        pthread_mutex_lock(&binaries->lock);
        struct sighting touch = TAKE_STRUCT(entry->whole_sighting);
        struct build_id_cache cache = table_begin_caching(binaries);
        bool seeks_debug_file = !entry->has_sought_debug_file;
        entry->has_sought_debug_file = true;
        pthread_mutex_unlock(&binaries->lock);

        int r = touch.binary && binaries->stores_symbols && !binaries->stopping
                        ? store_whole(entry, &cache, &touch, seeks_debug_file)
                        : 0;
        binary_unref(touch.binary);
        if ((r == -EFBIG || r == -EDQUOT || r == -ENOSPC) &&
            shared_limit_allows(&binaries->next_whole_notice_ns, NS_PER_HOUR))
                log_info("Only the names of %s are kept, and not its code or source lines: %s.", entry->first->path,
                         r == -EFBIG ? "larger than symbol-file-size" : names_failure_explain(r));

        LOCK_SCOPE(&binaries->lock);
        table_end_caching(binaries, &cache);
        binaries->counts.n_too_large += r == -EFBIG && entry->whole_outcome != r;
        entry->whole_outcome = r;
        binaries->counts.n_pending--;
        binaries->n_whole_jobs--;
        file_entry_end_job(entry);
}

/* Once an entry has names, its whole binary can make way for others. One entry is done at a time. */
void upgrade_job_run(struct job *job)
{
        struct binaries *binaries = JOB_OWNER(job, struct binaries, upgrade_job);
        struct build_id_cache cache = { .helpers = &binaries->helpers, .store = binaries->setup.store };
        struct build_ids *ids = &binaries->unnamed;

        if (binaries->stopping)
                return;
        if (ids->count == 0)
                (void)store_list_unnamed(cache.store, ids);
        if (ids->count > 0 && names_store_from_entry(&cache, &ids->items[--ids->count]) == -ENOEXEC)
                (void)names_store(&cache, &(struct names){ .fd = -1, .id = ids->items[ids->count] }, true);
        if (ids->count > 0)
                pool_submit(binaries->setup.pool, job, clock_now_ns() + UPGRADE_PAUSE_NS, TIME_NEVER);
}
