/* After a power cut, each page that was written since the last sync may be old, new or missing. The header can then
 * promise data that is not there, and a pad can have its old size. The checksums in the pads tell how far the file
 * is whole. */
#include "layout.h"

#include <perfrec/file.h>
#include <perfrec/writer.h>

/* Reads the commits of a file in order. */
struct scan {
        FILE *stream;
        uint64_t offset;
        XXH64_state_t checksum;
        uint64_t altered_data_bytes; /* the data's size as of a commit that is all there, but fails its checksum */
        bool has_others;             /* than our own records */
        uint64_t record[(UINT16_MAX + 1) / sizeof(uint64_t)];
};

struct commit {
        struct own_pad pad;
        uint64_t pad_offset, end;
        uint16_t pad_size; /* as it is on the disk */
};

static void scan_free(struct scan *scan)
{
        fclosep(&scan->stream);
        free(scan);
}

DEFINE_CLEANUP(struct scan *, scan_free)

/* -ENODATA if the file ends first. */
static int scan_read(struct scan *scan, void *target, size_t n_bytes)
{
        if (fread(target, 1, n_bytes, scan->stream) < n_bytes)
                return ferror(scan->stream) ? -EIO : -ENODATA;
        scan->offset += n_bytes;
        return 0;
}

static int scan_hash(struct scan *scan, uint64_t n_bytes)
{
        while (n_bytes > 0) {
                size_t step_bytes = (size_t)MIN(n_bytes, sizeof(scan->record));

                int r = scan_read(scan, scan->record, step_bytes);
                if (r < 0)
                        return r;
                XXH64_update(&scan->checksum, scan->record, step_bytes);
                n_bytes -= step_bytes;
        }
        return 0;
}

/* Reads the first PAD_BYTES of the next pad, and no more, since its size cannot be trusted. */
static int scan_to_pad(struct scan *scan)
{
        struct perf_event_header *header = (void *)scan->record;

        for (;;) {
                int r = scan_read(scan, header, sizeof(*header));
                if (r < 0)
                        return r;
                if (header->size < sizeof(*header))
                        return -EBADMSG;

                scan->has_others |= header->type != RECORD_EVENT_TYPE;

                size_t start_bytes = MIN(header->size, PAD_BYTES), rest_bytes = header->size - start_bytes;
                r = scan_read(scan, header + 1, start_bytes - sizeof(*header));
                if (r < 0 || (start_bytes == PAD_BYTES && own_record_cast(header, OWN_PAD)))
                        return r;

                XXH64_update(&scan->checksum, header, start_bytes);
                r = scan_hash(scan, rest_bytes);
                if (r < 0)
                        return r;
        }
}

/* -EBADMSG if it is torn or has no checksum, and -ENODATA if the file ends in it. */
static int scan_commit(struct scan *scan, struct commit *ret)
{
        const struct own_record *record = (const void *)scan->record;

        int r = scan_to_pad(scan);
        if (r < 0)
                return r;
        if (record->payload_bytes < sizeof(struct own_pad))
                return -EBADMSG;

        struct commit commit = { .pad_offset = scan->offset - PAD_BYTES, .pad_size = record->header.size };
        memcpy(&commit.pad, record->payload, sizeof(commit.pad));
        r = scan_hash(scan, commit.pad.trailing_bytes);
        if (r < 0)
                return r;
        if (commit_checksum(&scan->checksum, &commit.pad) != commit.pad.checksum) {
                scan->altered_data_bytes = commit.pad.data_bytes;
                return -EBADMSG;
        }

        XXH64_reset(&scan->checksum, 0);
        commit.end = scan->offset;
        *ret = commit;
        return 0;
}

static int scan_first_commit(struct scan *scan, struct file_header *header, struct commit *ret)
{
        *header = (struct file_header){ 0 };
        int r = scan_read(scan, header, sizeof(*header));
        if (r == -EIO)
                return r;
        if (memcmp(header, &(struct file_header){ 0 }, sizeof(*header)) == 0)
                return -ENODATA;
        if (r < 0 || header->magic != FILE_MAGIC || header->data.offset < sizeof(*header))
                return -EBADMSG;

        XXH64_reset(&scan->checksum, 0);
        r = scan_hash(scan, header->data.offset - sizeof(*header));
        if (r >= 0)
                r = scan_commit(scan, ret);

        /* A file that perf wrote has no pad at all. */
        return r == -ENODATA && scan->has_others ? -EBADMSG : r;
}

/* A pad that another commit follows must have swallowed its table. Returns 1 if it had not. */
static int check_pad_size(int fd, const struct commit *commit, bool repairs)
{
        uint16_t size = (uint16_t)(PAD_BYTES + commit->pad.trailing_bytes);
        uint64_t offset = commit->pad_offset + offsetof(struct perf_event_header, size);

        if (commit->pad_size == size)
                return 0;
        return (repairs ? file_pwrite_all(fd, &size, sizeof(size), offset) : 0) ?: 1;
}

static int cut_after(int fd, struct file_header *header, const struct commit *last)
{
        header->data.n_bytes = last->pad.data_bytes;
        header->features[0] = last->pad.feature_bits;

        int r = file_pwrite_all(fd, header, sizeof(*header), 0);
        if (r < 0)
                return r;
        return ftruncate(fd, (off_t)last->end) < 0 ? -errno : 1;
}

static int check_commits(struct scan *scan, int fd, bool seems_sound, bool repairs)
{
        struct file_header header;
        struct commit last, next;
        int torn = 0;

        /* Without a first checksum to go by, it is for a reader to judge. */
        int r = scan_first_commit(scan, &header, &last);
        if (r < 0)
                return r == -EBADMSG ? 0 : r;

        /* A commit that the header does not show is younger than the last sync, or was counted as lost. */
        while (last.pad.data_bytes < header.data.n_bytes && (r = scan_commit(scan, &next)) >= 0 &&
               next.pad.data_bytes <= header.data.n_bytes) {
                r = check_pad_size(fd, &last, repairs);
                if (r < 0)
                        return r;
                torn |= r;
                last = next;
        }
        if (r == -EIO)
                return r;
        /* One bad bit is no reason to give up all that follows. */
        if (seems_sound && scan->altered_data_bytes > 0 && scan->altered_data_bytes < header.data.n_bytes)
                return 0;
        if (last.pad.data_bytes != header.data.n_bytes)
                return repairs ? cut_after(fd, &header, &last) : 1;

        /* The commits may be whole, and the end missing. */
        bool is_open = header.data.offset + header.data.n_bytes == last.pad_offset + PAD_BYTES;
        return !repairs && (torn || is_open);
}

static int check_file(int fd, bool seems_sound, bool repairs)
{
        _cleanup_(scan_freep) struct scan *scan = calloc(1, sizeof(*scan));
        if (!scan)
                return -ENOMEM;

        _cleanup_close_ int copy_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        if (copy_fd < 0 || lseek(copy_fd, 0, SEEK_SET) < 0)
                return -errno;
        scan->stream = fdopen(copy_fd, "r");
        if (!scan->stream)
                return -errno;
        TAKE_FD(copy_fd);
        return check_commits(scan, fd, seems_sound, repairs);
}

int writer_find_tear(int fd, bool seems_sound)
{
        return check_file(fd, seems_sound, false);
}

int writer_repair(int fd, bool seems_sound)
{
        return check_file(fd, seems_sound, true);
}
