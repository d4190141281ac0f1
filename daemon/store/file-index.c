#include "store/file-index.h"

#include "store/capture-folder.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* A scan finds what others have added or deleted. It is due after so long, or once this share of the files is new,
 * which keeps its cost per rotation the same for any number of them. */
#define SCAN_INTERVAL_NS (10 * NS_PER_MINUTE)
#define SCAN_SHARE 8U
/* Others fill the file system too. */
#define SPACE_INTERVAL_NS (5 * NS_PER_S)
#define DISCOVERED_FOLDERS_MAX 1024U

enum folder_kind folder_kind_of(const char *name)
{
        const char *capture = startswith(name, CAPTURES_FOLDER "/");

        if (!capture)
                return FOLDER_RECORDING;
        return startswith(capture, CAPTURE_FOLDER_PREFIX) ? FOLDER_TEMPORARY : FOLDER_TRIGGER;
}

void file_index_done(struct file_index *file_index)
{
        ARRAY_FOREACH(folder, &file_index->folders)
                file_list_clear(&folder->file_list);
        array_done(&file_index->folders);
        array_done(&file_index->file_systems);
}

struct folder *file_index_get_folder(struct file_index *file_index, const char *name)
{
        ARRAY_FOREACH(folder, &file_index->folders)
                if (streq(folder->name, name))
                        return folder;

        struct folder *added = array_push(&file_index->folders);
        if (added) {
                snprintf(added->name, sizeof(added->name), "%s", name);
                added->kind = folder_kind_of(name);
                added->file_list.retention = RETENTION_UNLIMITED;
        }
        return added;
}

void folder_configure(struct folder *folder, bool in_use, struct retention retention)
{
        folder->in_use = in_use;
        folder->file_list.other_bytes = folder->file_list.headroom_bytes = 0;

        /* The ages that a scan gives depend on the limit. */
        if (retention.max_age_ns != folder->file_list.retention.max_age_ns && retention.max_age_ns != UINT64_MAX) {
                file_list_clear(&folder->file_list);
                folder->next_scan_steady_ns = 0;
        }
        folder->file_list.retention = retention;
}

static void folder_complain(struct folder *folder, int code, const char *action)
{
        if (code != -ENOENT && code != folder->logged_error && folder->in_use)
                log_full(LOG_WARNING, code, (struct log_fields){ folder->name, "store-error" }, "cannot %s: %m",
                         action);
        folder->logged_error = code;
}

/* A link may lead to another daemon's files, so it is followed only where we write through it. */
static int folder_open_fd(const struct file_index *file_index, const struct folder *folder)
{
        int fd = open(PATH_FORMAT("%s/%s", file_index->path, folder->name),
                      O_RDONLY | O_DIRECTORY | O_CLOEXEC | (folder->in_use ? 0 : O_NOFOLLOW));

        return fd >= 0 ? fd : -errno;
}

