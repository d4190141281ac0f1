/* Rows for ClickHouse. A repeated row replaces the first only if it is the same, and names change when symbols
 * arrive. So a file's rows are saved before they are first sent. Once confirmed they are marked, and go when a
 * batch comes without that file, which shows that the upload state has it. */
#include "export/rows.h"
#include "query/query.h"
#include "ship/clickhouse-client.h"
#include "ship/target.h"

#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

#include <zlib.h>

#define SAVED_FOLDER "clickhouse-rows"
#define SAVED_DRAFT "draft"
#define CONFIRMED ".confirmed"
#define SAVED_MAX_BYTES GIB
/* Compressed. Servers prefer few inserts, so files are sent together until they fill this. */
#define INSERT_BYTES MIB

struct sender {
        struct ship_batch *batch;
        int saved_fd;
        struct buffer rows;
        ARRAY(struct ship_file *) gathered; /* whose rows those are */
};

static void sender_done(struct sender *sender)
{
        closep(&sender->saved_fd);
        buffer_done(&sender->rows);
        array_done(&sender->gathered);
}

static char *replace_all(char *text, char old, char new)
{
        for (char *at = text; (at = strchr(at, old));)
                *at = new;
        return text;
}

/* No recording has a comma in its name. */
#define SAVED_NAME(file, mark) replace_all(PATH_FORMAT("%s" mark, (file)->path), '/', ',')

static bool is_in_store(const struct ship_config *config, const char *saved_name)
{
        const char *path = replace_all(PATH_FORMAT("%s", saved_name), ',', '/');

        return access(PATH_FORMAT("%s/%s", config->store_path, path), F_OK) >= 0 || errno != ENOENT;
}

static int forget_finished(const struct sender *sender)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        int r = 0;

        for (size_t i = 0; r >= 0 && i < sender->batch->n_files; i++) {
                const struct ship_file *file = &sender->batch->files[i];

                if (renameat(sender->saved_fd, SAVED_NAME(file, CONFIRMED), sender->saved_fd,
                             SAVED_NAME(file, "")) < 0 &&
                    errno != ENOENT)
                        r = -errno;
        }
        r = r ?: folder_list(sender->saved_fd, ".", &names);
        ARRAY_FOREACH(name, &names)
                if (r >= 0 && (endswith(*name, CONFIRMED) || !is_in_store(sender->batch->config, *name)) &&
                    unlinkat(sender->saved_fd, *name, 0) < 0)
                        r = -errno;
        return r;
}

static int sender_open(struct sender *sender, struct error *error)
{
        const struct ship_config *config = sender->batch->config;
        const char *path = PATH_FORMAT("%s/" SAVED_FOLDER, config->state_path);

        if (mkdir(path, 0700) >= 0 || errno == EEXIST)
                sender->saved_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        int r = sender->saved_fd < 0 ? -errno : forget_finished(sender);
        if (r < 0)
                return error_set(error, r, "Cannot use %s: %s", path, strerror(-r));
        return 0;
}

static ssize_t gzip_write(void *gzip, const char *data, size_t n_bytes)
{
        return (ssize_t)gzfwrite(data, 1, n_bytes, gzip);
}

static int gzip_close(void *gzip)
{
        return gzclose(gzip) == Z_OK ? 0 : EOF;
}

/* Leaves the descriptor open. NULL sets errno. */
static FILE *gzip_open(int fd)
{
        _cleanup_close_ int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
        gzFile gzip = copy >= 0 ? gzdopen(copy, "w1") : NULL;
        if (!gzip)
                return NULL;
        copy = -1;

        FILE *stream = fopencookie(gzip, "w", (cookie_io_functions_t){ .write = gzip_write, .close = gzip_close });
        if (!stream)
                gzclose(gzip);
        return stream;
}

/* Sets the outcome of a file that can never be read. Other failures are passed on. */
static int give_up(struct ship_file *file, int r, const struct error *error)
{
        if (r != -ENOENT && r != -EBADMSG && r != -ENODATA && r != -EOPNOTSUPP && r != -E2BIG && r != -EFBIG)
                return r;
        file->outcome = r == -ENOENT ? SHIP_GONE : SHIP_SKIPPED;
        if (file->outcome == SHIP_SKIPPED)
                log_warning(0, "No rows for %s: %s", TEXT_ESCAPED(file->path), error->text);
        return 0;
}

