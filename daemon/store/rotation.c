#include "store/rotation.h"

#include <sys/stat.h>

/* A file gets its closed name before it is synced. Even a store that is far behind leaves none unsynced for longer
 * than this, since the kernel's writeback takes over. */
#define UNSYNCED_MAX_NS (40 * NS_PER_S)

int rotation_init(struct rotation *rotation, struct store *store, const char *recording)
{
        *rotation = (struct rotation){
                .recording = strdup(recording),
                .writer = writer_new(),
                .folder_fd = -1,
                .fd = -1,
        };
        if (!rotation->recording || !rotation->writer || store_join(store, recording) < 0)
                return -ENOMEM;
        rotation->store = store;
        return 0;
}

void rotation_done(struct rotation *rotation)
{
        if (rotation->store)
                store_leave(rotation->store, rotation->recording);
        writer_free(rotation->writer);
        free(rotation->recording);
}

int rotation_check_folder(struct rotation *rotation, struct error *error)
{
        _cleanup_close_ int folder_fd = store_open_for_writing(rotation->store, rotation->recording, error);

        return MIN(folder_fd, 0);
}

void rotation_clear_up(struct rotation *rotation)
{
        _cleanup_(store_files_done) struct store_files files = { 0 };
        struct error error;

        /* Without the folder the first file fails too, and says why. */
        _cleanup_close_ int folder_fd = store_open_for_writing(rotation->store, rotation->recording, &error);
        if (folder_fd < 0)
                return;

        int r = store_list(folder_fd, ".", &files);
        if (r < 0) {
                if (rate_limit_allows(&rotation->list_warning, clock_now_ns(), NS_PER_HOUR))
                        log_full(LOG_WARNING, r, (struct log_fields){ rotation->recording, "store-error" },
                                 "cannot look for files left open: %m");
                return;
        }

        rotation->cleared_up = true;
        if (files.count == 0)
                return;

        const struct store_file *newest = &files.items[files.count - 1];
        rotation->next_name_wall_ns = saturating_add(newest->start_wall_ns, NS_PER_US);
        ARRAY_FOREACH(file, &files)
                if (file->state == STORE_NEW)
                        (void)store_remove(folder_fd, *file);
                else if (file->state == STORE_OPEN || file == newest ||
                         newest->start_wall_ns - file[1].start_wall_ns < UNSYNCED_MAX_NS)
                        store_take_leftover(rotation->store, rotation->recording, *file);
}

static void rotation_report_size(const struct rotation *rotation)
{
        struct stat status;

        if (fstat(rotation->fd, &status) >= 0)
                store_report_open(rotation->store, rotation->recording, &rotation->file,
                                  (uint64_t)status.st_blocks * S_BLKSIZE);
}

/* Closes the descriptors first, since the store leaves a locked file alone. */
static void rotation_let_go(struct rotation *rotation, bool keep)
{
        if (rotation->fd >= 0 && !keep) {
                (void)store_remove(rotation->folder_fd, rotation->file);
                store_report_open(rotation->store, rotation->recording, NULL, 0);
        }

        keep = keep && rotation->fd >= 0;
        closep(&rotation->fd);
        closep(&rotation->folder_fd);
        if (keep)
                store_hand_over(rotation->store, rotation->recording, rotation->file);
}

void rotation_give_up(struct rotation *rotation)
{
        /* A full disk would otherwise collect an empty file for each attempt. */
        rotation_let_go(rotation, rotation->has_records);
}

static int rotation_fail(struct rotation *rotation, int code, const struct error *error)
{
        if (atomic_exchange(&rotation->error, code) != code)
                log_full(LOG_ERR, code, (struct log_fields){ rotation->recording, "write-error" }, "%s",
                         error->text);
        if (code == -ENOSPC || code == -EDQUOT)
                store_report_full(rotation->store, rotation->recording);
        rotation_give_up(rotation);
        return code;
}

