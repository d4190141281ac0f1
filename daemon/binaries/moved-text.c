/* Finds out whether anonymous code is a copy of a file's text. The kernel reports no unmapping, so its place alone
 * cannot tell it from a JIT's code where a library once was. Its bytes can. They are compared, and never parsed. */
#include "binaries/table.h"
#include "proc/maps-text.h"
#include <sys/wait.h>

#define WINDOW_BYTES 4096U
#define WINDOWS_MAX 16U
/* Code that is mapped executable from the start may be sampled, in its forks too, before the copy is whole. */
#define TRIES_MIN 16U
#define COPYING_NS (2 * NS_PER_S)
#define TIMEOUT_NS (2 * NS_PER_S)
/* For each key. What finds no room is left to a later sample. */
#define COMPARISONS_MAX 64U

struct comparison {
        struct job job;
        struct file_entry *entry;
        struct sighting sighting;
        char subject[64];
};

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

/* The process can map a file over the place at any moment. A thread that then waited for a page of FUSE could not
 * be killed, and the daemon could not end. So a child reads, which holds nothing else. */
static int compare_in_child(int memory_fd, int file_fd, const struct place *place)
{
        int status;

        pid_t pid = _Fork();
        if (pid == 0) {
                if (dup2(memory_fd, STDIN_FILENO) < 0 || dup2(file_fd, STDOUT_FILENO) < 0)
                        _exit(EAGAIN);
                closefrom(STDERR_FILENO);
                _exit(-compare(STDIN_FILENO, STDOUT_FILENO, place));
        }
        if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 || !WIFEXITED(status))
                return -EAGAIN;
        return -WEXITSTATUS(status);
}

/* Before the comparison, since another file's pages may never come. And after it, since the file's own bytes prove
 * nothing, and it may have been loaded there again. */
static int check_anonymous(const struct sighting *sighting, const struct place *place)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        uint64_t checked_end = place->start;
        struct maps_line line;

        if ((maps_text_read(AT_FDCWD, PATH_FORMAT("/proc/%u/maps", sighting->tid), &text) < 0 &&
             maps_text_read(AT_FDCWD, PATH_FORMAT("/proc/%u/maps", sighting->pid), &text) < 0) ||
            text.size == 0)
                return -ESRCH;
        for (char *cursor = (char *)text.data; maps_text_next(&cursor, PROT_NONE, &line);) {
                if (line.end <= checked_end)
                        continue;
                if (line.start > checked_end)
                        break;
                if (line.inode != sighting->copy->inode || line.device != sighting->copy->device)
                        return -ENOEXEC;
                checked_end = line.end;
                if (checked_end >= place->end)
                        return 0;
        }
        return -EAGAIN;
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

        *memory_fd = process_memory_open(sighting->pid, sighting->tid);
        if (*memory_fd < 0)
                return *memory_fd;

        int r = file_entry_open_identified(entry, sighting, false, &file, &facts);
        pool_set_timeout(entry->binaries->setup.pool, TIMEOUT_NS);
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

                        int r = opened ?: check_anonymous(sighting, ret);
                        if (r == 0)
                                r = compare_in_child(memory_fd, file_fd, ret) ?: check_anonymous(sighting, ret);
                        /* A program is never unloaded, so no JIT gets its place by chance. */
                        if (r == 0 ||
                            ((opened < 0 || r == -ESRCH) && sighting->binary->is_program && code == of_piece))
                                return 0;
                        result = r == -ENOEXEC ? result : r;
                }
        return result;
}

/* Under the table's lock, since forks share the copy. */
static void answer(const struct sighting *sighting, int r, const struct place *place)
{
        struct binary *copy = sighting->copy;
        struct moved_text *moved = copy->moved;

        /* A fork of the process may still be there. */
        bool is_open =
                r == -ESRCH ||
                (r == -EAGAIN && (++moved->n_tries < TRIES_MIN || clock_now_ns() < copy->seen_ns + COPYING_NS));
        if (!is_open && binary_state(copy) == BINARY_PENDING) {
                moved->text = r < 0 ? (struct mapping){ 0 }
                                    : (struct mapping){ .start = place->start,
                                                        .end = place->end,
                                                        .file_offset = place->file_offset,
                                                        .binary = sighting->binary };
                binary_settle(copy, NULL);
        }
        copy->n_requests--;
}

static void run(struct job *job)
{
        _cleanup_free_ struct comparison *comparison = JOB_OWNER(job, struct comparison, job);
        const struct sighting *sighting = &comparison->sighting;
        struct binaries *binaries = comparison->entry->binaries;
        struct place place = { 0 };

        int r = binaries->stopping || binary_state(sighting->copy) != BINARY_PENDING
                        ? -ESRCH
                        : search(comparison->entry, sighting, &place);

        pthread_mutex_lock(&binaries->lock);
        answer(sighting, r, &place);
        binaries->n_comparisons[sighting->pid % COMPARISON_KEYS]--;
        file_entry_end_job(comparison->entry);
        pthread_mutex_unlock(&binaries->lock);

        binaries->setup.wake(binaries->setup.context);
        binary_unref(sighting->binary);
        binary_unref(sighting->copy);
}

static bool submit(struct file_entry *entry, const struct sighting *sighting)
{
        uint8_t *count = &entry->binaries->n_comparisons[sighting->pid % COMPARISON_KEYS];
        struct comparison *comparison = *count < COMPARISONS_MAX ? malloc(sizeof(*comparison)) : NULL;
        if (!comparison)
                return false;

        *comparison = (struct comparison){ .job = { .run = run,
                                                    .key = (uintptr_t)count,
                                                    .priority = JOB_URGENT,
                                                    .is_large = true,
                                                    .timeout_ns = TIMEOUT_NS,
                                                    .subject = comparison->subject },
                                           .entry = entry,
                                           .sighting = *sighting };
        snprintf(comparison->subject, sizeof(comparison->subject), "the code of process %u", sighting->pid);
        binary_ref(sighting->binary);
        binary_ref(sighting->copy);
        ++*count;
        return file_entry_submit(entry, &comparison->job, 0, TIME_NEVER);
}

void moved_text_check(struct file_entry *entry, const struct sighting *sighting, int identified)
{
        LOCK_SCOPE(&entry->binaries->lock);
        enum binary_state state = binary_state(sighting->binary);

        if (state != BINARY_IDENTIFIED || !submit(entry, sighting))
                answer(sighting, state == BINARY_UNIDENTIFIED ? -ENOEXEC : identified ?: -EAGAIN, &(struct place){ 0 });
}
