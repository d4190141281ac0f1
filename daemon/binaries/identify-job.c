/* The way from a mapping to its build-id. */
#include "binaries/look-up.h"
#include "binaries/table.h"
#include "proc/scan-process-cgroup.h"
#include <perfrec/quantity.h>
#include <sys/sysmacros.h>

/* For each file. What finds no room is left to a later sample. */
#define EARLY_SIGHTINGS_MAX 64U
#define SIGHTINGS_MAX 1024U
/* The rest of the table stays free for the files that samples need. */
#define EARLY_JOBS_MAX 2048U
/* Of the processes that have mapped a file, so many are tried until one is still there. */
#define EARLY_TRIES_MAX 8U
/* A hold that has less than this left does not outlast a sample's way to the merge. */
#define HOLD_LEFT_MIN_NS (3 * NS_PER_S / 2)
#define EARLY_MAX_BYTES (256 * MIB)
/* Where one new file has come, more will, and each may be gone with its process. */
#define HASTE_NS (2 * NS_PER_S)
/* A flood is so many processes with new files in one second. Few of the files are sampled, so those on our root are
 * left until they are, unless one has lately been deleted before its sample. */
#define FLOOD_PROCESSES 50U
#define VANISHING_NS (10 * NS_PER_MINUTE)
#define ID_OWNERS_GENERATION_MAX 16384U

static bool request(struct file_entry *entry, struct sighting sighting, size_t max_sightings)
{
        if (entry->unidentified.count >= max_sightings || sightings_add(&entry->unidentified, sighting) < 0)
                return false;
        entry->binaries->n_identify_jobs += file_entry_submit(entry, &entry->identify_job, 0, TIME_NEVER);
        return true;
}

/* A hold on another file system is renewed through a new process, or a container would keep those before it from
 * going away. Each process on btrfs may have another subvolume. */
static bool is_held_for(struct file_entry *entry, const struct binary *binary)
{
        if (entry->held.path_fd < 0 || entry->held.file_system == FILE_SYSTEM_BTRFS)
                return false;
        return entry->held.version.device == entry->binaries->root_device
                       ? file_entry_hold_until(entry, binary->seen_ns + HOLD_NS)
                       : entry->held_until_ns >= binary->seen_ns + HOLD_LEFT_MIN_NS;
}

static void count_new_file(struct new_files *news, uint32_t pid, uint64_t now_ns)
{
        uint32_t *last_pid = &news->pids[pid % ELEMENTSOF(news->pids)];

        if (now_ns / NS_PER_S > news->second) {
                news->second = now_ns / NS_PER_S;
                news->n_processes = 0;
        }
        news->n_processes += *last_pid != pid;
        *last_pid = pid;
        news->haste_until_ns = now_ns + HASTE_NS;
        if (news->n_processes >= FLOOD_PROCESSES)
                news->flood_until_ns = now_ns + HASTE_NS;
}

void binaries_note_runtime(struct binaries *binaries)
{
        if (shared_limit_allows(&binaries->next_runtime_ns, NS_PER_S))
                binaries->setup.wake(binaries->setup.context);
}

uint64_t binaries_runtime_noted_ns(const struct binaries *binaries)
{
        return saturating_sub(binaries->next_runtime_ns, NS_PER_S);
}

bool binaries_note_mapping(struct binaries *binaries, uint32_t pid, uint32_t tid, const struct mapping *mapping)
{
        struct binary *binary = mapping->binary;

        if (streq(binary->path, VDSO_NAME))
                return false;

        LOCK_SCOPE(&binaries->lock);
        if ((!binaries->selects_all && binaries->selected_cgroups.count == 0) ||
            binaries->n_identify_jobs >= EARLY_JOBS_MAX ||
            (binaries->shedding >= SHED_EARLY_OPENS && binary->device == binaries->root_device))
                return false;

        struct file_entry *entry = table_enter(binaries, binary);
        if (!entry)
                return false;

        uint64_t *mapped_ns = &entry->mapped_ns[pid % ELEMENTSOF(entry->mapped_ns)];
        *mapped_ns = MAX(*mapped_ns, binary->seen_ns);
        if (entry->facts.runtime != RUNTIME_NONE)
                binaries_note_runtime(binaries);
        if (entry->first == binary)
                count_new_file(&binaries->new_files, pid, binary->seen_ns);

        bool can_wait = binary->seen_ns < binaries->new_files.flood_until_ns &&
                        binary->seen_ns >= binaries->new_files.vanishing_until_ns;
        if (!is_held_for(entry, binary) && !(can_wait && binary->device == binaries->root_device))
                request(entry,
                        (struct sighting){ binary, pid, tid, 0, mapping->start, mapping->end, binary->seen_ns,
                                           false, NULL },
                        EARLY_SIGHTINGS_MAX);
        return !can_wait && binary->seen_ns < binaries->new_files.haste_until_ns;
}

