#include <perfrec/file-list.h>

static uint64_t age_at(const struct listed_file *file, uint64_t now_steady_ns)
{
        return saturating_add(file->age_ns, saturating_sub(now_steady_ns, file->aged_steady_ns));
}

size_t file_list_count(const struct file_list *file_list)
{
        return file_list->files.count - file_list->first;
}

void file_list_clear(struct file_list *file_list)
{
        array_done(&file_list->files);
        file_list->first = 0;
        file_list->n_bytes = file_list->unread_wall_ns = 0;
}

/* The index of the first file that starts at this time or later. */
static size_t file_list_search(const struct file_list *file_list, uint64_t start_wall_ns)
{
        return BISECT(i, file_list->first, file_list->files.count,
                      file_list->files.items[i].file.start_wall_ns < start_wall_ns);
}

const struct listed_file *file_list_find(const struct file_list *file_list, uint64_t start_wall_ns)
{
        size_t i = file_list_search(file_list, start_wall_ns);

        if (i == file_list->files.count || file_list->files.items[i].file.start_wall_ns != start_wall_ns)
                return NULL;
        return &file_list->files.items[i];
}

void file_list_replace(struct file_list *file_list, struct listed_files *found, struct file_list_time now)
{
        /* A clock that leapt looks just like a long pause, so no one gap may cost more than half the history. */
        uint64_t gap_max_ns = file_list->retention.max_age_ns / 2;
        uint64_t next_start_wall_ns = UINT64_MAX, next_end_wall_ns = now.wall_ns, age_ns = 0, n_bytes = 0;

        for (size_t i = found->count; i-- > 0;) {
                struct listed_file *file = &found->items[i];
                const struct listed_file *known = file_list_find(file_list, file->file.start_wall_ns);
                /* Copying or finalizing a file touches it long after its end. */
                uint64_t end_wall_ns = MIN(file->modified_wall_ns, next_start_wall_ns);
                uint64_t gap_ns = MIN(saturating_sub(next_end_wall_ns, end_wall_ns), gap_max_ns);

                age_ns = known ? age_at(known, now.steady_ns) : saturating_add(age_ns, gap_ns);
                file->read = known && known->read && known->file.state == file->file.state;
                file->age_ns = age_ns;
                file->aged_steady_ns = now.steady_ns;
                n_bytes += file->n_bytes;
                next_start_wall_ns = file->file.start_wall_ns;
                next_end_wall_ns = end_wall_ns;
        }
        file_list_clear(file_list);
        file_list->files = TAKE_STRUCT(*found);
        file_list->n_bytes = n_bytes;
}

int file_list_put(struct file_list *file_list, struct listed_file file)
{
        struct listed_files *files = &file_list->files;
        size_t i = file_list_search(file_list, file.file.start_wall_ns);

        if (file_list_find(file_list, file.file.start_wall_ns))
                file_list->n_bytes -= files->items[i].n_bytes;
        else if (array_push(files))
                memmove(&files->items[i + 1], &files->items[i], (files->count - 1 - i) * sizeof(file));
        else
                return -ENOMEM;

        files->items[i] = file;
        file_list->unread_wall_ns = MIN(file_list->unread_wall_ns, file.file.start_wall_ns);
        file_list->n_bytes += file.n_bytes;
        return 0;
}

/* Files leave near the front, so that is the side that moves. */
void file_list_remove(struct file_list *file_list, const struct listed_file *file)
{
        struct listed_file *front = &file_list->files.items[file_list->first];

        file_list->n_bytes -= file->n_bytes;
        memmove(front + 1, front, (size_t)(file - front) * sizeof(*file));
        file_list->first++;

        if (file_list->first > file_list_count(file_list)) {
                memmove(file_list->files.items, front + 1, file_list_count(file_list) * sizeof(*file));
                file_list->files.count -= file_list->first;
                file_list->first = 0;
        }
}

const struct listed_file *file_list_oldest(const struct file_list *file_list)
{
        return file_list_count(file_list) > 0 ? &file_list->files.items[file_list->first] : NULL;
}

const struct listed_file *file_list_newest(const struct file_list *file_list)
{
        return file_list_count(file_list) > 0 ? &file_list->files.items[file_list->files.count - 1] : NULL;
}

struct listed_file *file_list_next_unread(struct file_list *file_list)
{
        for (size_t i = file_list_search(file_list, file_list->unread_wall_ns); i < file_list->files.count; i++) {
                file_list->unread_wall_ns = file_list->files.items[i].file.start_wall_ns;
                if (!file_list->files.items[i].read)
                        return &file_list->files.items[i];
        }
        return NULL;
}

const struct listed_file *file_list_oldest_spare(const struct file_list *file_list)
{
        size_t count = file_list_count(file_list);
        if (count < 2)
                return NULL;

        const struct listed_file *files = &file_list->files.items[file_list->first];
        for (size_t i = 1; i < count; i++)
                if (files[0].file.state != STORE_CLOSED || files[i].file.state == STORE_CLOSED)
                        return &files[0];
        return count > 2 ? &files[1] : NULL;
}

static uint64_t file_list_used_bytes(const struct file_list *file_list)
{
        return saturating_add(file_list->n_bytes + file_list->symbols_bytes, file_list->other_bytes);
}

static uint64_t file_list_target_bytes(const struct file_list *file_list)
{
        uint64_t max_bytes = file_list->retention.max_bytes;

        return max_bytes - MIN(file_list->headroom_bytes, max_bytes / FILES_PER_BUDGET_MIN);
}

uint64_t file_list_room_bytes(const struct file_list *file_list)
{
        return saturating_sub(file_list_target_bytes(file_list), file_list_used_bytes(file_list));
}

uint64_t file_list_time_left_ns(const struct file_list *file_list, uint64_t now_steady_ns)
{
        const struct listed_file *spare = file_list_oldest_spare(file_list);

        if (!spare || file_list->retention.max_age_ns == UINT64_MAX)
                return UINT64_MAX;
        return saturating_sub(file_list->retention.max_age_ns, age_at(spare, now_steady_ns));
}

const struct listed_file *file_list_next_excess(const struct file_list *file_list, uint64_t now_steady_ns)
{
        const struct listed_file *spare = file_list_oldest_spare(file_list);
        uint64_t used_bytes = file_list_used_bytes(file_list);

        if (!spare)
                return used_bytes > file_list->retention.max_bytes ? file_list_oldest(file_list) : NULL;
        return used_bytes > file_list_target_bytes(file_list) ||
                               file_list_time_left_ns(file_list, now_steady_ns) == 0
                       ? spare
                       : NULL;
}
