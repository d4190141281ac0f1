#include "store/folder-writer.h"

#include <perfrec/clock.h>

/* A recording that has had no file for this long holds no symbols back. */
#define IDLE_NS NS_PER_MINUTE

bool folder_writer_grow_file(struct folder_writer *writer, struct store_file file, uint64_t n_bytes,
                             uint64_t now_ns)
{
        uint64_t step_bytes = saturating_sub(n_bytes, writer->open_bytes);
        bool round_due = step_bytes > writer->room_bytes || step_bytes > writer->step_bytes;

        writer->writing = true;
        writer->open_start_wall_ns = file.start_wall_ns;
        writer->open_bytes = n_bytes;
        writer->step_bytes = MAX(writer->step_bytes, step_bytes);
        writer->room_bytes = saturating_sub(writer->room_bytes, step_bytes);

        /* A trigger syncs its own file, and that of a running capture does not outlast a restart. */
        if (folder_kind_of(writer->folder) == FOLDER_RECORDING) {
                writer->unsynced_ns = writer->unsynced_ns ?: now_ns;
                writer->awaits_sync = true;
        }
        return round_due;
}

void folder_writer_close_file(struct folder_writer *writer, uint64_t now_ns)
{
        if (writer->writing) {
                writer->closed_before_ns = writer->closed_ns;
                writer->closed_ns = now_ns;
        }
        writer->writing = false;
        writer->open_bytes = 0;
        writer->step_bytes -= writer->step_bytes / 8;
}

struct store_usage folder_writer_usage(const struct folder_writer *writer)
{
        struct store_usage usage = writer->closed;

        if (writer->writing && usage.n_files++ == 0)
                usage.oldest_start_wall_ns = writer->open_start_wall_ns;
        usage.n_bytes += writer->open_bytes;
        usage.unsynced_ns = writer->unsynced_ns;
        usage.sync_error = writer->sync_error;
        return usage;
}

uint64_t folder_writer_horizon_ns(const struct folder_writer *writer, uint64_t now_ns)
{
        return writer->writing || writer->closed_ns + IDLE_NS > now_ns ? writer->closed_before_ns : now_ns;
}

void folder_writer_charge_open_file(struct folder_writer *writer, struct folder *folder)
{
        struct file_list *file_list = &folder->file_list;
        const struct listed_file *open =
                writer->writing ? file_list_find(file_list, writer->open_start_wall_ns) : NULL;

        if (open)
                file_list_remove(file_list, open);
        file_list->other_bytes = writer->open_bytes;
        /* One write wakes the store, and another may come before it has made room. */
        file_list->headroom_bytes = 2 * writer->step_bytes;
        folder->refused = TAKE_STRUCT(writer->refused);
}

bool folder_writer_take_outcome(struct folder_writer *writer, const struct folder *folder)
{
        const struct listed_file *oldest = file_list_oldest(&folder->file_list);
        uint64_t grown_bytes = saturating_sub(writer->open_bytes, folder->file_list.other_bytes);

        writer->room_bytes = saturating_sub(folder->room_bytes, grown_bytes);
        writer->closed = (struct store_usage){ .n_bytes = folder->file_list.n_bytes,
                                               .n_files = file_list_count(&folder->file_list),
                                               .oldest_start_wall_ns = oldest ? oldest->file.start_wall_ns : 0,
                                               .n_deleted = folder->n_deleted,
                                               .max_capture_bytes = folder->max_capture_bytes };
        return grown_bytes > folder->room_bytes;
}

void folder_writer_take_sync(struct folder_writer *writer, uint64_t start_wall_ns, uint64_t began_ns, int result)
{
        /* A file that has been closed meanwhile is synced as such. */
        writer->sync_error = result == -ENOENT ? 0 : result;
        if (result >= 0)
                writer->synced_wall_ns = start_wall_ns;
        if (writer->sync_error < 0)
                writer->awaits_sync = true;
        else
                writer->unsynced_ns = writer->awaits_sync ? began_ns : 0;
}
