/* From operands, or the store, to inputs and the folders of their symbols. */
#include "query/query.h"

#include "client/store.h"
#include "files/scratch.h"
#include "query/when.h"

#include <perfrec/bucket.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>

/* A trigger's file lies deepest, in DIR/captures/NAME. A bucket's folders of dates and hosts come on top. */
#define LEVELS_BELOW_STORE 3

/* What is older than this has reached the files by itself. */
#define RECENT_NS (10 * NS_PER_S)

static bool is_folder(const char *path)
{
        struct stat status;

        return stat(path, &status) >= 0 && S_ISDIR(status.st_mode);
}

/* The names of the folders in it that hold a recording's files, separated by commas. Returns how many. */
static int list_recordings(const char *store, struct buffer *text)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        int count = 0;

        int r = store_list_folders(store, false, &names);
        if (r < 0)
                return r;
        ARRAY_FOREACH(name, &names) {
                _cleanup_(store_files_done) struct store_files files = { 0 };

                r = store_list(AT_FDCWD, PATH_FORMAT("%s/%s", store, *name), &files);
                /* Passing over a recording that cannot be listed would have another one answer for it. */
                if (r < 0 && r != -ENOENT && r != -ENOTDIR && r != -EACCES && r != -ELOOP)
                        return r;
                if (files.count == 0)
                        continue;
                if (count++ > 0)
                        buffer_append(text, ", ", 2);
                buffer_append(text, *name, strlen(*name));
        }
        buffer_append_string(text, "");
        return buffer_status(text) ?: count;
}

/* Recordings may hold the same samples, so only one of a store's is read. Any other folder is read whole. */
static int choose_folder(const char *store, const char *wanted, bool is_operand, char folder[static PATH_MAX],
                         struct error *error)
{
        _cleanup_(buffer_done) struct buffer names = { 0 };

        if (is_folder(path_format(folder, "%s/%s", store, wanted ?: DEFAULT_RECORDING)))
                return 0;

        int count = is_operand ? 0 : list_recordings(store, &names);
        if (count < 0)
                return error_set(error, count, "Cannot read the recordings in %s: %m", store);
        if (count > 0 && wanted)
                return error_set(error, -ENOENT, "%s has no recording named '%s', but has: %s", store, wanted,
                                 (char *)names.data);
        if (count > 1)
                return error_set(error, -EINVAL, "Choose one of the recordings with --recording: %s",
                                 (char *)names.data);
        path_format(folder, "%s", store);
        return 0;
}

static int add_store(struct query *query, const char *store, bool is_operand, struct error *error)
{
        char folder[PATH_MAX];

        int r = choose_folder(store, query->selection.recording, is_operand, folder, error);
        return r < 0 ? r : inputs_add(&query->inputs, folder, &query->selection, error);
}

int query_check_recording(const struct query *query, const struct cli *cli, struct error *error)
{
        _cleanup_free_ char *store = NULL;
        char folder[PATH_MAX];

        int r = client_find_store(cli, &store, error);
        return r < 0 ? r : choose_folder(store, query->selection.recording, false, folder, error);
}

static int add_bundle(struct query *query, int fd, const char *name, struct error *error)
{
        struct bundle *bundle = array_push(&query->bundles);
        if (!bundle)
                return error_no_memory(error);

        int r = bundle_unpack(fd, name, bundle, error);
        if (r < 0)
                return r;
        if (strings_addf(&query->symbol_folders, "%s/" SYMBOL_STORE_NAME, bundle->folder) < 0)
                return error_no_memory(error);

        _cleanup_close_ int data_fd = open(PATH_FORMAT("%s/" BUNDLE_DATA, bundle->folder), O_RDONLY | O_CLOEXEC);
        return data_fd < 0 ? error_set(error, -errno, "%s: %m", name)
                           : inputs_add_fd(&query->inputs, data_fd, name, &query->selection, error);
}

/* Recordings have a NUL in their first bytes. */
static bool is_folded(const struct query *query, int fd)
{
        char start[16];

        if (query->takes_folded != FOLDED_IF_TEXT)
                return query->takes_folded == FOLDED_ALWAYS;

        ssize_t n = pread(fd, start, sizeof(start), 0);
        return n >= 4 && !memchr(start, 0, (size_t)n) && !bundle_detect(fd);
}

static int add_folded(struct query *query, int fd, const char *name, struct error *error)
{
        _cleanup_close_ int own_fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
        _cleanup_free_ char *own_name = own_fd < 0 ? NULL : strdup(name);

        if (!own_name || array_append(&query->folded, (struct folded_file){ own_name, own_fd }) < 0)
                return error_set(error, -errno, "%s: %m", name);
        TAKE_FD(own_fd);
        TAKE_PTR(own_name);
        return 0;
}

static int add_file(struct query *query, const char *path, struct error *error)
{
        _cleanup_close_ int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

        if (fd >= 0 && is_folded(query, fd))
                return add_folded(query, fd, path, error);
        return fd >= 0 && bundle_detect(fd) ? add_bundle(query, fd, path, error)
                                            : inputs_add(&query->inputs, path, &query->selection, error);
}

