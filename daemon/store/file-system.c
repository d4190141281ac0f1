#include "store/file-system.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* Says CREDIT:SIZE, in bytes, as of the last deletion. Without it each start would take the space that the last run
 * had freed for lost, and a daemon that restarts often would use up the history. It is a symbolic link because that
 * needs no block on a full disk. */
#define LINK_NAME ".keep-free"
#define LINK_PATH(store_path, system) PATH_FORMAT("%s/%s/" LINK_NAME, store_path, (system)->folder)
#define LINK_TEXT_BYTES 48

struct file_system *file_systems_find(const struct file_systems *systems, dev_t device)
{
        ARRAY_FOREACH(system, systems)
                if (system->device == device && system->is_measured)
                        return system;
        return NULL;
}

void file_systems_begin(struct file_systems *systems)
{
        ARRAY_FOREACH(system, systems)
                system->is_measured = false;
}

static struct file_system *find_or_add(struct file_systems *systems, dev_t device, const char *folder)
{
        ARRAY_FOREACH(system, systems)
                if (system->device == device)
                        return system;

        struct file_system *added = array_push(systems);
        if (added) {
                added->device = device;
                text_copy(added->folder, sizeof(added->folder), folder);
        }
        return added;
}

struct file_system *file_systems_measure(struct file_systems *systems, int fd, const char *folder,
                                         struct reserve reserve)
{
        struct statvfs figures;
        struct stat status;

        if ((reserve.n_bytes == 0 && reserve.ppm == 0) || fd < 0 || fstat(fd, &status) < 0)
                return NULL;

        struct file_system *system = file_systems_find(systems, status.st_dev);
        if (system)
                return system;

        /* A file system without a size reports no blocks. */
        if (fstatvfs(fd, &figures) < 0 || figures.f_blocks == 0)
                return NULL;
        system = find_or_add(systems, status.st_dev, folder);
        if (!system)
                return NULL;

        system->is_measured = true;
        system->grown_bytes = system->symbols_grown_bytes = 0;
        system->space = (struct disk_space){
                .free_bytes = (uint64_t)figures.f_bavail * figures.f_frsize,
                .reserve_bytes = reserve_bytes(reserve, (uint64_t)figures.f_blocks * figures.f_frsize),
        };
        return system;
}

static void load(struct file_system *system, const char *store_path, uint64_t now_ns)
{
        char text[LINK_TEXT_BYTES] = "", *size = text;
        uint64_t credit_bytes, saved_bytes;

        system->is_loaded = true;
        system->has_link = readlink(LINK_PATH(store_path, system), text, sizeof(text) - 1) > 0;
        if (parse_u64(strsep(&size, ":"), 10, &credit_bytes) < 0 || !size || parse_u64(size, 10, &saved_bytes) < 0)
                return;

        /* What has been written since has used some of it. */
        uint64_t store_bytes = saturating_sub(system->space.store_bytes, (uint64_t)MAX(system->grown_bytes, 0));
        credit_bytes = saturating_sub(credit_bytes, saturating_sub(store_bytes, saved_bytes));
        system->recycling =
                (struct recycling){ .credit_bytes = (int64_t)MIN(credit_bytes, store_bytes), .last_ns = now_ns };
}

void file_systems_finish(struct file_systems *systems, const char *store_path, uint64_t now_ns)
{
        for (size_t i = systems->count; i-- > 0;) {
                struct file_system *system = &systems->items[i];

                if (!system->is_measured) {
                        *system = systems->items[--systems->count];
                        continue;
                }
                if (!system->is_loaded)
                        load(system, store_path, now_ns);
                recycling_count_symbols(&system->recycling, system->symbols_grown_bytes);
                system->earlier_credit_bytes = (uint64_t)MAX(system->recycling.credit_bytes, 0);
                system->recycling = recycling_step(system->recycling, &system->space, system->grown_bytes, now_ns);
        }
}

void file_system_count_deletion(struct file_system *system, uint64_t n_bytes, bool is_history)
{
        recycling_count_deletion(&system->recycling, &system->space, n_bytes, is_history);
        system->has_deleted = true;
}

/* A failure costs one file at the next start. */
void file_system_save(struct file_system *system, const char *store_path)
{
        bool has_deleted = TAKE_STRUCT(system->has_deleted);
        bool is_short = system->space.refused || disk_is_short(system->recycling, &system->space);
        char text[LINK_TEXT_BYTES];

        if (system->has_link && (has_deleted || (!is_short && system->recycling.credit_bytes <= 0))) {
                (void)unlink(LINK_PATH(store_path, system));
                system->has_link = false;
        }
        if (has_deleted && is_short) {
                snprintf(text, sizeof(text), "%" PRIi64 ":%" PRIu64, MAX(system->recycling.credit_bytes, 0),
                         system->space.store_bytes);
                system->has_link = symlink(text, LINK_PATH(store_path, system)) >= 0;
        }
}