static bool measure_file(int folder_fd, struct store_file file, struct listed_file *ret)
{
        struct stat status;

        if (fstatat(folder_fd, STORE_NAME(file), &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
                return false;
        *ret = (struct listed_file){ .file = file,
                                     .n_bytes = (uint64_t)status.st_blocks * S_BLKSIZE,
                                     .modified_wall_ns = timespec_to_ns(status.st_mtim) };
        return true;
}

static int folder_scan(const struct file_index *file_index, struct folder *folder, struct file_list_time now)
{
        _cleanup_(store_files_done) struct store_files names = { 0 };
        struct listed_files found = { 0 };
        struct listed_file file;

        _cleanup_close_ int fd = folder_open_fd(file_index, folder);
        int r = fd < 0 ? fd : store_list(fd, ".", &names);
        if (r < 0 && r != -ENOENT)
                return r;

        ARRAY_FOREACH(name, &names)
                if (name->state != STORE_NEW && measure_file(fd, *name, &file) && array_append(&found, file) < 0) {
                        array_done(&found);
                        return -ENOMEM;
                }
        file_list_replace(&folder->file_list, &found, now);
        return 0;
}

static void folder_scan_if_due(const struct file_index *file_index, struct folder *folder,
                               struct file_list_time now)
{
        if (now.steady_ns < folder->next_scan_steady_ns &&
            folder->n_added * SCAN_SHARE <= file_list_count(&folder->file_list))
                return;

        int r = folder_scan(file_index, folder, now);
        if (r < 0)
                folder_complain(folder, r, "list the files");
        folder->next_scan_steady_ns = now.steady_ns + (r < 0 ? SPACE_INTERVAL_NS : SCAN_INTERVAL_NS);
        folder->n_added = 0;
        folder->scan_failed = r < 0 && r != -ENOTDIR && r != -ELOOP && (folder->in_use || r != -EACCES);
}

static void file_index_drop_if_idle(struct file_index *file_index, struct folder *folder)
{
        if (folder->in_use || folder->scan_failed || file_list_count(&folder->file_list) > 0)
                return;
        file_list_clear(&folder->file_list);
        *folder = file_index->folders.items[--file_index->folders.count];
}

/* Finds the folders of recordings and triggers that are no longer configured. */
static void file_index_discover(struct file_index *file_index, struct file_list_time now)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        int r = store_list_folders(file_index->path, true, &names);
        file_index->discovery_failed = r < 0 && r != -ENOENT && r != -ENOTDIR;
        ARRAY_FOREACH(name, &names) {
                struct folder *folder = file_index->folders.count < DISCOVERED_FOLDERS_MAX
                                                ? file_index_get_folder(file_index, *name)
                                                : NULL;
                if (!folder)
                        return;
                folder_scan_if_due(file_index, folder, now);
                file_index_drop_if_idle(file_index, folder);
        }
}

void file_index_scan(struct file_index *file_index, struct file_list_time now)
{
        if (now.steady_ns >= file_index->next_scan_steady_ns) {
                file_index_discover(file_index, now);
                file_index->next_scan_steady_ns =
                        now.steady_ns + (file_index->discovery_failed ? SPACE_INTERVAL_NS : SCAN_INTERVAL_NS);
        }
        for (size_t i = file_index->folders.count; i-- > 0;) {
                folder_scan_if_due(file_index, &file_index->folders.items[i], now);
                file_index_drop_if_idle(file_index, &file_index->folders.items[i]);
        }
}

void file_index_add(struct file_index *file_index, const char *name, struct store_file file, bool just_ended,
                    struct file_list_time now)
{
        struct folder *folder = file_index_get_folder(file_index, name);
        struct listed_file entry;

        if (!folder)
                return;

        _cleanup_close_ int fd = folder_open_fd(file_index, folder);
        if (fd < 0 || !measure_file(fd, file, &entry)) {
                /* Whoever took this file may have taken others. */
                folder->next_scan_steady_ns = MIN(folder->next_scan_steady_ns, now.steady_ns + SPACE_INTERVAL_NS);
                return;
        }

        const struct listed_file *known =
                just_ended ? NULL : file_list_find(&folder->file_list, file.start_wall_ns);
        entry.age_ns = known ? known->age_ns : 0;
        entry.aged_steady_ns = known ? known->aged_steady_ns : now.steady_ns;
        folder->n_added++;
        folder->closed_bytes += just_ended ? entry.n_bytes : 0;
        if (file_list_put(&folder->file_list, entry) < 0)
                folder->next_scan_steady_ns = 0;
}

/* Every deletion passes here. Returns 1 if it freed the file's space, 0 if the file only left the list, and an
 * error if trying the folder's other files is no use. */
static int folder_delete(const struct file_index *file_index, struct folder *folder, const struct listed_file *file)
{
        _cleanup_close_ int fd = folder_open_fd(file_index, folder);

        int r = fd < 0 ? fd : store_remove(fd, file->file);
        if (r < 0)
                folder_complain(folder, r, PATH_FORMAT("delete %s", STORE_NAME(file->file)));
        /* One immutable file must not shield all that are newer. */
        if (r < 0 && r != -ENOENT && r != -EPERM)
                return r;

        /* It is counted rather than asked again, since some file systems show freed space only seconds later. */
        struct file_system *system = file_systems_find(&file_index->file_systems, folder->device);
        if (r >= 0 && system)
                file_system_count_deletion(system, file->n_bytes, folder->kind == FOLDER_RECORDING);

        file_list_remove(&folder->file_list, file);
        folder->n_deleted += r >= 0;
        return r >= 0;
}

/* Returns how long until age wants the next file. */
static uint64_t folder_trim(const struct file_index *file_index, struct folder *folder, struct file_list_time now)
{
        for (const struct listed_file *file; (file = file_list_next_excess(&folder->file_list, now.steady_ns));)
                if (folder_delete(file_index, folder, file) < 0)
                        return UINT64_MAX;
        return file_list_time_left_ns(&folder->file_list, now.steady_ns);
}

/* Each folder is asked, since one may be a file system of its own. One that is yet to be made is on the store's. */
static struct file_system *folder_find_file_system(struct file_index *file_index, struct folder *folder,
                                                   struct reserve reserve)
{
        _cleanup_close_ int fd = folder_open_fd(file_index, folder);
        struct file_system *system =
                fd < 0 ? file_systems_find(&file_index->file_systems, file_index->device)
                       : file_systems_measure(&file_index->file_systems, fd, folder->name, reserve);

        folder->device = system ? system->device : 0;
        return system;
}

static void folder_charge_space(struct folder *folder, struct file_system *system)
{
        const struct file_list *file_list = &folder->file_list;
        int64_t grown_bytes = (int64_t)(TAKE_STRUCT(folder->closed_bytes) + file_list->other_bytes) -
                              (int64_t)folder->charged_open_bytes;
        bool refused = TAKE_STRUCT(folder->refused);

        folder->charged_open_bytes = file_list->other_bytes;
        if (!system || folder->kind == FOLDER_TEMPORARY)
                return;

        system->grown_bytes += grown_bytes;
        system->space.refused |= refused;
        system->space.store_bytes += file_list->n_bytes + file_list->other_bytes;
        if (folder->kind == FOLDER_RECORDING) {
                system->space.history_bytes += file_list->n_bytes + file_list->other_bytes;
                system->space.n_files += file_list_count(file_list) + (file_list->other_bytes > 0);
        }
        if (folder->kind == FOLDER_RECORDING || file_list->other_bytes > 0)
                system->space.headroom_bytes += file_list->headroom_bytes;
}

void file_index_measure_space(struct file_index *file_index, struct reserve reserve, uint64_t symbols_bytes,
                              int64_t symbols_grown_bytes, struct file_list_time now)
{
        _cleanup_close_ int fd = open(file_index->path, O_PATH | O_DIRECTORY | O_CLOEXEC);

        file_systems_begin(&file_index->file_systems);
        struct file_system *own = file_systems_measure(&file_index->file_systems, fd, "", reserve);
        file_index->device = own ? own->device : 0;
        if (own) {
                own->space.store_bytes = own->space.symbols_bytes = symbols_bytes;
                own->symbols_grown_bytes = symbols_grown_bytes;
        }
        ARRAY_FOREACH(folder, &file_index->folders)
                folder_charge_space(folder, folder_find_file_system(file_index, folder, reserve));
        file_systems_finish(&file_index->file_systems, file_index->path, now.steady_ns);
}

uint64_t file_index_symbols_room_bytes(const struct file_index *file_index)
{
        const struct file_system *own = file_systems_find(&file_index->file_systems, file_index->device);
        struct statvfs figures;

        if (own)
                return disk_symbols_room_bytes(own->recycling, &own->space);
        /* Even without keep-free, a copy must leave room for the samples. */
        if (statvfs(file_index->path, &figures) < 0 || figures.f_blocks == 0)
                return UINT64_MAX;
        return (uint64_t)figures.f_bavail * figures.f_frsize / 2;
}

bool file_index_has_room(const struct file_index *file_index, uint64_t n_bytes)
{
        const struct file_system *own = file_systems_find(&file_index->file_systems, file_index->device);

        return n_bytes <= file_index_symbols_room_bytes(file_index) &&
               !(own && recycling_is_due(own->recycling, &own->space, n_bytes));
}

/* The recording, configured or not, that has the oldest file to spare. */
static struct folder *file_index_pick_to_recycle(struct file_index *file_index, dev_t device)
{
        struct folder *picked = NULL;
        uint64_t oldest_wall_ns = UINT64_MAX;

        ARRAY_FOREACH(folder, &file_index->folders) {
                if (folder->kind != FOLDER_RECORDING || folder->device != device || folder->cannot_delete)
                        continue;

                const struct listed_file *spare = file_list_oldest_spare(&folder->file_list);
                if (spare && spare->file.start_wall_ns < oldest_wall_ns) {
                        picked = folder;
                        oldest_wall_ns = spare->file.start_wall_ns;
                }
        }
        return picked;
}

static void file_index_recycle(struct file_index *file_index, struct file_system *system, uint64_t incoming_bytes,
                               struct file_list_time now)
{
        for (struct folder *picked; recycling_is_due(system->recycling, &system->space, incoming_bytes) &&
                                    (picked = file_index_pick_to_recycle(file_index, system->device));) {
                int r = folder_delete(file_index, picked, file_list_oldest_spare(&picked->file_list));

                picked->cannot_delete = r < 0;
                if (r <= 0)
                        continue;
                system->recycling.last_ns = now.steady_ns;
                if (rate_limit_allows(&file_index->recycling_warning, now.steady_ns, NS_PER_HOUR))
                        log_event(LOG_WARNING, "low-space",
                                  "The file system of %s is short of free space, so the store has stopped growing: "
                                  "new files replace the oldest.",
                                  file_index->path);
        }
        file_system_save(system, file_index->path);
}

static void folder_note_room(const struct file_index *file_index, struct folder *folder)
{
        const struct file_system *system = file_systems_find(&file_index->file_systems, folder->device);
        const struct file_list *file_list = &folder->file_list;
        uint64_t room_bytes = UINT64_MAX, n_bytes = file_list->n_bytes + file_list->other_bytes;

        folder->max_capture_bytes = UINT64_MAX;
        if (system && folder->kind == FOLDER_TEMPORARY) {
                folder->max_capture_bytes = disk_temporary_limit_bytes(&system->space, n_bytes);
                room_bytes = saturating_sub(folder->max_capture_bytes, n_bytes);
        } else if (system) {
                folder->max_capture_bytes =
                        file_list->other_bytes + disk_capture_room_bytes(system->recycling, &system->space);
                room_bytes = disk_room_bytes(system->recycling, &system->space);
        }
        folder->room_bytes = MIN(room_bytes, file_list_room_bytes(file_list));
}

uint64_t file_index_enforce(struct file_index *file_index, uint64_t incoming_bytes, uint64_t reserved_bytes,
                            struct file_list_time now)
{
        uint64_t wait_ns = SPACE_INTERVAL_NS;

        ARRAY_FOREACH(folder, &file_index->folders) {
                uint64_t left_ns = folder_trim(file_index, folder, now);
                wait_ns = MIN(wait_ns, left_ns);
                folder->cannot_delete = false;
        }
        ARRAY_FOREACH(system, &file_index->file_systems) {
                /* A copy keeps the room that was made for it. If the disk has filled since it began, it gets no
                 * more. */
                uint64_t symbols_bytes = incoming_bytes + MIN(reserved_bytes, system->earlier_credit_bytes);

                file_index_recycle(file_index, system, system->device == file_index->device ? symbols_bytes : 0,
                                   now);
        }
        ARRAY_FOREACH(folder, &file_index->folders)
                folder_note_room(file_index, folder);
        return wait_ns;
}
