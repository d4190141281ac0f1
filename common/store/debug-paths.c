#include <perfrec/debug-files.h>
#include <perfrec/file.h>
#include <perfrec/symbol-store.h>

#define DWZ_FOLDER "/.dwz/"
/* With the slash at its end. */
#define FOLDER_OF(path) PATH_FORMAT("%.*s", (int)(basename(path) - (path)), path)

static int add(struct strings *paths, const char *root, const char *folder, const char *name)
{
        const char *path = PATH_FORMAT("%s%s%s", root, folder, name);

        return path[0] != '/' || strings_contain(paths, path) ? 0 : strings_add(paths, path);
}

static int add_by_id(struct strings *paths, const struct build_id *id)
{
        const char *text = BUILD_ID_TEXT(id);

        return id->size == 0
                       ? 0
                       : add(paths, DEBUG_FOLDER, "/.build-id/", PATH_FORMAT("%.2s/%s.debug", text, text + 2));
}

/* Where /lib is a link to /usr/lib, a package can have its files under either, and the kernel reports the second.
 */
static int add_under_debug_folder(struct strings *paths, const char *folder, const char *name)
{
        bool is_in_usr = startswith(folder, "/usr/");
        const char *rest = folder + (is_in_usr ? strlen("/usr") : 0);

        int r = add(paths, DEBUG_FOLDER, folder, name);
        if (r >= 0 && (startswith(rest, "/lib") || startswith(rest, "/bin/") || startswith(rest, "/sbin/")))
                r = add(paths, is_in_usr ? DEBUG_FOLDER : DEBUG_FOLDER "/usr", rest, name);
        return r;
}

int debug_file_paths(struct strings *paths, const char *binary_path, const struct build_id *id, const char *link)
{
        const char *folder = FOLDER_OF(binary_path), *own_name = basename(binary_path);
        const char *names[] = { link, PATH_FORMAT("%s.debug", own_name), own_name };

        int r = add_by_id(paths, id);
        for (size_t i = 0; r >= 0 && folder[0] == '/' && i < ELEMENTSOF(names); i++) {
                if (!*names[i] || strchr(names[i], '/'))
                        continue;
                r = add_under_debug_folder(paths, folder, names[i]) ?: add(paths, folder, ".debug/", names[i]);
                if (r >= 0 && !streq(names[i], own_name))
                        r = add(paths, "", folder, names[i]);
        }
        return r;
}

int dwz_file_paths(struct strings *paths, const char *path, const struct debug_links *links)
{
        const char *link = links->dwz_path, *in_debug_folder = strstr(link, DWZ_FOLDER);

        int r = add_by_id(paths, &links->dwz_id) ?: add(paths, "", link[0] == '/' ? "" : FOLDER_OF(path), link);
        /* A relative link is of no use to a file that has been copied elsewhere. */
        return r < 0 || !in_debug_folder ? r : add(paths, DEBUG_FOLDER, "", in_debug_folder);
}

int dwp_file_paths(struct strings *paths, const char *path)
{
        const char *folder = FOLDER_OF(path), *name = basename(path);
        size_t length = strlen(name) - (endswith(name, ".debug") ? strlen(".debug") : 0);
        const char *package = PATH_FORMAT("%.*s.dwp", (int)length, name);

        int r = add(paths, "", folder, package) ?: add(paths, "", path, ".dwp");
        if (r < 0 || folder[0] != '/' || startswith(folder, DEBUG_FOLDER "/"))
                return r;
        return add_under_debug_folder(paths, folder, package) ?: add(paths, DEBUG_FOLDER, "/", package);
}

int dwo_file_paths(struct strings *paths, const char *binary_path, const char *name, const char *folder)
{
        const char *beside = FOLDER_OF(binary_path);

        int r = name[0] == '/' ? add(paths, "", "", name)
                               : add(paths, folder[0] == '/' ? "" : beside, PATH_FORMAT("%s/", folder), name)
                                         ?: add(paths, "", beside, name);
        return r < 0 ? r : add(paths, "", beside, basename(name));
}
