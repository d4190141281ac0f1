#include "files/scratch.h"

#include <ftw.h>
#include <perfrec/file.h>

const char *scratch_folder(void)
{
        return secure_getenv("TMPDIR") ?: "/var/tmp";
}

int scratch_file_open(struct error *error)
{
        const char *folder = scratch_folder();
        char *path = PATH_FORMAT("%s/perfrec-XXXXXX", folder);

        int fd = mkostemp(path, O_CLOEXEC);
        if (fd < 0)
                return error_set(error, -errno, "Cannot create a temporary file in %s: %m", folder);
        unlink(path);
        return fd;
}

int stream_copy(int from_fd, int to_fd)
{
        char block[64 * 1024];
        ssize_t n;

        while ((n = read(from_fd, block, sizeof(block))) > 0)
                for (ssize_t done = 0, more; done < n; done += more)
                        if ((more = write(to_fd, block + done, (size_t)(n - done))) < 0)
                                return -errno;
        return n < 0 ? -errno : 0;
}

static int remove_one(const char *path, _unused_ const struct stat *status, _unused_ int type,
                      _unused_ struct FTW *walk)
{
        (void)remove(path);
        return 0;
}

void folder_remove(const char *folder)
{
        (void)nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