/* Under the lock, so that it happens once. The facts are NULL if there are none to be had. */
static void settle(struct binary *binary, const struct file_facts *facts)
{
        if (binary_state(binary) != BINARY_PENDING)
                return;
        if (facts) {
                binary->segments = facts->segments;
                binary->runtime = facts->runtime;
                binary->owner = facts->owner;
                binary->quality = facts->quality;
        }
        binary_settle(binary, facts ? &facts->id : NULL);
}

/* On btrfs, each sampled process that is still there shows its own file. */
static bool settle_if_covered(const struct file_entry *entry, const struct sighting *sighting)
{
        const struct file_facts *facts = &entry->facts;

        if (facts->has_id && facts->file_system != FILE_SYSTEM_BTRFS && file_facts_cover(facts, sighting))
                settle(sighting->binary, facts);
        return binary_state(sighting->binary) != BINARY_PENDING;
}

/* Saves a job for each new process of a known program. A local disk's cached status cannot block. */
static void recheck_held(struct file_entry *entry)
{
        uint64_t now_ns = clock_now_ns();

        if (entry->held.path_fd >= 0 && entry->held.file_system == FILE_SYSTEM_PLAIN &&
            entry->held.version.device == entry->binaries->root_device && entry->facts.is_final &&
            mapped_file_refresh(&entry->held) >= 0 &&
            memcmp(&entry->held.version, &entry->facts.version, sizeof(entry->facts.version)) == 0)
                entry->facts.checked_ns = now_ns;
}

void binaries_request_id(void *context, const struct view *view, const struct mapping *mapping, uint64_t time_ns)
{
        struct binaries *binaries = context;
        struct binary *binary = mapping->binary;
        struct sighting sighting = sighting_of(view, binary->moved ? &binary->moved->piece : mapping, time_ns);

        sighting.copy = binary->moved ? binary : NULL;

        /* Each class has its own vdso, and only a 64-bit process has addresses above 4 GiB. */
        if (streq(binary->path, VDSO_NAME)) {
                binary_settle(binary, (mapping->start > UINT32_MAX) == (UINTPTR_MAX > UINT32_MAX)
                                              ? &binaries->vdso_id
                                              : NULL);
                return;
        }

        LOCK_SCOPE(&binaries->lock);
        struct file_entry *entry = table_enter(binaries, sighting.binary);
        if (entry)
                recheck_held(entry);
        if (entry && (!settle_if_covered(entry, &sighting) || sighting.copy) &&
            request(entry, sighting, SIGHTINGS_MAX))
                binary->n_requests++;
}

static bool is_selected(struct binaries *binaries, uint32_t tid)
{
        char path[PATH_MAX];

        if (binaries->selects_all)
                return true;
        if (process_read_perf_cgroup(tid, path) < 0)
                return false;

        const char *whole_path = PATH_FORMAT("%s%s", binaries->cgroup_mount, path);
        LOCK_SCOPE(&binaries->lock);
        ARRAY_FOREACH(cgroup, &binaries->selected_cgroups)
                if (perf_cgroup_is_within(whole_path, *cgroup))
                        return true;
        return false;
}

struct stored_symbols table_read_stored(struct binaries *binaries, const struct build_id *id)
{
        _cleanup_close_ int fd = store_open_symbols(binaries->setup.store);

