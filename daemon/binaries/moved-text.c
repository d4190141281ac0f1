/* Finds out whether anonymous code is a copy of a file's text. The kernel reports no unmapping, so its place alone
 * cannot tell it from a JIT's code where a library once was. Its bytes can. They are compared, and never parsed. */
#include "binaries/table.h"
#include "proc/maps-text.h"

#define WINDOW_BYTES 4096U
#define WINDOWS_MAX 16U
/* Code that is mapped executable from the start may be sampled, in its forks too, before the copy is whole. */
#define TRIES_MIN 16U
#define COPYING_NS (2 * NS_PER_S)

/* Where the file's text lies within the anonymous code. */
struct place {
        uint64_t start, end, file_offset;
};

static bool is_zeroes(const uint8_t *bytes, size_t n_bytes)
{
        return n_bytes == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, n_bytes - 1) == 0);
}

/* Of pages that are spread over the place. Returns 0 if they are the file's, -ENOEXEC if not, -EAGAIN if they may
 * yet be, and -ESRCH if the process has gone. */
static int compare(int memory_fd, int file_fd, const struct place *place)
{
        uint64_t n_pages = (place->end - place->start) / WINDOW_BYTES, n_windows = MIN(n_pages, WINDOWS_MAX);
        bool has_code = false;

        for (uint64_t i = 0; i < n_windows; i++) {
                uint64_t distance_bytes = i * (n_pages - 1) / MAX(n_windows - 1, 1) * WINDOW_BYTES;
                uint8_t in_file[WINDOW_BYTES] = { 0 }, in_memory[WINDOW_BYTES];

                ssize_t n = pread(memory_fd, in_memory, WINDOW_BYTES, (off_t)(place->start + distance_bytes));
                if (n != WINDOW_BYTES)
                        return n == 0 ? -ESRCH : -EAGAIN;
                if (pread(file_fd, in_file, WINDOW_BYTES, (off_t)(place->file_offset + distance_bytes)) < 0)
                        return -ENOEXEC;

                /* A program may copy just its code, and not what else the file has in the first and last pages. */
                size_t first = 0, end = WINDOW_BYTES;
                while (i == 0 && first < end && in_memory[first] == 0)
                        first++;
                while (i == n_windows - 1 && first < end && in_memory[end - 1] == 0)
                        end--;
                if (memcmp(in_file + first, in_memory + first, end - first) != 0)
                        return is_zeroes(in_memory, WINDOW_BYTES) ? -EAGAIN : -ENOEXEC;
                has_code = has_code || !is_zeroes(in_memory, WINDOW_BYTES);
        }
        return has_code ? 0 : -EAGAIN;
}

/* The file's own bytes prove nothing, and it may have been loaded there again since the sample. */
static int check_still_anonymous(const struct sighting *sighting, const struct place *place)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        struct maps_line line;

        if ((maps_text_read(AT_FDCWD, PATH_FORMAT("/proc/%u/maps", sighting->tid), &text) < 0 &&
             maps_text_read(AT_FDCWD, PATH_FORMAT("/proc/%u/maps", sighting->pid), &text) < 0) ||
            text.size == 0)
                return -ESRCH;
        for (char *cursor = (char *)text.data; maps_text_next(&cursor, PROT_NONE, &line);)
                if (line.end > place->start)
                        return line.start <= place->start && line.inode == sighting->copy->inode ? 0 : -ENOEXEC;
        return -ENOEXEC;
}

/* Where the code segment is, if the known piece of the file belongs to the other segment. */
static bool find_place(const struct moved_text *moved, const struct segment *of_piece, const struct segment *code,
                       struct place *ret)
{
        uint64_t offset_in_segment = moved->piece.file_offset - of_piece->file_offset;
        uint64_t start = moved->piece.start - offset_in_segment - of_piece->distance_bytes + code->distance_bytes;

        ret->start = MAX(start, moved->start);
        ret->end = MIN(saturating_add(start, code->n_bytes), moved->end);
        ret->file_offset = code->file_offset + (ret->start - start);
        return offset_in_segment < of_piece->n_bytes && code->executable && ret->start < ret->end;
}

/* A descriptor of the process's memory and one of the file. -ESRCH if the process has gone. */
static int open_both(struct file_entry *entry, const struct sighting *sighting, int *memory_fd, int *file_fd)
{
        _cleanup_(mapped_file_done) struct mapped_file file = MAPPED_FILE_NONE;
        struct file_facts facts;

        *memory_fd = foreign_file_open(PATH_FORMAT("/proc/%u/mem", sighting->tid));
        /* The sampled thread may have exited. */
        if (*memory_fd == -ENOENT || *memory_fd == -ESRCH)
                *memory_fd = foreign_file_open(PATH_FORMAT("/proc/%u/mem", sighting->pid));
        if (*memory_fd < 0)
                return *memory_fd == -ENOENT ? -ESRCH : *memory_fd;

        int r = file_entry_open_identified(entry, sighting, false, &file, &facts);
        if (r < 0 || file.file_system == FILE_SYSTEM_FUSE)
                return r < 0 ? r : -EOPNOTSUPP;
        *file_fd = foreign_file_open(FD_PATH(file.path_fd));
        return MIN(*file_fd, 0);
}

/* Two segments can share a page of the file, so the piece may leave more than one place to try. */
static int search(struct file_entry *entry, const struct sighting *sighting, struct place *ret)
{
        const struct moved_text *moved = sighting->copy->moved;
        const struct segment *segments = sighting->binary->segments.items;
        const struct segment *end = segments + sighting->binary->segments.count;
        _cleanup_close_ int memory_fd = -1, file_fd = -1;
        int opened = 1, result = -ENOEXEC;

        for (const struct segment *of_piece = segments; of_piece < end; of_piece++)
                for (const struct segment *code = segments; code < end; code++) {
                        if (!find_place(moved, of_piece, code, ret))
                                continue;
                        if (opened > 0)
                                opened = open_both(entry, sighting, &memory_fd, &file_fd);

                        int r = opened ?: compare(memory_fd, file_fd, ret) ?: check_still_anonymous(sighting, ret);
                        /* A program is never unloaded, so no JIT gets its place by chance. */
                        if (r == 0 ||
                            ((opened < 0 || r == -ESRCH) && sighting->binary->is_program && code == of_piece))
                                return 0;
                        result = r == -ENOEXEC ? result : r;
                }
        return result;
}

void moved_text_check(struct file_entry *entry, const struct sighting *sighting, int identified)
{
        struct binary *copy = sighting->copy;
        struct moved_text *moved = copy->moved;
        enum binary_state state = binary_state(sighting->binary);
        struct place place = { 0 };

        /* Only this entry's identify job settles the copy. */
        if (binary_state(copy) == BINARY_PENDING) {
                int r = state == BINARY_IDENTIFIED ? search(entry, sighting, &place)
                        : state == BINARY_PENDING  ? identified ?: -EAGAIN
                                                   : -ENOEXEC;
                /* A fork of the process may still be there. */
                bool is_open = r == -ESRCH || (r == -EAGAIN && (++moved->n_tries < TRIES_MIN ||
                                                                clock_now_ns() < copy->seen_ns + COPYING_NS));

                if (!is_open) {
                        moved->text = r < 0 ? (struct mapping){ 0 }
                                            : (struct mapping){ .start = place.start,
                                                                .end = place.end,
                                                                .file_offset = place.file_offset,
                                                                .binary = sighting->binary };
                        binary_settle(copy, NULL);
                }
        }
        copy->n_requests--;
}
