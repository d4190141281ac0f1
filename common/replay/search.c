/* Walks a store, a bucket or any other folder, and opens as few files as it can. */
#include "search.h"

#include "input.h"

#include <perfrec/bucket.h>
#include <perfrec/file.h>
#include <perfrec/parallel.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>

#define DEPTH_MAX 16U
#define LISTINGS_MAX 4U
#define HEADS_PER_WORKER 128U
/* Some stores keep a file's time to the second, or take it from a clock of their own. */
#define MTIME_SLACK_NS (600 * NS_PER_S)

struct search {
        struct inputs *inputs;
        const struct selection *selection;
        struct error *error;
        struct strings *recordings; /* the names of those that have given files, in a bucket */
        /* In a bucket: the hosts that have a file from before the window, so that earlier dates add nothing. */
        struct u64map *settled_hosts;
        bool in_earlier_date; /* one that ends before the window */
};

/* One bad file does not spoil a folder, and one that retention has just deleted is no fault at all. */
static int add_member(const struct search *search, const char *folder, const char *name)
{
        char *path = PATH_FORMAT("%s/%s", folder, name);
        _cleanup_close_ int fd = input_open(&(struct input){ .path = path, .fd = -1 });
        if (fd == -ENOENT)
                return 0;
        if (fd < 0)
                return error_set(search->error, fd, "%s: %m", path);

        int r = inputs_append(search->inputs, fd, path, search->selection, false, search->error);
        if (r >= 0 || r == -ENOMEM)
                return r;
        return strings_add(&search->inputs->problems, search->error->text) < 0 ? error_no_memory(search->error) : 0;
}

struct member {
        struct store_file file;
        struct input head; /* without a path unless it was read ahead */
};

struct members {
        const char *folder;
        ARRAY(struct member) list;
};

static void members_done(struct members *members)
{
        ARRAY_FOREACH(member, &members->list)
                input_done(&member->head);
        array_done(&members->list);
}

/* It leaves all that is unusual to add_member(), failures too. */
static int read_ahead(void *context, size_t index, _unused_ unsigned worker, struct error *error)
{
        struct members *members = context;
        struct member *member = &members->list.items[HELD_MAX + index];
        struct input *head = &member->head;

        if (member->file.state != STORE_CLOSED ||
            !(head->path = strdup(PATH_FORMAT("%s/%s", members->folder, STORE_NAME(member->file)))))
                return 0;

        _cleanup_close_ int fd = input_open(head);
        if (fd < 0 || input_read_head(head, fd, error) < 0 || head->clock.wall_ns == 0 ||
            strings_value(&head->facts, FACT_CLOCK_STEP))
                free(TAKE_PTR(head->path));
        return 0;
}

/* Returns 1 if the first was selected. */
static int add_members(const struct search *search, struct members *members)
{
        size_t n_ahead = (size_t)saturating_sub(members->list.count, HELD_MAX), n_before = search->inputs->count;
        bool has_first = false;

        int r = parallel_run(n_ahead, parallel_workers(n_ahead / HEADS_PER_WORKER), read_ahead, members,
                             search->error);
        for (size_t i = 0; r >= 0 && i < members->list.count; i++) {
                struct member *member = &members->list.items[i];

                r = member->head.path ? inputs_append_part(search->inputs, &member->head, -1, search->selection,
                                                           false, 0, search->error)
                                      : add_member(search, members->folder, STORE_NAME(member->file));
                has_first |= i == 0 && search->inputs->count > n_before;
        }
        return r < 0 ? r : has_first;
}

/* Names increase even when the wall clock is set back: they then follow each other by a microsecond, and tell
 * nothing of the time of those files, nor of the end of the one before them. */
static bool name_is_in_doubt(const struct store_files *files, size_t i)
{
        const struct store_file *file = &files->items[i];

        return (i > 0 && file->start_wall_ns - file[-1].start_wall_ns == NS_PER_US) ||
               (i + 1 < files->count && file[1].start_wall_ns - file->start_wall_ns == NS_PER_US);
}

/* A file ends where the next begins, unless the wall clock was set: hence one more on either side, those of the
 * minute before, and earlier ones for as long as they are in the window. The last one is always looked at, since it
 * tells how far the recording reaches. */
