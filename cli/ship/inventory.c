#include "ship/inventory.h"

#include <perfrec/bucket.h>
#include <perfrec/file.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>
#include <sys/inotify.h>

#define PATHS_MAX 4000000U

static bool is_closed_file(const char *name)
{
        struct store_file file;

        return store_name_parse(name, &file) >= 0 && file.state == STORE_CLOSED;
}

static int add(struct inventory *inventory, const char *folder, const char *name)
{
        return inventory->paths.count == PATHS_MAX ? -E2BIG
                                                   : strings_addf(&inventory->paths, "%s/%s", folder, name);
}

static int add_closed_files(struct inventory *inventory, const char *folder)
{
        _cleanup_(store_files_done) struct store_files files = { 0 };
        const char *path = PATH_FORMAT("%s/%s", inventory->store_path, folder);

        int watch = inotify_add_watch(inventory->notify_fd, path, IN_DELETE | IN_ONLYDIR);
        if (watch >= 0) {
                char *watched = u64map_ensure(&inventory->folders, (uint64_t)watch, PATH_MAX);
                if (!watched)
                        return -ENOMEM;
                path_format(watched, "%s", folder);
        }

        int r = store_list(AT_FDCWD, path, &files);
        ARRAY_FOREACH(file, &files)
                if (r >= 0 && file->state == STORE_CLOSED)
                        r = add(inventory, folder, STORE_NAME(*file));
        return r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

static int add_symbol_files(void *context, const struct build_id *id, bool is_kallsyms)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        struct inventory *inventory = context;
        const char *folder = PATH_FORMAT(SYMBOL_STORE_NAME "/%s",
                                         SYMBOL_FOLDER(id, is_kallsyms ? SYMBOL_FILE_KALLSYMS : SYMBOL_FILE_ELF));

        int r = folder_list(AT_FDCWD, PATH_FORMAT("%s/%s", inventory->store_path, folder), &names);
        for (enum symbol_file file = 0; r >= 0 && file < SYMBOL_FILE_KINDS; file++)
                if (symbol_file_is_shared(file) && strings_contain(&names, symbol_file_names[file]))
                        r = add(inventory, folder, symbol_file_names[file]);
        return r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

static int read_deletions(struct inventory *inventory, struct error *error)
{
        _Alignas(struct inotify_event) char events[8192];

        for (ssize_t n_bytes; (n_bytes = read(inventory->notify_fd, events, sizeof(events))) > 0;)
                for (ssize_t offset = 0; offset < n_bytes;) {
                        const struct inotify_event *event = (const struct inotify_event *)(events + offset);
                        const char *folder = u64map_get_pointer(&inventory->folders, (uint64_t)event->wd);

                        offset += (ssize_t)(sizeof(*event) + event->len);
                        if (event->mask & IN_IGNORED)
                                free(u64map_pointer(u64map_remove(&inventory->folders, (uint64_t)event->wd)));
                        else if (folder && event->len > 0 && is_closed_file(event->name) &&
                                 strings_addf(&inventory->deleted, "%s/%s", folder, event->name) < 0)
                                return error_no_memory(error);
                }
        return 0;
}

int inventory_take(struct inventory *inventory, struct error *error)
{
        _cleanup_(strings_done) struct strings folders = { 0 };

        strings_done(&inventory->paths);
        strings_done(&inventory->deleted);
        if (inventory->notify_fd < 0 && (inventory->notify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0)
                return error_set(error, -errno, "Cannot watch %s with inotify: %m", inventory->store_path);

        int r = store_list_folders(inventory->store_path, inventory->captures, &folders);
        if (r < 0)
                return error_set(error, r, "Cannot read %s: %m", inventory->store_path);
        ARRAY_FOREACH(folder, &folders)
                if ((r = add_closed_files(inventory, *folder)) < 0)
                        return error_set(error, r, "Cannot read %s/%s: %m", inventory->store_path, *folder);

        const char *symbols = PATH_FORMAT("%s/" SYMBOL_STORE_NAME, inventory->store_path);
        if (inventory->symbols && (r = store_walk_ids(AT_FDCWD, symbols, add_symbol_files, inventory)) < 0)
                return error_set(error, r, "Cannot read all of %s: %m", symbols);
        strings_sort(&inventory->paths);
        return read_deletions(inventory, error);
}

static int compare_path(const void *path, const void *item)
{
        return strcmp(path, *(char *const *)item);
}

bool inventory_has(const struct inventory *inventory, const char *path)
{
        return inventory->paths.count > 0 &&
               bsearch(path, inventory->paths.items, inventory->paths.count, sizeof(char *), compare_path);
}

void inventory_done(struct inventory *inventory)
{
        strings_done(&inventory->paths);
        strings_done(&inventory->deleted);
        u64map_done_free(&inventory->folders);
        closep(&inventory->notify_fd);
}
