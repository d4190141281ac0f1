#include "client/store.h"
#include "query/when.h"
#include "verbs.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/json.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/store.h>
#include <perfrec/text.h>
#include <sys/stat.h>

struct listing {
        const char *store;
        bool as_json, incomplete;
        size_t n_files;
};

static void print_time(uint64_t wall_ns)
{
        printf("%-19s  ", wall_ns > 0 ? FORMAT_WHEN_AS(wall_ns, WHEN_DATE, 0) : "-");
}

/* Each is printed as it is found, so that memory does not grow with the store. */
static void print_file(struct listing *listing, const char *folder, const char *name, struct store_file file,
                       const struct stat *status)
{
        const char *path = PATH_FORMAT("%s/%s/%s", listing->store, folder, name);
        uint64_t modified_wall_ns = timespec_to_ns(status->st_mtim);

        if (listing->as_json) {
                _cleanup_json_ json_object *entry = json_object_new_object();

                json_set_text(entry, "recording", folder);
                json_set_path(entry, "path", path);
                json_set_bool(entry, "open", file.state == STORE_OPEN);
                json_set_u64(entry, "bytes", (uint64_t)status->st_size);
                json_set_time(entry, "start", file.start_wall_ns);
                json_set_time(entry, "modified", modified_wall_ns);
                printf("%s\n  %s", listing->n_files > 0 ? "," : "",
                       json_object_to_json_string_ext(entry, JSON_C_TO_STRING_NOSLASHESCAPE));
        } else {
                if (listing->n_files == 0)
                        printf("%-19s  %-19s  %10s  %s\n", "START", "LAST WRITTEN", "SIZE", "FILE");
                print_time(file.start_wall_ns);
                print_time(modified_wall_ns);
                printf("%10s  %s\n", FORMAT_SIZE((uint64_t)status->st_size),
                       text_escape(path, (char[4 * PATH_MAX]){ 0 }, (size_t)4 * PATH_MAX));
        }
        listing->n_files++;
}

static void list_files(struct listing *listing, const char *folder)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        bool any_name = streq(folder, CAPTURES_FOLDER) || startswith(folder, CAPTURES_FOLDER "/");

        /* Retention may take anything away meanwhile, and not all in the store is a folder. */
        int r = folder_list(AT_FDCWD, PATH_FORMAT("%s/%s", listing->store, folder), &names);
        if (r < 0 && r != -ENOENT && r != -ENOTDIR) {
                log_error(r, "Cannot list %s/%s: %m", listing->store, folder);
                listing->incomplete = true;
        }
        ARRAY_FOREACH(name, &names) {
                struct store_file file = { .state = STORE_CLOSED };
                struct stat status;

                if (**name != '.' &&
                    (store_name_parse(*name, &file) >= 0 || (any_name && endswith(*name, ".perf.data"))) &&
                    stat(PATH_FORMAT("%s/%s/%s", listing->store, folder, *name), &status) >= 0 &&
                    S_ISREG(status.st_mode))
                        print_file(listing, folder, *name, file, &status);
        }
}

static int list_store(struct listing *listing, const struct strings *wanted, struct error *error)
{
        _cleanup_(strings_done) struct strings folders = { 0 };

        int r = store_list_folders(listing->store, true, &folders);
        if (r < 0 && folders.count == 0)
                return error_set(error, r, "Cannot list %s: %m", listing->store);
        /* People may have saved files there too. Listing it also says why, if it cannot be read. */
        if (access(PATH_FORMAT("%s/" CAPTURES_FOLDER, listing->store), F_OK) >= 0 &&
            strings_add(&folders, CAPTURES_FOLDER) < 0)
                return error_no_memory(error);
        strings_sort(&folders);
        ARRAY_FOREACH(name, wanted)
                if (!strings_contain(&folders, *name))
                        return error_set(error, -ENOENT, "%s has no recording named '%s'", listing->store, *name);

        if (listing->as_json)
                printf("{\"files\": [");
        for (size_t i = 0; i < MAX(wanted->count, 1); i++)
                ARRAY_FOREACH(folder, &folders)
                        if (wanted->count == 0 || streq(*folder, wanted->items[i]) ||
                            startswith(*folder, PATH_FORMAT("%s/", wanted->items[i])))
                                list_files(listing, *folder);
        if (listing->as_json)
                puts("\n]}");
        else if (listing->n_files == 0)
                log_info("%s holds no files.", listing->store);
        return listing->incomplete ? EXIT_FAILURE : EXIT_SUCCESS;
}

int verb_list(struct cli *cli, struct error *error)
{
        static const struct flag flags[] = { { "json", 0, NULL, "print JSON", flag_set_true }, { 0 } };
        _cleanup_(strings_done) struct strings wanted = { 0 };
        _cleanup_free_ char *store = NULL;
        struct listing listing = { 0 };
        const struct verb_usage usage = {
                .synopsis = "perfrec list [OPTION]... [RECORDING]...",
                .summary = "Lists the stored files, each recording's oldest first. The daemon need not run.",
                .groups = (const struct flag_group[]){ { NULL, flags, &listing.as_json }, { 0 } },
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;
        for (size_t i = 0; i < cli->n_operands; i++)
                if (strings_add(&wanted, cli->operands[i]) < 0)
                        return error_no_memory(error);

        r = client_find_store(cli, &store, error);
        listing.store = store;
        return r < 0 ? r : list_store(&listing, &wanted, error);
}
