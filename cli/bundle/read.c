#include "bundle/bundle.h"
#include "files/scratch.h"

#include <archive.h>
#include <archive_entry.h>
#include <libgen.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>
#include <signal.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#define BLOCK_BYTES (64U * 1024)

DEFINE_CLEANUP(struct archive *, archive_read_free)

bool bundle_detect(int fd)
{
        uint8_t magic[4];

        return file_pread_all(fd, magic, sizeof(magic), 0) >= 0 &&
               memcmp(magic, "\x28\xb5\x2f\xfd", sizeof(magic)) == 0;
}

/* Waits for the pipe to close, in a session that the terminal's signals do not reach. */
__attribute__((noreturn)) static void run_janitor(const char *folder, int pipe_fd)
{
        char byte;

        setsid();
        signal(SIGTERM, SIG_IGN);
        if (dup2(pipe_fd, STDIN_FILENO) >= 0 && close_range(STDIN_FILENO + 1, ~0U, 0) >= 0 &&
            TEMP_FAILURE_RETRY(read(STDIN_FILENO, &byte, 1)) == 0)
                folder_remove(folder);
        _exit(EXIT_SUCCESS);
}

static int make_folder(struct bundle *bundle)
{
        _cleanup_free_ char *folder = strdup(PATH_FORMAT("%s/perfrec-XXXXXX", scratch_folder()));
        int ends[2];

        if (!folder || !mkdtemp(folder))
                return -errno;
        bundle->folder = TAKE_PTR(folder);
        if (pipe2(ends, O_CLOEXEC) < 0)
                return -errno;

        _cleanup_close_ int read_fd = ends[0];
        bundle->janitor_fd = ends[1];
        bundle->janitor_pid = fork();
        if (bundle->janitor_pid == 0)
                run_janitor(bundle->folder, read_fd);
        return bundle->janitor_pid < 0 ? -errno : 0;
}

void bundle_done(struct bundle *bundle)
{
        if (bundle->folder)
                folder_remove(bundle->folder);
        closep(&bundle->janitor_fd);
        if (bundle->janitor_pid > 0)
                waitpid(bundle->janitor_pid, NULL, 0);
        free(TAKE_PTR(bundle->folder));
}

static bool is_symbol_path(const char *path)
{
        char text[BUILD_ID_TEXT_BYTES];
        const char *begin = strchr(path, '/'), *end = strrchr(path, '/');
        struct build_id id;
        size_t length = 0;

        for (const char *next = begin; next != end && length + 1 < sizeof(text); next++)
                if (*next != '/')
                        text[length++] = *next;
        text[length] = '\0';
        if (build_id_from_text(text, &id) < 0)
                return false;
        for (enum symbol_file file = 0; file < SYMBOL_FILE_KINDS; file++)
                if (streq(path, SYMBOL_PATH(&id, file)))
                        return true;
        return false;
}

/* The end of the member's name, if that is one that we would have made. What comes before does not matter. */
static const char *own_name(const char *name)
{
        for (; name; name = strchr(name, '/') ? strchr(name, '/') + 1 : NULL)
                if (streq(name, BUNDLE_DATA) || streq(name, BUNDLE_VERSION_NAME) ||
                    (startswith(name, SYMBOL_STORE_NAME "/") &&
                     is_symbol_path(name + strlen(SYMBOL_STORE_NAME "/"))))
                        return name;
        return NULL;
}

/* No more than half the free space. */
static uint64_t unpacked_limit_bytes(int fd, const char *folder)
{
        struct statvfs space;
        struct stat status;
        uint64_t n_bytes = BUNDLE_UNPACKED_BASE_BYTES +
                           (fstat(fd, &status) < 0 ? 0 : (uint64_t)status.st_size * BUNDLE_UNPACKED_RATIO);

        if (statvfs(folder, &space) < 0 || space.f_blocks == 0)
                return n_bytes;
        return MIN(n_bytes, (uint64_t)space.f_bavail * space.f_frsize / 2);
}

