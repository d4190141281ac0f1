#include "ship/inventory.h"

#include <perfrec/file.h>
#include <perfrec/jit.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>
#include <sys/inotify.h>

#define PATHS_MAX 4000000U
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

typedef int visit_function(struct inventory *inventory, const char *path, struct error *error);

static bool is_closed_file(const char *name)
{
        struct store_file file;

        return store_name_parse(name, &file) >= 0 && file.state == STORE_CLOSED;
}

static int list(const struct inventory *inventory, const char *folder, struct strings *names, struct error *error)
{
        const char *path = PATH_FORMAT("%s/%s", inventory->store_path, folder);

        int r = folder_list(AT_FDCWD, path, names);
        if (r >= 0 || (*folder && (r == -ENOENT || r == -ENOTDIR)))
                return 0;
        return error_set(error, r, "Cannot read %s: %m", path);
}

static int add(struct inventory *inventory, const char *folder, const char *name, struct error *error)
{
        if (inventory->paths.count == PATHS_MAX)
                return error_set(error, -E2BIG, "%s has more than %u files", inventory->store_path, PATHS_MAX);
        return strings_addf(&inventory->paths, "%s%s", folder, name) < 0 ? error_no_memory(error) : 0;
}

/* A folder's path ends in a slash, or is empty for the store. */
static int visit_folders(struct inventory *inventory, const char *parent, visit_function *visit,
                         struct error *error)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        int r = list(inventory, parent, &names, error);
        ARRAY_FOREACH(name, &names)
                if (r >= 0 && **name != '.' && (*name)[strspn(*name, NAME_LETTERS)] == '\0')
                        r = visit(inventory, PATH_FORMAT("%s%s/", parent, *name), error);
        return r;
}

static int add_closed_files(struct inventory *inventory, const char *folder, struct error *error)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        int watch = inotify_add_watch(inventory->notify_fd, PATH_FORMAT("%s/%s", inventory->store_path, folder),
                                      IN_DELETE | IN_ONLYDIR);
        if (watch >= 0) {
                char *watched = u64map_ensure(&inventory->folders, (uint64_t)watch, PATH_MAX);
                if (!watched)
                        return error_no_memory(error);
                path_format(watched, "%s", folder);
        }

        int r = list(inventory, folder, &names, error);
        ARRAY_FOREACH(name, &names)
                if (r >= 0 && is_closed_file(*name))
                        r = add(inventory, folder, *name, error);
        return r;
}

static int add_top_folder(struct inventory *inventory, const char *folder, struct error *error)
{
        if (streq(folder, CAPTURES_FOLDER "/"))
                return inventory->captures ? visit_folders(inventory, folder, add_closed_files, error) : 0;
        return streq(folder, SYMBOL_STORE_NAME "/") ? 0 : add_closed_files(inventory, folder, error);
}

static int add_symbol_files(struct inventory *inventory, const char *folder, struct error *error)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        const struct build_id any = jit_id_from_key(1);

        int r = list(inventory, folder, &names, error);
        for (enum symbol_file kind = 0; r >= 0 && kind < SYMBOL_FILE_KINDS; kind++) {
                const char *name = strrchr(SYMBOL_PATH(&any, kind), '/') + 1;

                if (strings_contain(&names, name))
                        r = add(inventory, folder, name, error);
        }
        return r;
}

static int add_id_folders(struct inventory *inventory, const char *folder, struct error *error)
{
        return visit_folders(inventory, folder, add_symbol_files, error);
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
                                 strings_addf(&inventory->deleted, "%s%s", folder, event->name) < 0)
                                return error_no_memory(error);
                }
        return 0;
}

int inventory_take(struct inventory *inventory, struct error *error)
{
        strings_done(&inventory->paths);
        strings_done(&inventory->deleted);
        if (inventory->notify_fd < 0 && (inventory->notify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0)
                return error_set(error, -errno, "Cannot watch %s with inotify: %m", inventory->store_path);

        int r = visit_folders(inventory, "", add_top_folder, error);
        if (r >= 0 && inventory->symbols)
                r = visit_folders(inventory, SYMBOL_STORE_NAME "/" SYMBOL_STORE_IDS_FOLDER "/", add_id_folders,
                                  error)
                            ?: add_id_folders(inventory, SYMBOL_STORE_NAME "/" SYMBOL_STORE_KERNELS_FOLDER "/",
                                              error);
        strings_sort(&inventory->paths);
        return r < 0 ? r : read_deletions(inventory, error);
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
