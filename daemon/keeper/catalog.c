#include "keeper/catalog.h"

#include "config/recording-config.h"
#include "recording/capture-folder.h"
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

void catalog_done(struct catalog *catalog)
{
        ARRAY_FOREACH(folder, &catalog->folders)
                shelf_clear(&folder->shelf);
        array_done(&catalog->folders);
        array_done(&catalog->file_systems);
}

struct catalog_folder *catalog_get_folder(struct catalog *catalog, const char *name)
{
        ARRAY_FOREACH(folder, &catalog->folders)
                if (streq(folder->name, name))
                        return folder;

        struct catalog_folder *added = array_push(&catalog->folders);
        if (added) {
                snprintf(added->name, sizeof(added->name), "%s", name);
                added->kind = folder_kind_of(name);
                added->shelf.retention = RETENTION_UNLIMITED;
        }
        return added;
}

void catalog_folder_configure(struct catalog_folder *folder, bool in_use, struct retention retention)
{
        folder->in_use = in_use;
        folder->shelf.other_bytes = folder->shelf.headroom_bytes = 0;

        /* The ages that a scan gives depend on the limit. */
        if (retention.max_age_ns != folder->shelf.retention.max_age_ns && retention.max_age_ns != UINT64_MAX) {
                shelf_clear(&folder->shelf);
                folder->next_scan_steady_ns = 0;
        }
        folder->shelf.retention = retention;
}

static void folder_complain(struct catalog_folder *folder, int code, const char *action)
{
        if (code != -ENOENT && code != folder->logged_error && folder->in_use)
                log_full(LOG_WARNING, code, (struct log_fields){ folder->name, "store-error" }, "cannot %s: %m",
                         action);
        folder->logged_error = code;
}

/* A link may lead to another daemon's files, so it is followed only where we write through it. */
static int folder_open_fd(const struct catalog *catalog, const struct catalog_folder *folder)
{
        int fd = open(PATH_FORMAT("%s/%s", catalog->path, folder->name),
                      O_RDONLY | O_DIRECTORY | O_CLOEXEC | (folder->in_use ? 0 : O_NOFOLLOW));

        return fd >= 0 ? fd : -errno;
}