        return symbol_disk_read(fd, id);
}

/* By who had the id first in this run, which the store does not know until a sample has needed it. */
static bool claim_id(struct binaries *binaries, const struct build_id *id, const struct symbol_source *file)
{
        struct u64map *young = &binaries->id_owners[0], *old = &binaries->id_owners[1];
        uint64_t key = build_id_key(id);
        LOCK_SCOPE(&binaries->lock);

        uint64_t value = u64map_get(young, key) ?: u64map_get(old, key);
        struct symbol_source holder = { .owner = (uint32_t)(value >> 32), .quality = (uint32_t)value };
        if (value != 0 && !symbol_source_may_share(file, &holder))
                return false;
        if (value != 0 && holder.owner == 0 && file->owner != 0)
                return true;
        /* Or a forgery could name the samples of a program that has lost its names. */
        if (value == 0 && file->owner != 0 && binaries->stores_symbols &&
            store_may_list_unclaimed(binaries->setup.store, id))
                return false;

        if (young->count >= ID_OWNERS_GENERATION_MAX) {
                u64map_done(old);
                *old = TAKE_STRUCT(*young);
        }
        (void)u64map_put(young, key,
                         (uint64_t)file->owner << 32 |
                                 MAX(file->quality, file->owner == holder.owner ? holder.quality : 0));
        return true;
}

static bool may_keep_id(struct binaries *binaries, const struct file_facts *facts)
{
        const struct symbol_source file = { .owner = facts->owner, .quality = facts->quality };
        const struct build_id *id = &facts->file_id;

        if (build_id_is_for_owner(id) || memcmp(id, &binaries->kernel_id, sizeof(*id)) == 0)
                return false;

        struct stored_symbols stored = table_read_stored(binaries, id);
        if (!stored.has_names && stored.source.quality == 0)
                return claim_id(binaries, id, &file);
        return symbol_source_may_share(&file, &stored.source) && (file.owner != 0 || claim_id(binaries, id, &file));
}

static int read_id(struct binaries *binaries, struct file_facts *facts, struct mapped_file *file)
{
        if (facts->has_id)
                return 0;

        int r = file_facts_read_id(facts, file, &binaries->helpers);
        if (r >= 0 && facts->file_id.size > 0 && !may_keep_id(binaries, facts))
                facts->id = build_id_for_owner(&facts->file_id, facts->owner);
        if (facts->runtime != RUNTIME_NONE)
                binaries_note_runtime(binaries);
        return r;
}

bool table_has_room_for_early(const struct binaries *binaries)
{
        return binaries->early_bytes <= EARLY_MAX_BYTES && binaries->n_holding < binaries->held_max / 2;
}

void file_entry_keep_early(struct file_entry *entry, struct names *place, struct names *made)
{
        struct binaries *binaries = entry->binaries;
        struct names replaced = *place;

        if (!table_has_room_for_early(binaries) || !file_entry_hold_until(entry, clock_now_ns() + EARLY_KEPT_NS))
                return;

        binaries->early_bytes += made->n_bytes - replaced.n_bytes;
        *place = *made;
        *made = replaced;
}

struct names file_entry_take_early(struct file_entry *entry, struct names *place, const struct binary *binary)
{
        struct names taken = *place;

        if (taken.fd < 0 || !build_id_equal(&taken.id, &binary->id) || taken.source.owner != binary->owner)
                return NAMES_NONE;
        entry->binaries->early_bytes -= taken.n_bytes;
        *place = NAMES_NONE;
        return taken;
}

/* While the process runs, since the file may be out of reach by its first sample. */
static void make_early_names(struct file_entry *entry, struct mapped_file *file, const struct file_facts *facts)
{
        struct binaries *binaries = entry->binaries;
        _cleanup_(names_done) struct names names = NAMES_NONE;
        struct stored_symbols stored = table_read_stored(binaries, &facts->id);
        const struct symbol_source source = { .owner = facts->owner, .quality = facts->quality };
        struct build_id_cache cache = { .helpers = &binaries->helpers };

        if (stored.lacks_names || (stored.has_names && !symbol_source_replaces(&source, &stored.source)) ||
            names_make(&cache, file, facts, entry->first->path, &names) < 0)
                return;

        /* The entry has room for the names of one file. Only its identify job writes the flag. */
        if (entry->is_ambiguous) {
                cache.store = binaries->setup.store;
                (void)names_store(&cache, &names, false);
                return;
        }

        LOCK_SCOPE(&binaries->lock);
        file_entry_keep_early(entry, &entry->early_names, &names);
}

