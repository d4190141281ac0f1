#include <inttypes.h>
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>
#include <sys/file.h>
#include <sys/stat.h>

/* Names collide only when the wall clock was set back or stands still. */
#define NAME_ATTEMPTS_MAX 10000

static const struct {
        const char *prefix, *suffix;
} affixes[] = {
        [STORE_NEW] = { ".", ".new" },
        [STORE_OPEN] = { "", ".perf.data.open" },
        [STORE_CLOSED] = { "", ".perf.data" },
};

char *store_name_format(struct store_file file, char name[static STORE_NAME_BYTES])
{
        struct timespec start = timespec_from_ns(file.start_wall_ns);
        struct tm calendar = { 0 };
        char seconds[sizeof("20261225T170412")] = "";

        gmtime_r(&start.tv_sec, &calendar);
        strftime(seconds, sizeof(seconds), "%Y%m%dT%H%M%S", &calendar);
        snprintf(name, STORE_NAME_BYTES, "%s%s.%06" PRIu64 "Z%s", affixes[file.state].prefix, seconds,
                 (uint64_t)start.tv_nsec / NS_PER_US, affixes[file.state].suffix);
        return name;
}

int store_name_parse(const char *name, struct store_file *ret)
{
        struct tm calendar = { 0 };

        const char *fraction = strptime(name + (name[0] == '.'), "%Y%m%dT%H%M%S.", &calendar);
        if (!fraction)
                return -EINVAL;

        /* Whatever these two make of odd text, it does not come out as the same name again. */
        struct store_file file = { .start_wall_ns = (uint64_t)timegm(&calendar) * NS_PER_S +
                                                    strtoull(fraction, NULL, 10) * NS_PER_US };
        for (file.state = STORE_NEW; file.state <= STORE_CLOSED; file.state++)
                if (endswith(name, affixes[file.state].suffix) && streq(name, STORE_NAME(file))) {
                        *ret = file;
                        return 0;
                }
        return -EINVAL;
}

static int compare_files(const void *left, const void *right)
{
        const struct store_file *a = left, *b = right;

        if (a->start_wall_ns != b->start_wall_ns)
                return a->start_wall_ns < b->start_wall_ns ? -1 : 1;
        return (int)a->state - (int)b->state;
}

int store_list(int dir_fd, const char *path, struct store_files *ret)
{
        _cleanup_(store_files_done) struct store_files files = { 0 };
        const struct dirent *entry;
        struct store_file file;
        int r;

        _cleanup_(closedirp) DIR *folder = folder_open(dir_fd, path);
        if (!folder)
                return -errno;

        while ((r = folder_next(folder, &entry)) > 0)
                if (store_name_parse(entry->d_name, &file) >= 0 && array_append(&files, file) < 0)
                        return -ENOMEM;
        if (r < 0)
                return r;

        array_sort(&files, compare_files);
        *ret = TAKE_STRUCT(files);
        return 0;
}

void store_files_done(struct store_files *files)
{
        array_done(files);
}

bool store_folder_name_is_valid(const char *name)
{
        size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");

        return length > 0 && !name[length] && length <= STORE_FOLDER_NAME_MAX_BYTES && !strchr(".-", name[0]);
}

bool store_folder_name_is_reserved(const char *name)
{
        static const char *const reserved[] = { CAPTURES_FOLDER, "control", "ship", SYMBOL_STORE_NAME };

        for (size_t i = 0; i < ELEMENTSOF(reserved); i++)
                if (strcasecmp(name, reserved[i]) == 0)
                        return true;
        return false;
}