static int rotation_succeed(struct rotation *rotation)
{
        if (atomic_exchange(&rotation->error, 0) != 0)
                log_recording(LOG_NOTICE, rotation->recording, "write-resumed", "writing again");
        return 0;
}

static int rotation_create(struct rotation *rotation, struct description *description, struct clock_pair start,
                           struct error *error)
{
        int r = store_open_for_writing(rotation->store, rotation->recording, error);
        if (r < 0)
                return r;
        rotation->folder_fd = r;

        if (!rotation->cleared_up)
                rotation_clear_up(rotation);
        r = store_create(rotation->folder_fd, MAX(start.wall_ns, rotation->next_name_wall_ns), &rotation->file);
        if (r < 0)
                return error_set(error, r, "cannot create a file: %m");
        rotation->fd = r;
        rotation->next_name_wall_ns = rotation->file.start_wall_ns + NS_PER_US;

        r = writer_begin(rotation->writer, rotation->fd, description, start, error);
        if (r < 0)
                return error_prefix(error, r, "cannot start a file");

        rotation_report_size(rotation);
        r = store_advance(rotation->folder_fd, &rotation->file, STORE_OPEN);
        return r < 0 ? error_set(error, r, "cannot rename %s: %m", STORE_NAME(rotation->file)) : 0;
}

int rotation_begin(struct rotation *rotation, struct description *description, struct clock_pair start)
{
        struct error error;

        rotation_give_up(rotation);
        rotation->has_records = false;

        /* Success proves little: a full disk often has room for the start of a file, and for nothing more. */
        int r = rotation_create(rotation, description, start, &error);
        return r < 0 ? rotation_fail(rotation, r, &error) : 0;
}

static int rotation_check_linked(const struct rotation *rotation, struct error *error)
{
        struct stat status;

        if (fstat(rotation->fd, &status) < 0)
                return error_set(error, -errno, "cannot write to %s: %m", STORE_NAME(rotation->file));
        if (status.st_nlink == 0)
                return error_set(error, -ENOENT, "%s was deleted while it was being written",
                                 STORE_NAME(rotation->file));
        return 0;
}

static int rotation_commit(struct rotation *rotation, const struct buffer *records, struct error *error)
{
        int r = rotation_check_linked(rotation, error);
        if (r < 0)
                return r;

        r = writer_commit(rotation->writer, records->data, records->size);
        if (r < 0)
                return error_set(error, r, "cannot write to %s: %m", STORE_NAME(rotation->file));
        rotation->has_records = true;
        rotation_report_size(rotation);
        return 0;
}

static int rotation_repeat_error(const struct rotation *rotation)
{
        int code = atomic_load(&rotation->error);

        return code < 0 ? code : -EBADFD;
}

int rotation_write(struct rotation *rotation, const struct buffer *records)
{
        struct error error;

        if (rotation->fd < 0)
                return rotation_repeat_error(rotation);

        int r = rotation_commit(rotation, records, &error);
        return r < 0 ? rotation_fail(rotation, r, &error) : rotation_succeed(rotation);
}

static int rotation_close(struct rotation *rotation, const struct file_summary *summary, struct error *error)
{
        int r = rotation_check_linked(rotation, error);
        if (r < 0)
                return r;

        r = writer_end(rotation->writer, summary, error);
        if (r < 0)
                return error_prefix(error, r, "cannot finish %s", STORE_NAME(rotation->file));

        r = store_advance(rotation->folder_fd, &rotation->file, STORE_CLOSED);
        if (r < 0)
                return error_set(error, r, "cannot rename %s: %m", STORE_NAME(rotation->file));

        rotation_let_go(rotation, true);
        return 0;
}

int rotation_end(struct rotation *rotation, const struct file_summary *summary)
{
        struct error error;

        if (rotation->fd < 0)
                return rotation_repeat_error(rotation);

        int r = rotation_close(rotation, summary, &error);
        return r < 0 ? rotation_fail(rotation, r, &error) : rotation_succeed(rotation);
}