/* Returns false if too much is held. The entry's old descriptors go to the caller, to be closed. */
static bool hold(struct file_entry *entry, const struct mapped_file *file, struct mapped_file *ret_replaced)
{
        LOCK_SCOPE(&entry->binaries->lock);

        if (!file_entry_hold_until(entry, clock_now_ns() + HOLD_NS))
                return false;
        *ret_replaced = entry->held;
        entry->held = mapped_file_copy(file);
        return true;
}

/* Returns whether its names are to be made now. */
static bool publish(struct file_entry *entry, const struct file_facts *facts, const struct sighting *proven,
                    bool is_at_risk)
{
        struct binaries *binaries = entry->binaries;
        const struct file_facts *before = &entry->facts;
        LOCK_SCOPE(&binaries->lock);

        bool is_other = memcmp(&before->id, &facts->id, sizeof(facts->id)) != 0;
        entry->is_ambiguous |= is_other && facts->file_system == FILE_SYSTEM_BTRFS && before->has_id &&
                               before->version.device != facts->version.device;
        entry->facts = *facts;
        if (proven && facts->has_id)
                settle(proven->binary, facts);

        bool is_due = (is_at_risk || entry->is_ambiguous) && binaries->stores_symbols && facts->id.size > 0 &&
                      (is_other || facts->checked_ns >= entry->names_checked_ns + EARLY_KEPT_NS / 2);
        if (is_due && !is_other && entry->early_names.fd >= 0)
                return !file_entry_hold_until(entry, facts->checked_ns + EARLY_KEPT_NS);
        if (is_due)
                entry->names_checked_ns = facts->checked_ns;
        return is_due;
}

/* By a sample's time, the drains have shown what its process went on to map. */
static bool is_last_mapping(struct file_entry *entry, const struct sighting *sighting)
{
        LOCK_SCOPE(&entry->binaries->lock);

        return sighting->is_sampled &&
               entry->mapped_ns[sighting->pid % ELEMENTSOF(entry->mapped_ns)] == sighting->binary->seen_ns;
}

/* Looks at the file as this sighting leads to it. -ESRCH if another process may still do, -EAGAIN if a later sample
 * may. */
static int inspect(struct file_entry *entry, const struct sighting *sighting, struct file_facts *facts)
{
        struct binaries *binaries = entry->binaries;
        _cleanup_(mapped_file_done) struct mapped_file file = MAPPED_FILE_NONE, replaced = MAPPED_FILE_NONE;
        uint64_t now_ns = clock_now_ns();
        bool is_on_root = sighting->binary->device == binaries->root_device;

        /* By the time that the process has gone, someone may be unmounting what it ran from. */
        int r = file_entry_open(entry, sighting, !sighting->is_sampled && !is_on_root, &file);
        if (sighting->is_sampled && is_on_root && !sighting->binary->from_proc && (r < 0 || file.is_deleted))
                binaries->new_files.vanishing_until_ns = now_ns + VANISHING_NS;
        if (r < 0)
                return r;

        file_facts_update(facts, &file, now_ns);
        bool is_proven = file_facts_cover(facts, sighting) || file_facts_hold_for(facts, &file, sighting) ||
                         (file_facts_predate_mapping(facts, &file, sighting) && is_last_mapping(entry, sighting));
        bool may_be_held = !file.is_from_hold && mapped_file_may_be_held(&file);
        bool is_at_risk = !file.is_from_hold && !(may_be_held && hold(entry, &file, &replaced)) &&
                          !(may_be_held && is_on_root);

        r = read_id(binaries, facts, &file);
        pool_set_timeout(binaries->setup.pool, JOB_TIMEOUT_NS);
        if (publish(entry, facts, is_proven ? sighting : NULL, is_at_risk && !sighting->is_sampled)) {
                file_entry_compile_early(entry, &file, facts);
                make_early_names(entry, &file, facts);
        }
        if (r == -ESTALE)
                return -EAGAIN;
        /* What a process maps from an overlay stays as it is, so a later sample would fare no better. */
        if (r >= 0 && !is_proven && sighting->is_sampled)
                return file.file_system == FILE_SYSTEM_OVERLAY && file.is_from_process ? -ENOENT
                       : file.is_from_process                                          ? -EAGAIN
                                                                                       : -ESRCH;
        return r;
}