static int add_recording(const struct search *search, const char *folder, const struct store_files *files)
{
        uint64_t since_ns = search->selection->since_wall_ns, until_ns = search->selection->until_wall_ns;

        if (since_ns == 0 && search->selection->since_ns > 0)
                since_ns = clock_pair_to_wall(clock_pair_now(), search->selection->since_ns);
        if (files->count > 0 && search->selection->hosts.count + search->selection->labels.count == 0)
                inputs_note_covered(search->inputs, files->items[0].start_wall_ns);

        size_t first = 0;
        while (first + 2 < files->count && files->items[first + 2].start_wall_ns <= since_ns &&
               files->items[first + 1].start_wall_ns + NS_PER_MINUTE <= since_ns)
                first++;

        _cleanup_(members_done) struct members members = { .folder = folder };
        for (size_t i = first; i < files->count; i++) {
                bool late = i > 0 && until_ns > 0 && files->items[i - 1].start_wall_ns >= until_ns;
                if (late && i + 1 < files->count && !name_is_in_doubt(files, i))
                        continue;
                if (array_append(&members.list, (struct member){ files->items[i], { .fd = -1 } }) < 0)
                        return error_no_memory(search->error);
        }

        int r = add_members(search, &members);
        if (r < 0)
                return r;

        bool reaches_back = r > 0;
        for (size_t i = first; i-- > 0;) {
                if (!reaches_back && !name_is_in_doubt(files, i))
                        continue;

                size_t n_before = search->inputs->count;
                r = add_member(search, folder, STORE_NAME(files->items[i]));
                if (r < 0)
                        return r;
                reaches_back = search->inputs->count > n_before;
        }
        return 0;
}

struct listing {
        struct store_files recorded;
        struct strings others, folders;
};

static void listing_done(struct listing *listing)
{
        store_files_done(&listing->recorded);
        strings_done(&listing->others);
        strings_done(&listing->folders);
        *listing = (struct listing){ 0 };
}

static int list_name(struct listing *listing, const char *folder, const char *name)
{
        struct store_file file;
        struct stat status;

        if (name[0] == '.')
                return 0;
        if (store_name_parse(name, &file) >= 0)
                return array_append(&listing->recorded, file);
        if (lstat(PATH_FORMAT("%s/%s", folder, name), &status) >= 0 && S_ISDIR(status.st_mode))
                return strings_add(&listing->folders, name);
        return endswith(name, "perf.data") ? strings_add(&listing->others, name) : 0;
}

/* A listing can miss a file that is renamed meanwhile. Sorted names are in the order of time. */
static int list_folder(const char *folder, struct listing *listing)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        struct stat before, after;

        for (unsigned i = 0; i < LISTINGS_MAX; i++) {
                strings_done(&names);
                int r = stat(folder, &before) < 0 ? -errno : folder_list(AT_FDCWD, folder, &names);
                if (r < 0)
                        return r;
                if (stat(folder, &after) < 0 || timespec_to_ns(before.st_mtim) == timespec_to_ns(after.st_mtim))
                        break;
        }
        ARRAY_FOREACH(name, &names)
                if (list_name(listing, folder, *name) < 0)
                        return -ENOMEM;
        return 0;
}

/* Recordings may hold the same samples, so only one of a host's is read. NULL if it has none to read. */
static int choose_recording(const struct search *search, const char *folder, const struct strings *names,
                            const char **ret)
{
        const char *wanted = search->selection->recording, *only = NULL;

        if (strings_contain(names, wanted ?: DEFAULT_RECORDING)) {
                *ret = wanted ?: DEFAULT_RECORDING;
                return 0;
        }
        ARRAY_FOREACH(name, names) {
                if (wanted || streq(*name, CAPTURES_FOLDER))
                        continue;
                if (only)
                        return error_set(
                                search->error, -EINVAL,
                                "%s has several recordings, such as %s and %s; choose one with --recording", folder,
                                only, *name);
                only = *name;
        }
        *ret = only;
        return 0;
}

/* A file lies under the date of its start, and may last for days. It is not written after its end. */
static int add_overhang(const struct search *search, const char *folder, struct store_file last)
{
        struct stat status;

        if (stat(PATH_FORMAT("%s/%s", folder, STORE_NAME(last)), &status) >= 0) {
                uint64_t written_ns = saturating_add(timespec_to_ns(status.st_mtim), MTIME_SLACK_NS);
                /* A mount that knows no times shows one from before the file began. */
                if (written_ns >= last.start_wall_ns && written_ns < search->selection->since_wall_ns) {
                        inputs_note_covered(search->inputs, last.start_wall_ns);
                        return 0;
                }
        }
        return add_member(search, folder, STORE_NAME(last));
}