static bool measure_file(int folder_fd, struct store_file file, struct shelf_file *ret)
{
        struct stat status;

        if (fstatat(folder_fd, STORE_NAME(file), &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
                return false;
        *ret = (struct shelf_file){ .file = file,
                                    .n_bytes = (uint64_t)status.st_blocks * S_BLKSIZE,
                                    .modified_wall_ns = timespec_to_ns(status.st_mtim) };
        return true;
}

static int folder_scan(const struct catalog *catalog, struct catalog_folder *folder, struct shelf_time now)
{
        _cleanup_(store_files_done) struct store_files names = { 0 };
        struct shelf_files found = { 0 };
        struct shelf_file file;

        _cleanup_close_ int fd = folder_open_fd(catalog, folder);
        int r = fd < 0 ? fd : store_list(fd, ".", &names);
        if (r < 0 && r != -ENOENT)
                return r;

        ARRAY_FOREACH(name, &names)
                if (name->state != STORE_NEW && measure_file(fd, *name, &file) && array_append(&found, file) < 0) {
                        array_done(&found);
                        return -ENOMEM;
                }
        shelf_restock(&folder->shelf, &found, now);
        return 0;
}

static void folder_scan_if_due(const struct catalog *catalog, struct catalog_folder *folder, struct shelf_time now)
{
        if (now.steady_ns < folder->next_scan_steady_ns &&
            folder->n_added * SCAN_SHARE <= shelf_count(&folder->shelf))
                return;

        int r = folder_scan(catalog, folder, now);
        if (r < 0)
                folder_complain(folder, r, "list the files");
        folder->next_scan_steady_ns = now.steady_ns + (r < 0 ? SPACE_INTERVAL_NS : SCAN_INTERVAL_NS);
        folder->n_added = 0;
        folder->scan_failed = r < 0 && r != -ENOTDIR && r != -ELOOP && (folder->in_use || r != -EACCES);
}

static void catalog_drop_if_idle(struct catalog *catalog, struct catalog_folder *folder)
{
        if (folder->in_use || folder->scan_failed || shelf_count(&folder->shelf) > 0)
                return;
        shelf_clear(&folder->shelf);
        *folder = catalog->folders.items[--catalog->folders.count];
}

/* Adds the names below this prefix that a recording or a trigger can have. */
static int list_folders(const struct catalog *catalog, const char *prefix, struct strings *folders)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        struct error error;

        int r = folder_list(AT_FDCWD, PATH_FORMAT("%s/%s", catalog->path, prefix), &names);
        ARRAY_FOREACH(name, &names)
                if (r >= 0 && (*prefix ? folder_name_check(*name, "trigger", &error)
                                       : recording_name_check(*name, &error)) >= 0)
                        r = strings_addf(folders, "%s%s", prefix, *name);
        return r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

/* Finds the folders of recordings and triggers that are no longer configured. */
static void catalog_discover(struct catalog *catalog, struct shelf_time now)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        catalog->discovery_failed =
                list_folders(catalog, "", &names) < 0 || list_folders(catalog, CAPTURES_FOLDER "/", &names) < 0;
        ARRAY_FOREACH(name, &names) {
                struct catalog_folder *folder =
                        catalog->folders.count < DISCOVERED_FOLDERS_MAX ? catalog_get_folder(catalog, *name) : NULL;
                if (!folder)
                        return;
                folder_scan_if_due(catalog, folder, now);
                catalog_drop_if_idle(catalog, folder);
        }
}

void catalog_scan(struct catalog *catalog, struct shelf_time now)
{
        if (now.steady_ns >= catalog->next_scan_steady_ns) {
                catalog_discover(catalog, now);
                catalog->next_scan_steady_ns =
                        now.steady_ns + (catalog->discovery_failed ? SPACE_INTERVAL_NS : SCAN_INTERVAL_NS);
        }
        for (size_t i = catalog->folders.count; i-- > 0;) {
                folder_scan_if_due(catalog, &catalog->folders.items[i], now);
                catalog_drop_if_idle(catalog, &catalog->folders.items[i]);
        }
}

void catalog_add(struct catalog *catalog, const char *name, struct store_file file, bool just_ended,
                 struct shelf_time now)
{
        struct catalog_folder *folder = catalog_get_folder(catalog, name);
        struct shelf_file entry;

        if (!folder)
                return;

        _cleanup_close_ int fd = folder_open_fd(catalog, folder);
        if (fd < 0 || !measure_file(fd, file, &entry)) {
                /* Whoever took this file may have taken others. */
                folder->next_scan_steady_ns = MIN(folder->next_scan_steady_ns, now.steady_ns + SPACE_INTERVAL_NS);
                return;
        }

        const struct shelf_file *known = just_ended ? NULL : shelf_find(&folder->shelf, file.start_wall_ns);
        entry.age_ns = known ? known->age_ns : 0;
        entry.aged_steady_ns = known ? known->aged_steady_ns : now.steady_ns;
        folder->n_added++;
        folder->closed_bytes += just_ended ? entry.n_bytes : 0;
        if (shelf_put(&folder->shelf, entry) < 0)
                folder->next_scan_steady_ns = 0;
}

/* Every deletion passes here. Returns 1 if it freed the file's space, 0 if the file only left the shelf, and an
 * error if trying the folder's other files is no use. */
static int folder_delete(const struct catalog *catalog, struct catalog_folder *folder,
                         const struct shelf_file *file)
{
        _cleanup_close_ int fd = folder_open_fd(catalog, folder);

        int r = fd < 0 ? fd : store_remove(fd, file->file);
        if (r < 0)
                folder_complain(folder, r, PATH_FORMAT("delete %s", STORE_NAME(file->file)));
        /* One immutable file must not shield all that are newer. */
        if (r < 0 && r != -ENOENT && r != -EPERM)
                return r;

        /* It is counted rather than asked again, since some file systems show freed space only seconds later. */
        struct file_system *system = file_systems_find(&catalog->file_systems, folder->device);
        if (r >= 0 && system)
                file_system_count_deletion(system, file->n_bytes, folder->kind == FOLDER_RECORDING);

        shelf_remove(&folder->shelf, file);
        folder->n_deleted += r >= 0;
        return r >= 0;
}

/* Returns how long until age wants the next file. */
static uint64_t folder_trim(const struct catalog *catalog, struct catalog_folder *folder, struct shelf_time now)
{
        for (const struct shelf_file *file; (file = shelf_next_excess(&folder->shelf, now.steady_ns));)
                if (folder_delete(catalog, folder, file) < 0)
                        return UINT64_MAX;
        return shelf_time_left_ns(&folder->shelf, now.steady_ns);
}

/* Each folder is asked, since one may be a file system of its own. One that is yet to be made is on the store's. */
static struct file_system *folder_find_file_system(struct catalog *catalog, struct catalog_folder *folder,
                                                   struct reserve reserve)
{
        _cleanup_close_ int fd = folder_open_fd(catalog, folder);
        struct file_system *system =
                fd < 0 ? file_systems_find(&catalog->file_systems, catalog->device)
                       : file_systems_measure(&catalog->file_systems, fd, folder->name, reserve);

        folder->device = system ? system->device : 0;
        return system;
}

static void folder_charge_space(struct catalog_folder *folder, struct file_system *system)
{
        const struct shelf *shelf = &folder->shelf;
        int64_t grown_bytes = (int64_t)(TAKE_STRUCT(folder->closed_bytes) + shelf->other_bytes) -
                              (int64_t)folder->charged_open_bytes;
        bool refused = TAKE_STRUCT(folder->refused);

        folder->charged_open_bytes = shelf->other_bytes;
        if (!system || folder->kind == FOLDER_TEMPORARY)
                return;

        system->grown_bytes += grown_bytes;
        system->space.refused |= refused;
        system->space.store_bytes += shelf->n_bytes + shelf->other_bytes;
        if (folder->kind == FOLDER_RECORDING) {
                system->space.history_bytes += shelf->n_bytes + shelf->other_bytes;
                system->space.n_files += shelf_count(shelf) + (shelf->other_bytes > 0);
        }
        if (folder->kind == FOLDER_RECORDING || shelf->other_bytes > 0)
                system->space.headroom_bytes += shelf->headroom_bytes;
}

void catalog_measure_space(struct catalog *catalog, struct reserve reserve, uint64_t symbols_bytes,
                           int64_t symbols_grown_bytes, struct shelf_time now)
{
        _cleanup_close_ int fd = open(catalog->path, O_PATH | O_DIRECTORY | O_CLOEXEC);

        file_systems_begin(&catalog->file_systems);
        struct file_system *own = file_systems_measure(&catalog->file_systems, fd, "", reserve);
        catalog->device = own ? own->device : 0;
        if (own) {
                own->space.store_bytes = own->space.symbols_bytes = symbols_bytes;
                own->symbols_grown_bytes = symbols_grown_bytes;
        }
        ARRAY_FOREACH(folder, &catalog->folders)
                folder_charge_space(folder, folder_find_file_system(catalog, folder, reserve));
        file_systems_finish(&catalog->file_systems, catalog->path, now.steady_ns);
}

uint64_t catalog_symbols_room_bytes(const struct catalog *catalog)
{
        const struct file_system *own = file_systems_find(&catalog->file_systems, catalog->device);
        struct statvfs figures;

        if (own)
                return disk_symbols_room_bytes(own->recycling, &own->space);
        /* Even without keep-free, a copy must leave room for the samples. */
        if (statvfs(catalog->path, &figures) < 0 || figures.f_blocks == 0)
                return UINT64_MAX;
        return (uint64_t)figures.f_bavail * figures.f_frsize / 2;
}

/* The recording, configured or not, that has the oldest file to spare. */
static struct catalog_folder *catalog_pick_to_recycle(struct catalog *catalog, dev_t device)
{
        struct catalog_folder *picked = NULL;
        uint64_t oldest_wall_ns = UINT64_MAX;

        ARRAY_FOREACH(folder, &catalog->folders) {
                if (folder->kind != FOLDER_RECORDING || folder->device != device || folder->cannot_delete)
                        continue;

                const struct shelf_file *spare = shelf_oldest_spare(&folder->shelf);
                if (spare && spare->file.start_wall_ns < oldest_wall_ns) {
                        picked = folder;
                        oldest_wall_ns = spare->file.start_wall_ns;
                }
        }
        return picked;
}

static void catalog_recycle(struct catalog *catalog, struct file_system *system, uint64_t incoming_bytes,
                            struct shelf_time now)
{
        for (struct catalog_folder *picked; recycling_is_due(system->recycling, &system->space, incoming_bytes) &&
                                            (picked = catalog_pick_to_recycle(catalog, system->device));) {
                int r = folder_delete(catalog, picked, shelf_oldest_spare(&picked->shelf));

                picked->cannot_delete = r < 0;
                if (r <= 0)
                        continue;
                system->recycling.last_ns = now.steady_ns;
                if (rate_limit_allows(&catalog->recycling_warning, now.steady_ns, NS_PER_HOUR))
                        log_event(LOG_WARNING, "low-space",
                                  "The file system of %s is short of free space, so the store has stopped growing: "
                                  "new files replace the oldest.",
                                  catalog->path);
        }
        file_system_save(system, catalog->path);
}

static void folder_note_room(const struct catalog *catalog, struct catalog_folder *folder)
{
        const struct file_system *system = file_systems_find(&catalog->file_systems, folder->device);
        const struct shelf *shelf = &folder->shelf;
        uint64_t room_bytes = UINT64_MAX, n_bytes = shelf->n_bytes + shelf->other_bytes;

        folder->max_capture_bytes = UINT64_MAX;
        if (system && folder->kind == FOLDER_TEMPORARY) {
                folder->max_capture_bytes = disk_temporary_limit_bytes(&system->space, n_bytes);
                room_bytes = saturating_sub(folder->max_capture_bytes, n_bytes);
        } else if (system) {
                folder->max_capture_bytes =
                        shelf->other_bytes + disk_capture_room_bytes(system->recycling, &system->space);
                room_bytes = disk_room_bytes(system->recycling, &system->space);
        }
        folder->room_bytes = MIN(room_bytes, shelf_room_bytes(shelf));
}

uint64_t catalog_enforce(struct catalog *catalog, uint64_t incoming_bytes, uint64_t reserved_bytes,
                         struct shelf_time now)
{
        uint64_t wait_ns = SPACE_INTERVAL_NS;

        ARRAY_FOREACH(folder, &catalog->folders) {
                uint64_t left_ns = folder_trim(catalog, folder, now);
                wait_ns = MIN(wait_ns, left_ns);
                folder->cannot_delete = false;
        }
        ARRAY_FOREACH(system, &catalog->file_systems) {
                /* A copy keeps the room that was made for it. If the disk has filled since it began, it gets no
                 * more. */
                uint64_t symbols_bytes = incoming_bytes + MIN(reserved_bytes, system->earlier_credit_bytes);

                catalog_recycle(catalog, system, system->device == catalog->device ? symbols_bytes : 0, now);
        }
        ARRAY_FOREACH(folder, &catalog->folders)
                folder_note_room(catalog, folder);
        return wait_ns;
}