int symbol_folders_add(struct strings *folders, const char *parent)
{
        const char *path = PATH_FORMAT("%s/" SYMBOL_STORE_NAME, parent);

        return strings_contain(folders, path) || access(path, F_OK) < 0 ? 0 : strings_add(folders, path);
}

static bool are_in_one_folder(const char *path, const char *other)
{
        size_t length = (size_t)(basename(path) - path);

        return (size_t)(basename(other) - other) == length && memcmp(path, other, length) == 0;
}

static int add_folders_around(struct strings *folders, const struct inputs *inputs)
{
        char path[PATH_MAX], previous[PATH_MAX] = "", *slash;
        const char *resolved = NULL; /* the last file that was no link */
        int r = 0;

        ARRAY_FOREACH(input, inputs) {
                bool is_link = readlink(input->path, path, sizeof(path)) >= 0;

                if ((!is_link && resolved && are_in_one_folder(input->path, resolved)) ||
                    !realpath(input->path, path))
                        continue;
                resolved = is_link ? resolved : input->path;
                *basename(path) = '\0';
                if (streq(path, previous))
                        continue;
                path_format(previous, "%s", path);
                for (int level = 0; r >= 0 && level < LEVELS_BELOW_STORE && (slash = strrchr(path, '/'));) {
                        *slash = '\0';
                        if (bucket_is_host(basename(path)) || bucket_date_wall_ns(basename(path)) > 0)
                                continue;
                        r = symbol_folders_add(folders, path);
                        level++;
                }
        }
        return r;
}

/* An input is read more than once, so what comes through a pipe is kept in a temporary file. */
static int add_stream(struct query *query, int fd, const char *name, struct error *error)
{
        if (isatty(fd))
                return error_set(error, -EINVAL, "%s is a terminal; name a file, or pipe one in", name);

        _cleanup_close_ int copy_fd = scratch_file_open(error);
        if (copy_fd < 0)
                return copy_fd;
        int r = stream_copy(fd, copy_fd);
        if (r < 0)
                return error_set(error, r, "Cannot copy %s to a temporary file: %m", name);
        if (is_folded(query, copy_fd))
                return add_folded(query, copy_fd, name, error);
        return bundle_detect(copy_fd) ? add_bundle(query, copy_fd, name, error)
                                      : inputs_add_fd(&query->inputs, copy_fd, name, &query->selection, error);
}

static int add_operand(struct query *query, const char *path, struct error *error)
{
        struct stat status;

        if (streq(path, "-"))
                return add_stream(query, STDIN_FILENO, "standard input", error);
        if (is_folder(path))
                return add_store(query, path, true, error);
        if (stat(path, &status) < 0 || !S_ISFIFO(status.st_mode))
                return add_file(query, path, error);

        _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC);
        return fd < 0 ? error_set(error, -errno, "%s: %m", path) : add_stream(query, fd, path, error);
}

/* An open file shows no more than its last record, however long the machine has been idle since. */
static void note_flush(struct query *query)
{
        ARRAY_FOREACH(input, &query->inputs)
                if (input->clock.wall_ns > 0 && input->clock.wall_ns < query->now_wall_ns &&
                    input_is_being_written(input, &(struct stat){ 0 }))
                        input->flushed_ns = input->clock.sample_ns + (query->now_wall_ns - input->clock.wall_ns);
}

int query_find_inputs(struct query *query, const struct cli *cli, char **operands, size_t n_operands,
                      struct error *error)
{
        uint64_t since_ns = query->selection.since_wall_ns, until_ns = query->selection.until_wall_ns;
        _cleanup_free_ char *store = NULL;
        int r = 0;

        query->operands = operands;
        query->n_operands = n_operands;
        query->now_wall_ns = query->now_wall_ns ?: clock_read_ns(CLOCK_REALTIME);
        if (until_ns > 0 && until_ns <= since_ns)
                return error_set(error, -EINVAL, "--until (%s) is not after --since (%s)", FORMAT_WHEN(until_ns),
                                 FORMAT_WHEN(since_ns));

        for (size_t i = 0; r >= 0 && i < n_operands; i++)
                r = add_operand(query, operands[i], error);
        if (n_operands == 0 && query->takes_folded == FOLDED_ALWAYS)
                return add_operand(query, "-", error);
        if (n_operands == 0 && (r = client_find_store(cli, &store, error)) >= 0) {
                if (until_ns == 0 || saturating_add(until_ns, RECENT_NS) > query->now_wall_ns)
                        query->flushed = client_flush(cli, store);
                r = add_store(query, store, false, error);
                if (query->flushed)
                        note_flush(query);
        }
        ARRAY_FOREACH(problem, &query->inputs.problems)
                log_warning(0, "Left out %s", *problem);
        return r >= 0 && add_folders_around(&query->symbol_folders, &query->inputs) < 0 ? error_no_memory(error)
                                                                                        : r;
}