static int list_if_there(int dir_fd, const char *path, struct strings *names)
{
        int r = folder_list(dir_fd, path, names);
        return r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

int store_list_folders(const char *store_path, bool with_captures, struct strings *folders)
{
        _cleanup_(strings_done) struct strings recordings = { 0 }, triggers = { 0 };

        int r = folder_list(AT_FDCWD, store_path, &recordings);
        ARRAY_FOREACH(name, &recordings)
                if (r >= 0 && store_folder_name_is_valid(*name) && !store_folder_name_is_reserved(*name))
                        r = strings_add(folders, *name);
        if (r >= 0 && with_captures)
                r = list_if_there(AT_FDCWD, PATH_FORMAT("%s/" CAPTURES_FOLDER, store_path), &triggers);
        ARRAY_FOREACH(name, &triggers)
                if (r >= 0 && store_folder_name_is_valid(*name))
                        r = strings_addf(folders, CAPTURES_FOLDER "/%s", *name);
        strings_sort(folders);
        return r;
}

/* The names in the folder are the ids, but for the prefix, which only kernels lack. */
static int visit_ids(int dir_fd, const char *folder, const char *prefix, store_id_visitor *visit, void *context)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        struct build_id id;

        int r = list_if_there(dir_fd, PATH_FORMAT("%s/%s", folder, prefix), &names);
        ARRAY_FOREACH(name, &names)
                if (r >= 0 && build_id_from_text(PATH_FORMAT("%s%s", prefix, *name), &id) >= 0)
                        r = visit(context, &id, !*prefix);
        return r;
}

int store_walk_ids(int dir_fd, const char *path, store_id_visitor *visit, void *context)
{
        _cleanup_(strings_done) struct strings prefixes = { 0 };
        const char *ids = PATH_FORMAT("%s/" SYMBOL_STORE_IDS_FOLDER, path);

        int r = visit_ids(dir_fd, PATH_FORMAT("%s/" SYMBOL_STORE_KERNELS_FOLDER, path), "", visit, context);
        if (r >= 0)
                r = list_if_there(dir_fd, ids, &prefixes);
        ARRAY_FOREACH(prefix, &prefixes)
                if (r >= 0 && strlen(*prefix) == 2)
                        r = visit_ids(dir_fd, ids, *prefix, visit, context);
        return r;
}

int store_open_folder(int dir_fd, const char *path)
{
        int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd >= 0 || errno != ENOENT)
                return fd >= 0 ? fd : -errno;

        for (const char *end = path; *end;) {
                end = strchrnul(end + 1, '/');
                if (mkdirat(dir_fd, PATH_FORMAT("%.*s", (int)(end - path), path), STORE_FOLDER_MODE) < 0 &&
                    errno != EEXIST)
                        return -errno;
        }
        fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        return fd >= 0 ? fd : -errno;
}

static int check_name_free(int folder_fd, struct store_file file, enum store_state state)
{
        struct stat status;

        file.state = state;
        if (fstatat(folder_fd, STORE_NAME(file), &status, AT_SYMLINK_NOFOLLOW) >= 0)
                return -EEXIST;
        return errno == ENOENT ? 0 : -errno;
}

static int create_file(int folder_fd, struct store_file file)
{
        /* In the order of a file's renames, so that one under way cannot hide it. */
        int r = check_name_free(folder_fd, file, STORE_OPEN);
        if (r >= 0)
                r = check_name_free(folder_fd, file, STORE_CLOSED);
        if (r < 0)
                return r;

        _cleanup_close_ int fd =
                openat(folder_fd, STORE_NAME(file), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, STORE_FILE_MODE);
        if (fd < 0)
                return -errno;
        if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
                r = -errno;
                (void)store_remove(folder_fd, file);
                return r;
        }
        return TAKE_FD(fd);
}

int store_create(int folder_fd, uint64_t start_wall_ns, struct store_file *ret)
{
        struct store_file file = { start_wall_ns / NS_PER_US * NS_PER_US, STORE_NEW };

        for (unsigned i = 0; i < NAME_ATTEMPTS_MAX; i++, file.start_wall_ns += NS_PER_US) {
                int fd = create_file(folder_fd, file);
                if (fd >= 0)
                        *ret = file;
                if (fd != -EEXIST)
                        return fd;
        }
        return -EEXIST;
}

int store_advance(int folder_fd, struct store_file *file, enum store_state state)
{
        struct store_file renamed = { file->start_wall_ns, state };

        /* Network file systems refuse RENAME_NOREPLACE. The store's lock keeps other daemons out between the two
         * steps. */
        int r = check_name_free(folder_fd, *file, state);
        if (r < 0)
                return r;
        if (renameat(folder_fd, STORE_NAME(*file), folder_fd, STORE_NAME(renamed)) < 0)
                return -errno;

        *file = renamed;
        return 0;
}

int store_remove(int folder_fd, struct store_file file)
{
        return unlinkat(folder_fd, STORE_NAME(file), 0) < 0 ? -errno : 0;
}
