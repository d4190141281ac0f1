#include <perfrec/shelf.h>

static uint64_t age_at(const struct shelf_file *file, uint64_t now_steady_ns)
{
        return saturating_add(file->age_ns, saturating_sub(now_steady_ns, file->aged_steady_ns));
}

size_t shelf_count(const struct shelf *shelf)
{
        return shelf->files.count - shelf->first;
}

void shelf_clear(struct shelf *shelf)
{
        array_done(&shelf->files);
        shelf->first = 0;
        shelf->n_bytes = shelf->unread_wall_ns = 0;
}

/* The index of the first file that starts at this time or later. */
static size_t shelf_search(const struct shelf *shelf, uint64_t start_wall_ns)
{
        size_t low = shelf->first, high = shelf->files.count;

        while (low < high) {
                size_t middle = low + (high - low) / 2;
                if (shelf->files.items[middle].file.start_wall_ns < start_wall_ns)
                        low = middle + 1;
                else
                        high = middle;
        }
        return low;
}

const struct shelf_file *shelf_find(const struct shelf *shelf, uint64_t start_wall_ns)
{
        size_t i = shelf_search(shelf, start_wall_ns);

        if (i == shelf->files.count || shelf->files.items[i].file.start_wall_ns != start_wall_ns)
                return NULL;
        return &shelf->files.items[i];
}

void shelf_restock(struct shelf *shelf, struct shelf_files *found, struct shelf_time now)
{
        /* A clock that leapt looks just like a long pause, so no one gap may cost more than half the history. */
        uint64_t gap_max_ns = shelf->retention.max_age_ns / 2;
        uint64_t next_start_wall_ns = UINT64_MAX, next_end_wall_ns = now.wall_ns, age_ns = 0, n_bytes = 0;

        for (size_t i = found->count; i-- > 0;) {
                struct shelf_file *file = &found->items[i];
                const struct shelf_file *known = shelf_find(shelf, file->file.start_wall_ns);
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
        shelf_clear(shelf);
        shelf->files = TAKE_STRUCT(*found);
        shelf->n_bytes = n_bytes;
}

int shelf_put(struct shelf *shelf, struct shelf_file file)
{
        struct shelf_files *files = &shelf->files;
        size_t i = shelf_search(shelf, file.file.start_wall_ns);

        if (shelf_find(shelf, file.file.start_wall_ns))
                shelf->n_bytes -= files->items[i].n_bytes;
        else if (array_push(files))
                memmove(&files->items[i + 1], &files->items[i], (files->count - 1 - i) * sizeof(file));
        else
                return -ENOMEM;

        files->items[i] = file;
        shelf->unread_wall_ns = MIN(shelf->unread_wall_ns, file.file.start_wall_ns);
        shelf->n_bytes += file.n_bytes;
        return 0;
}

/* Files leave near the front, so that is the side that moves. */
void shelf_remove(struct shelf *shelf, const struct shelf_file *file)
{
        struct shelf_file *front = &shelf->files.items[shelf->first];

        shelf->n_bytes -= file->n_bytes;
        memmove(front + 1, front, (size_t)(file - front) * sizeof(*file));
        shelf->first++;

        if (shelf->first > shelf_count(shelf)) {
                memmove(shelf->files.items, front + 1, shelf_count(shelf) * sizeof(*file));
                shelf->files.count -= shelf->first;
                shelf->first = 0;
        }
}

const struct shelf_file *shelf_oldest(const struct shelf *shelf)
{
        return shelf_count(shelf) > 0 ? &shelf->files.items[shelf->first] : NULL;
}

const struct shelf_file *shelf_newest(const struct shelf *shelf)
{
        return shelf_count(shelf) > 0 ? &shelf->files.items[shelf->files.count - 1] : NULL;
}

struct shelf_file *shelf_next_unread(struct shelf *shelf)
{
        for (size_t i = shelf_search(shelf, shelf->unread_wall_ns); i < shelf->files.count; i++) {
                shelf->unread_wall_ns = shelf->files.items[i].file.start_wall_ns;
                if (!shelf->files.items[i].read)
                        return &shelf->files.items[i];
        }
        return NULL;
}

const struct shelf_file *shelf_oldest_spare(const struct shelf *shelf)
{
        size_t count = shelf_count(shelf);
        if (count < 2)
                return NULL;

        const struct shelf_file *files = &shelf->files.items[shelf->first];
        for (size_t i = 1; i < count; i++)
                if (files[0].file.state != STORE_CLOSED || files[i].file.state == STORE_CLOSED)
                        return &files[0];
        return count > 2 ? &files[1] : NULL;
}

static uint64_t shelf_used_bytes(const struct shelf *shelf)
{
        return saturating_add(shelf->n_bytes + shelf->symbols_bytes, shelf->other_bytes);
}

static uint64_t shelf_target_bytes(const struct shelf *shelf)
{
        uint64_t max_bytes = shelf->retention.max_bytes;

        return max_bytes - MIN(shelf->headroom_bytes, max_bytes / FILES_PER_BUDGET_MIN);
}

uint64_t shelf_room_bytes(const struct shelf *shelf)
{
        return saturating_sub(shelf_target_bytes(shelf), shelf_used_bytes(shelf));
}

uint64_t shelf_time_left_ns(const struct shelf *shelf, uint64_t now_steady_ns)
{
        const struct shelf_file *spare = shelf_oldest_spare(shelf);

        if (!spare || shelf->retention.max_age_ns == UINT64_MAX)
                return UINT64_MAX;
        return saturating_sub(shelf->retention.max_age_ns, age_at(spare, now_steady_ns));
}

const struct shelf_file *shelf_next_excess(const struct shelf *shelf, uint64_t now_steady_ns)
{
        const struct shelf_file *spare = shelf_oldest_spare(shelf);
        uint64_t used_bytes = shelf_used_bytes(shelf);

        if (!spare)
                return used_bytes > shelf->retention.max_bytes ? shelf_oldest(shelf) : NULL;
        return used_bytes > shelf_target_bytes(shelf) || shelf_time_left_ns(shelf, now_steady_ns) == 0 ? spare
                                                                                                       : NULL;
}