/* In a flood, no more than that is done for a file on our root's disk before it is sampled. */
static bool hold_by_path(struct file_entry *entry, const struct binary *binary)
{
        struct binaries *binaries = entry->binaries;
        _cleanup_(mapped_file_done) struct mapped_file file = MAPPED_FILE_NONE, replaced = MAPPED_FILE_NONE;

        if (binary->seen_ns >= binaries->new_files.flood_until_ns || binary->device != binaries->root_device ||
            major(binary->device) == 0 ||
            mapped_file_from_fd(look_up_path(binaries->root_fd, binary->path, false), &file) < 0 ||
            file.version.device != binary->device || file.version.inode != binary->inode ||
            !is_on_same_mount(file.path_fd, binaries->root_fd))
                return false;

        (void)hold(entry, &file, &replaced);
        return true;
}

static bool is_answered(struct file_entry *entry, const struct sighting *sighting)
{
        LOCK_SCOPE(&entry->binaries->lock);

        return settle_if_covered(entry, sighting);
}

static void answer(struct file_entry *entry, const struct sighting *sighting, int r)
{
        struct binaries *binaries = entry->binaries;

        pthread_mutex_lock(&binaries->lock);
        bool is_news = r < 0 && r != -EAGAIN && entry->stored_ns == 0 && binaries->stores_symbols &&
                       file_entry_set_outcome(entry, r == -ESRCH ? -ENOENT : r);
        if (r < 0 && r != -ESRCH && r != -EAGAIN)
                settle(sighting->binary, NULL);
        sighting->binary->n_requests--;
        pthread_mutex_unlock(&binaries->lock);
        if (is_news)
                table_log_failure(binaries, entry->first->path, r == -ESRCH ? -ENOENT : r);
}

void identify_job_run(struct job *job)
{
        struct file_entry *entry = JOB_OWNER(job, struct file_entry, identify_job);
        struct binaries *binaries = entry->binaries;
        unsigned n_early_tries = 0;
        bool has_answered = false;

        pthread_mutex_lock(&binaries->lock);
        _cleanup_(sightings_done) struct sightings sightings = TAKE_STRUCT(entry->unidentified);
        struct file_facts facts = entry->facts;
        pthread_mutex_unlock(&binaries->lock);

        /* The newest process is the likeliest to be there, and one look at the file serves the older ones too,
         * except on btrfs. */
        for (size_t i = sightings.count; i-- > 0 && !binaries->stopping;) {
                const struct sighting *sighting = &sightings.items[i];
                bool is_done = is_answered(entry, sighting);

                if (sighting->is_sampled) {
                        (sighting->copy ? moved_text_check
                                        : answer)(entry, sighting, is_done ? 0 : inspect(entry, sighting, &facts));
                        has_answered = true;
                } else if (!is_done && n_early_tries++ < EARLY_TRIES_MAX && is_selected(binaries, sighting->tid) &&
                           (hold_by_path(entry, sighting->binary) || inspect(entry, sighting, &facts) >= 0) &&
                           facts.file_system != FILE_SYSTEM_BTRFS) {
                        n_early_tries = EARLY_TRIES_MAX;
                }
        }
        if (has_answered)
                binaries->setup.wake(binaries->setup.context);

        LOCK_SCOPE(&binaries->lock);
        binaries->n_identify_jobs--;
        file_entry_end_job(entry);
}