static int save_rows(const struct sender *sender, struct ship_file *file, struct error *error)
{
        const struct ship_config *config = sender->batch->config;
        _cleanup_(inputs_done) struct inputs inputs = { 0 };
        _cleanup_(strings_done) struct strings problems = { 0 };
        struct rows rows = {
                .selection = &(struct selection){ 0 },
                .symbolizer = sender->batch->symbolizer,
                .interval_ns = ROWS_DEFAULT_INTERVAL_NS,
                .problems = &problems,
        };

        int r = inputs_add(&inputs, PATH_FORMAT("%s/%s", config->store_path, file->path), rows.selection, error);
        if (r < 0)
                return give_up(file, r, error);

        _cleanup_close_ int fd =
                openat(sender->saved_fd, SAVED_DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        rows.stream = fd >= 0 ? gzip_open(fd) : NULL;
        if (rows.stream) {
                r = inputs.count > 0 ? rows_write(&rows, &inputs.items[0], error) : 0;
                bool failed = ferror(rows.stream);
                failed |= fclose(rows.stream) != 0;
                if (r < 0)
                        return give_up(file, r, error);

                ARRAY_FOREACH(problem, &problems)
                        log_warning(0, "Read only a part of %s", *problem);
                if (rows.n_rows == 0) {
                        file->outcome = problems.count > 0 ? SHIP_SKIPPED : SHIP_SENT;
                        return 0;
                }
                if (!failed && fdatasync(fd) >= 0 &&
                    renameat(sender->saved_fd, SAVED_DRAFT, sender->saved_fd, SAVED_NAME(file, "")) >= 0)
                        return 0;
        }
        return error_set(error, -(errno ?: EIO), "Cannot save rows in %s/" SAVED_FOLDER ": %m", config->state_path);
}

/* Returns 1 if the file has rows to insert. */
static int gather_rows(struct sender *sender, struct ship_file *file, struct error *error)
{
        const char *name = SAVED_NAME(file, "");
        size_t n_gathered_bytes = sender->rows.size;

        int r = faccessat(sender->saved_fd, name, F_OK, 0) >= 0 ? 0 : save_rows(sender, file, error);
        if (r < 0 || file->outcome != SHIP_PENDING)
                return r;
        r = file_read(sender->saved_fd, name, SAVED_MAX_BYTES, &sender->rows);
        if (r >= 0)
                return 1;
        sender->rows.size = n_gathered_bytes;
        return error_set(error, r, "Cannot read %s/" SAVED_FOLDER "/%s: %s", sender->batch->config->state_path,
                         name, strerror(-r));
}

static int insert_rows(struct sender *sender, struct error *error)
{
        if (sender->rows.size == 0)
                return 0;
        if (fsync(sender->saved_fd) < 0)
                return error_set(error, -errno, "Cannot sync " SAVED_FOLDER ": %m");

        int r = clickhouse_insert(sender->batch->config, &sender->rows, error);
        if (r < 0)
                return r;

        ARRAY_FOREACH(file, &sender->gathered) {
                (*file)->outcome = SHIP_SENT;
                /* Unmarked rows go later, with their file. */
                (void)renameat(sender->saved_fd, SAVED_NAME(*file, ""), sender->saved_fd,
                               SAVED_NAME(*file, CONFIRMED));
        }
        sender->gathered.count = 0;
        buffer_clear(&sender->rows);
        return 0;
}

static int send_rows(struct ship_batch *batch, struct error *error)
{
        _cleanup_(sender_done) struct sender sender = { .batch = batch, .saved_fd = -1 };
        int file_failure = 0;

        int r = sender_open(&sender, error);
        for (struct ship_file *file = batch->files; r >= 0 && file < batch->files + batch->n_files; file++) {
                struct error reason;

                /* A file that cannot be read now does not hold up those behind it. */
                int gathered = gather_rows(&sender, file, &reason);
                if (gathered < 0)
                        file_failure = error_set(error, gathered, "%s", reason.text);
                if (gathered > 0 && array_append(&sender.gathered, file) < 0)
                        return error_no_memory(error);
                if (sender.rows.size >= INSERT_BYTES)
                        r = insert_rows(&sender, error);
        }
        return r < 0 ? r : insert_rows(&sender, error) ?: file_failure;
}

/* Not the URL: the servers of a cluster are one destination, whichever of them is asked. */
static const char *destination(const struct ship_config *config)
{
        return config->clickhouse_url ? config->clickhouse_table : NULL;
}

const struct ship_target ship_target_clickhouse = {
        .name = "clickhouse",
        .destination = destination,
        .send = send_rows,
};