/* A host's only recording on one day need not be what the other days and hosts have. */
static int check_same_recording(const struct search *search, const char *recording)
{
        struct strings *names = search->recordings;

        if (!strings_contain(names, recording) && strings_add(names, recording) < 0)
                return error_no_memory(search->error);
        if (names->count > 1)
                return error_set(
                        search->error, -EINVAL,
                        "Some hosts or days have the recording %s, and others %s; choose one with --recording",
                        names->items[0], names->items[1]);
        return 0;
}

static int add_host(const struct search *search, const char *folder)
{
        _cleanup_(listing_done) struct listing recordings = { 0 }, listing = { 0 };
        const char *name = basename(folder), *recording = NULL;
        uint64_t key = hash_text(0, name);
        char host[PATH_MAX];

        if (!bucket_host_may_match(name, &search->selection->hosts, host)) {
                inputs_note_other(&search->inputs->other_hosts, host);
                return 0;
        }
        if (search->in_earlier_date && u64map_get(search->settled_hosts, key))
                return 0;
        int r = list_folder(folder, &recordings);
        if (r < 0)
                return error_set(search->error, r, "%s: %m", folder);
        r = choose_recording(search, folder, &recordings.folders, &recording);
        if (r < 0 || !recording)
                return r;

        const char *path = PATH_FORMAT("%s/%s", folder, recording);
        const struct store_files *files = &listing.recorded;
        r = list_folder(path, &listing);
        if (r < 0)
                return error_set(search->error, r, "%s: %m", path);
        if (files->count == 0)
                return 0;
        if (search->settled_hosts && files->items[0].start_wall_ns <= search->selection->since_wall_ns &&
            u64map_put(search->settled_hosts, key, 1) < 0)
                return error_no_memory(search->error);

        size_t n_before = search->inputs->count;
        r = search->in_earlier_date ? add_overhang(search, path, files->items[files->count - 1])
                                    : add_recording(search, path, files);
        return r < 0 || search->inputs->count == n_before ? r : check_same_recording(search, recording);
}

static int add_folder(const struct search *search, const char *folder, unsigned depth);

/* Goes from the newest date back, to know which hosts are settled. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int add_dates(const struct search *outer, const char *folder, const struct strings *names, unsigned depth)
{
        _cleanup_(u64map_done) struct u64map settled_hosts = { 0 };
        const struct selection *selection = outer->selection;
        struct search search = *outer;
        int r = 0;

        search.settled_hosts = &settled_hosts;
        for (size_t i = names->count; r >= 0 && i-- > 0;) {
                uint64_t start_ns = bucket_date_wall_ns(names->items[i]);
                if (start_ns == 0)
                        continue;

                search.in_earlier_date = start_ns + NS_PER_DAY <= selection->since_wall_ns;
                if (selection->until_wall_ns == 0 || start_ns < selection->until_wall_ns)
                        r = add_folder(&search, PATH_FORMAT("%s/%s", folder, names->items[i]), depth + 1);
                else
                        search.inputs->has_unseen_dates = true;
                search.inputs->has_unseen_dates |= search.in_earlier_date;
        }
        return r;
}

static int add_folder(const struct search *search, const char *folder, unsigned depth) // NOLINT(misc-no-recursion)
{
        _cleanup_(listing_done) struct listing listing = { 0 };

        if (bucket_is_host(basename(folder)))
                return add_host(search, folder);

        if (depth > DEPTH_MAX)
                return error_set(search->error, -ELOOP, "%s: is more than %u folders deep", folder, DEPTH_MAX);
        int r = list_folder(folder, &listing);
        if (r < 0)
                return r == -ENOENT && depth > 0 ? 0 : error_set(search->error, r, "%s: %m", folder);

        r = add_recording(search, folder, &listing.recorded);
        for (size_t i = 0; r >= 0 && i < listing.others.count; i++)
                r = add_member(search, folder, listing.others.items[i]);
        /* A store's captures repeat the samples of its recordings. */
        ARRAY_FOREACH(name, &listing.folders)
                if (r >= 0 && !streq(*name, SYMBOL_STORE_NAME) && !streq(*name, CAPTURES_FOLDER) &&
                    bucket_date_wall_ns(*name) == 0)
                        r = add_folder(search, PATH_FORMAT("%s/%s", folder, *name), depth + 1);
        return r < 0 ? r : add_dates(search, folder, &listing.folders, depth);
}

int inputs_search_folder(struct inputs *inputs, const char *folder, const struct selection *selection,
                         struct error *error)
{
        _cleanup_(strings_done) struct strings recordings = { 0 };
        const struct search search = {
                .inputs = inputs, .selection = selection, .error = error, .recordings = &recordings
        };

        return add_folder(&search, folder, 0);
}
