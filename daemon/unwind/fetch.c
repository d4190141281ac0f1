#include "unwind/fetch.h"
#include "symbols/access.h"
#include <perfrec/file.h>
#include <perfrec/record.h>

void fetched_table_done(struct fetched_table *fetched)
{
        free(TAKE_STRUCT(*fetched).bytes);
}

/* A copy, since the helper could go on writing to the file after the check. */
static int read_table(int fd, struct fetched_table *ret)
{
        _cleanup_(fetched_table_done) struct fetched_table fetched = { 0 };
        struct stat status;

        if (fstat(fd, &status) < 0)
                return -errno;
        if ((uint64_t)status.st_size > FETCHED_TABLE_MAX_BYTES)
                return -EFBIG;

        fetched.n_bytes = (size_t)status.st_size;
        fetched.bytes = malloc(MAX(fetched.n_bytes, 1));
        if (!fetched.bytes)
                return -ENOMEM;
        if (pread(fd, fetched.bytes, fetched.n_bytes, 0) != status.st_size)
                return -EBADMSG;

        int r = unwind_table_parse(fetched.bytes, fetched.n_bytes, &fetched.table);
        if (r >= 0)
                *ret = TAKE_STRUCT(fetched);
        return r;
}

/* Takes over the O_PATH descriptor, which may be negative. -ENOENT unless it is the file that is wanted. */
static int compile_file(struct copier *copier, const struct binary *binary, int candidate_fd, int table_fd)
{
        _cleanup_close_ int path_fd = candidate_fd;
        struct elf_reply reply;
        struct stat status;

        if (path_fd < 0 || fstat(path_fd, &status) < 0 || !S_ISREG(status.st_mode))
                return -ENOENT;
        _cleanup_close_ int input_fd = foreign_file_open(FD_PATH(path_fd));
        if (input_fd < 0)
                return -ENOENT;

        int r = copier_ask(copier, (struct elf_request){ .kind = ELF_REQUEST_UNWIND_TABLE, .id = binary->id },
                           input_fd, table_fd, &reply);
        return r == -ESTALE ? -ENOENT : r;
}

/* Takes over the root's descriptor, which may be negative. */
static int open_below(int candidate_fd, const struct binary *binary)
{
        _cleanup_close_ int root_fd = candidate_fd;

        return root_fd < 0 ? -ENOENT : access_open_in_root(root_fd, binary->path, binary);
}

/* The pid may be another process's by now, and the path another file's. The id decides. */
static int compile(struct copier *copier, struct archivist *archivist, const struct use *use, int table_fd)
{
        const struct sighting *sighting = &use->sighting;
        const struct binary *binary = use->binary;
        struct elf_reply reply;

        if (streq(binary->path, VDSO_NAME))
                return copier_ask(copier, (struct elf_request){ .kind = ELF_REQUEST_VDSO_UNWIND_TABLE }, table_fd,
                                  -1, &reply);

        int r = compile_file(copier, binary, sighting_open_mapped(sighting, sighting->tid), table_fd);
        if (r == -ENOENT)
                r = compile_file(copier, binary, open_below(process_open_root(sighting->tid), binary), table_fd);
        if (r == -ENOENT)
                r = compile_file(copier, binary, open_below(open("/", O_PATH | O_CLOEXEC), binary), table_fd);
        if (r == -ENOENT)
                r = compile_file(copier, binary, archivist_lend(archivist, &binary->id), table_fd);
        return r;
}

int table_fetch(struct copier *copier, struct archivist *archivist, const struct use *use,
                struct fetched_table *ret)
{
        _cleanup_close_ int table_fd = memfd_create("unwind-table", MFD_CLOEXEC);

        int r = table_fd < 0 ? -errno : compile(copier, archivist, use, table_fd);
        return r < 0 ? r : read_table(table_fd, ret);
}