/* -EBADMSG leaves its cause in the archive. */
static int unpack_member(struct archive *archive, const char *folder, const char *name, uint64_t size_bytes)
{
        char block[BLOCK_BYTES];
        _cleanup_close_ int folder_fd = store_open_folder(AT_FDCWD, dirname(PATH_FORMAT("%s/%s", folder, name)));
        if (folder_fd < 0)
                return folder_fd;
        _cleanup_close_ int fd =
                open(PATH_FORMAT("%s/%s", folder, name), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        int r = fd < 0 ? -errno : 0;

        for (uint64_t offset = 0; r >= 0 && offset < size_bytes;) {
                la_ssize_t n = archive_read_data(archive, block, MIN(sizeof(block), size_bytes - offset));
                if (n <= 0)
                        return -EBADMSG;
                r = file_pwrite_all(fd, block, (size_t)n, offset);
                offset += (uint64_t)n;
        }
        return r;
}

static int report_damage(struct archive *archive, struct error *error)
{
        return error_set(error, -EBADMSG, "damaged, or no bundle: %s",
                         archive_error_string(archive) ?: "it ends early");
}

static int unpack_members(int fd, const char *folder, struct error *error)
{
        _cleanup_(archive_read_freep) struct archive *archive = archive_read_new();
        uint64_t limit_bytes = unpacked_limit_bytes(fd, folder), n_bytes = 0;
        struct archive_entry *entry;

        if (!archive)
                return error_no_memory(error);
        if (lseek(fd, 0, SEEK_SET) < 0 || archive_read_support_filter_zstd(archive) ||
            archive_read_support_format_tar(archive) || archive_read_open_fd(archive, fd, BLOCK_BYTES))
                return report_damage(archive, error);

        for (uint32_t n_members = 0;; n_members++) {
                int r = archive_read_next_header(archive, &entry);
                if (r == ARCHIVE_EOF)
                        return 0;
                if (r != ARCHIVE_OK && r != ARCHIVE_WARN)
                        return report_damage(archive, error);
                if (n_members == BUNDLE_MEMBERS_MAX)
                        return error_set(error, -EFBIG, "it has more than %u files", BUNDLE_MEMBERS_MAX);

                uint64_t size_bytes = (uint64_t)archive_entry_size(entry);
                n_bytes = saturating_add(n_bytes + BUNDLE_MEMBER_OVERHEAD_BYTES, size_bytes);
                if (n_bytes > limit_bytes)
                        return error_set(
                                error, -EFBIG,
                                "it unpacks to more than %s, the limit for its size and for the free space in %s",
                                FORMAT_SIZE(limit_bytes), scratch_folder());

                const char *name = own_name(archive_entry_pathname(entry));
                if (!name || archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry))
                        continue;
                r = unpack_member(archive, folder, name, size_bytes);
                if (r == -EBADMSG)
                        return report_damage(archive, error);
                if (r < 0)
                        return error_set(error, r, "cannot unpack %s in %s: %m", name, scratch_folder());
        }
}

static int check_content(const char *folder, struct error *error)
{
        _cleanup_(buffer_done) struct buffer version = { 0 };

        int r = file_read(AT_FDCWD, PATH_FORMAT("%s/" BUNDLE_VERSION_NAME, folder), NAME_MAX, &version);
        if (r != -ENOENT && (r < 0 || !streq((char *)version.data, BUNDLE_VERSION)))
                return error_set(error, -EOPNOTSUPP, "a bundle of a version that this perfrec does not know");
        if (access(PATH_FORMAT("%s/" BUNDLE_DATA, folder), F_OK) < 0)
                return error_set(error, -EBADMSG, "no bundle, since it has no " BUNDLE_DATA);
        return 0;
}

int bundle_unpack(int fd, const char *name, struct bundle *bundle, struct error *error)
{
        *bundle = (struct bundle){ .janitor_fd = -1 };

        int r = make_folder(bundle);
        if (r < 0)
                return error_set(error, r, "Cannot create a temporary folder in %s: %m", scratch_folder());
        r = unpack_members(fd, bundle->folder, error);
        if (r >= 0)
                r = check_content(bundle->folder, error);
        return r < 0 ? error_prefix(error, r, "%s", name) : 0;
}
