#include "output/series.h"

#include <sys/stat.h>

/* A file gets its closed name before it is synced. Even a keeper that is far behind leaves none unsynced for longer
 * than this, since the kernel's writeback takes over. */
#define UNSYNCED_MAX_NS (40 * NS_PER_S)

int series_init(struct series *series, struct keeper *keeper, const char *recording)
{
        *series = (struct series){
                .recording = strdup(recording),
                .writer = writer_new(),
                .folder_fd = -1,
                .fd = -1,
        };
        if (!series->recording || !series->writer || keeper_join(keeper, recording) < 0)
                return -ENOMEM;
        series->keeper = keeper;
        return 0;
}

void series_done(struct series *series)
{
        if (series->keeper)
                keeper_leave(series->keeper, series->recording);
        writer_free(series->writer);
        free(series->recording);
}

int series_check_folder(struct series *series, struct error *error)
{
        _cleanup_close_ int folder_fd = keeper_open_folder(series->keeper, series->recording, error);

        return MIN(folder_fd, 0);
}

void series_clear_up(struct series *series)
{
        _cleanup_(store_files_done) struct store_files files = { 0 };
        struct error error;

        /* Without the folder the first file fails too, and says why. */
        _cleanup_close_ int folder_fd = keeper_open_folder(series->keeper, series->recording, &error);
        if (folder_fd < 0)
                return;

        int r = store_list(folder_fd, ".", &files);
        if (r < 0) {
                if (rate_limit_allows(&series->list_warning, clock_now_ns(), NS_PER_HOUR))
                        log_full(LOG_WARNING, r, (struct log_fields){ series->recording, "store-error" },
                                 "cannot look for files left open: %m");
                return;
        }

        series->cleared_up = true;
        if (files.count == 0)
                return;

        const struct store_file *newest = &files.items[files.count - 1];
        series->next_name_wall_ns = saturating_add(newest->start_wall_ns, NS_PER_US);
        ARRAY_FOREACH(file, &files)
                if (file->state == STORE_NEW)
                        (void)store_remove(folder_fd, *file);
                else if (file->state == STORE_OPEN || file == newest ||
                         newest->start_wall_ns - file[1].start_wall_ns < UNSYNCED_MAX_NS)
                        keeper_recover(series->keeper, series->recording, *file);
}

static void series_report_size(const struct series *series)
{
        struct stat status;

        if (fstat(series->fd, &status) >= 0)
                keeper_report_open(series->keeper, series->recording, &series->file,
                                   (uint64_t)status.st_blocks * S_BLKSIZE);
}

/* Closes the descriptors first, since the keeper leaves a locked file alone. */
static void series_let_go(struct series *series, bool keep)
{
        if (series->fd >= 0 && !keep) {
                (void)store_remove(series->folder_fd, series->file);
                keeper_report_open(series->keeper, series->recording, NULL, 0);
        }

        keep = keep && series->fd >= 0;
        closep(&series->fd);
        closep(&series->folder_fd);
        if (keep)
                keeper_hand_over(series->keeper, series->recording, series->file);
}

void series_give_up(struct series *series)
{
        /* A full disk would otherwise collect an empty file for each attempt. */
        series_let_go(series, series->has_records);
}

static int series_fail(struct series *series, int code, const struct error *error)
{
        if (atomic_exchange(&series->error, code) != code)
                log_full(LOG_ERR, code, (struct log_fields){ series->recording, "write-error" }, "%s", error->text);
        if (code == -ENOSPC || code == -EDQUOT)
                keeper_report_full(series->keeper, series->recording);
        series_give_up(series);
        return code;
}

static int series_succeed(struct series *series)
{
        if (atomic_exchange(&series->error, 0) != 0)
                log_recording(LOG_NOTICE, series->recording, "write-resumed", "writing again");
        return 0;
}

static int series_create(struct series *series, struct description *description, struct clock_pair start,
                         struct error *error)
{
        int r = keeper_open_folder(series->keeper, series->recording, error);
        if (r < 0)
                return r;
        series->folder_fd = r;

        if (!series->cleared_up)
                series_clear_up(series);
        r = store_create(series->folder_fd, MAX(start.wall_ns, series->next_name_wall_ns), &series->file);
        if (r < 0)
                return error_set(error, r, "cannot create a file: %m");
        series->fd = r;
        series->next_name_wall_ns = series->file.start_wall_ns + NS_PER_US;

        r = writer_begin(series->writer, series->fd, description, start, error);
        if (r < 0)
                return error_prefix(error, r, "cannot start a file");

        series_report_size(series);
        r = store_advance(series->folder_fd, &series->file, STORE_OPEN);
        return r < 0 ? error_set(error, r, "cannot rename %s: %m", STORE_NAME(series->file)) : 0;
}

int series_begin(struct series *series, struct description *description, struct clock_pair start)
{
        struct error error;

        series_give_up(series);
        series->has_records = false;

        /* Success proves little: a full disk often has room for the start of a file, and for nothing more. */
        int r = series_create(series, description, start, &error);
        return r < 0 ? series_fail(series, r, &error) : 0;
}

static int series_check_linked(const struct series *series, struct error *error)
{
        struct stat status;

        if (fstat(series->fd, &status) < 0)
                return error_set(error, -errno, "cannot write to %s: %m", STORE_NAME(series->file));
        if (status.st_nlink == 0)
                return error_set(error, -ENOENT, "%s was deleted while it was being written",
                                 STORE_NAME(series->file));
        return 0;
}

static int series_commit(struct series *series, const struct buffer *records, struct error *error)
{
        int r = series_check_linked(series, error);
        if (r < 0)
                return r;

        r = writer_commit(series->writer, records->data, records->size);
        if (r < 0)
                return error_set(error, r, "cannot write to %s: %m", STORE_NAME(series->file));
        series->has_records = true;
        series_report_size(series);
        return 0;
}

static int series_repeat_error(const struct series *series)
{
        int code = atomic_load(&series->error);

        return code < 0 ? code : -EBADFD;
}

int series_write(struct series *series, const struct buffer *records)
{
        struct error error;

        if (series->fd < 0)
                return series_repeat_error(series);

        int r = series_commit(series, records, &error);
        return r < 0 ? series_fail(series, r, &error) : series_succeed(series);
}

static int series_close(struct series *series, const struct file_summary *summary, struct error *error)
{
        int r = series_check_linked(series, error);
        if (r < 0)
                return r;

        r = writer_end(series->writer, summary, error);
        if (r < 0)
                return error_prefix(error, r, "cannot finish %s", STORE_NAME(series->file));

        r = store_advance(series->folder_fd, &series->file, STORE_CLOSED);
        if (r < 0)
                return error_set(error, r, "cannot rename %s: %m", STORE_NAME(series->file));

        series_let_go(series, true);
        return 0;
}

int series_end(struct series *series, const struct file_summary *summary)
{
        struct error error;

        if (series->fd < 0)
                return series_repeat_error(series);

        int r = series_close(series, summary, &error);
        return r < 0 ? series_fail(series, r, &error) : series_succeed(series);
}
