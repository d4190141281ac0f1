#include "remote-mounts.h"

#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/u64map.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* A mount gets 2 s for each block. They are counted in steps, so that the time after a Ctrl-Z is not. */
#define WAIT_STEPS 20U
#define WAIT_STEP_MS 100
#define BLOCK_BYTES (32U * 1024)
#define COPY_MAX_BYTES (4 * GIB)
#define MOUNTINFO_MAX_BYTES (64 * MIB)
#define LINKS_MAX 40U
#define FOLDERS_MAX 100000U

/* One file system, wherever it is mounted. */
struct remote {
        pid_t pid; /* of its child; 0 if it has none */
        pid_t parent_tid;
        int fd;
        bool stalled;
        char path[];
};

struct remote_mounts {
        struct u64map by_device; /* owns them */
        struct u64map by_path;
        struct u64map
                folder_types; /* by path, to look at each local folder only once; S_IFMT if nothing is there */
        bool listed;
        uint64_t n_timeouts;
};

struct request {
        struct file_filter filter;
        char path[PATH_MAX];
};

struct block {
        ssize_t n_bytes; /* in the last block of a file, 0 or a negative errno */
        char bytes[BLOCK_BYTES];
};

/* A device must not even be opened. */
static int open_if_regular(const char *path, const struct stat *status)
{
        if (!S_ISREG(status->st_mode) || status->st_size == 0)
                return -ENOENT;

        int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        return fd < 0 ? -errno : fd;
}

int regular_file_open(const char *path)
{
        struct stat status;

        return stat(path, &status) < 0 ? -ENOENT : open_if_regular(path, &status);
}

static int send_file(int socket_fd, const struct request *request, struct block *block)
{
        _cleanup_close_ int fd = regular_file_open(request->path);
        if (fd < 0 || (request->filter.accepts && !request->filter.accepts(fd, request->filter.context)))
                return -ENOENT;

        for (uint64_t offset = 0; offset < COPY_MAX_BYTES; offset += (uint64_t)block->n_bytes) {
                block->n_bytes = pread(fd, block->bytes, sizeof(block->bytes), (off_t)offset);
                if (block->n_bytes <= 0)
                        return block->n_bytes < 0 ? -EIO : 0;
                if (send(socket_fd, block, sizeof(block->n_bytes) + (size_t)block->n_bytes, MSG_NOSIGNAL) < 0)
                        return -errno;
        }
        return -EFBIG;
}

/* It keeps none of our descriptors: stuck, it would hold our locks, and keep the reader of our output waiting. */
__attribute__((noreturn)) static void run_child(int socket_fd)
{
        struct request request;
        struct block block;

        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (dup2(socket_fd, STDIN_FILENO) < 0 || chdir("/") < 0)
                _exit(EXIT_FAILURE);
        closefrom(STDIN_FILENO + 1);
        while (recv(STDIN_FILENO, &request, sizeof(request), 0) > 0) {
                block.n_bytes = send_file(STDIN_FILENO, &request, &block);
                if (send(STDIN_FILENO, &block, sizeof(block.n_bytes), MSG_NOSIGNAL) < 0)
                        break;
        }
        _exit(EXIT_SUCCESS);
}

static int start_child(struct remote *remote)
{
        int ends[2];

        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
                return -errno;

        _cleanup_close_ int ours = ends[0], theirs = ends[1];
        pid_t pid = fork();
        if (pid == 0)
                run_child(theirs);
        if (pid < 0)
                return -errno;
        remote->pid = pid;
        remote->parent_tid = gettid();
        remote->fd = TAKE_FD(ours);
        return 0;
}

/* Without its socket, a stalled child ends as soon as the mount answers. Any other has no file open. */
static void reap_child(struct remote *remote)
{
        if (remote->pid == 0)
                return;
        closep(&remote->fd);
        if (TEMP_FAILURE_RETRY(waitpid(remote->pid, NULL, remote->stalled ? WNOHANG : 0)) != 0) {
                remote->pid = 0;
                remote->stalled = false;
        }
}

static int receive_block(int fd, struct block *block)
{
        for (unsigned i = 0; i < WAIT_STEPS; i++)
                if (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, WAIT_STEP_MS) > 0)
                        return recv(fd, block, sizeof(*block), 0) > 0 ? 0 : -EPIPE;
        return -ETIMEDOUT;
}

/* On a disk if possible, since a debug file may be larger than the free memory. */
int temporary_file_open(void)
{
        int fd = open(secure_getenv("TMPDIR") ?: "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

        return fd >= 0 ? fd : memfd_create("copy", MFD_CLOEXEC);
}

static int copy_file(struct remote *remote, const struct request *request)
{
        _cleanup_close_ int fd = -1;
        struct block block;
        int failure = 0;

        /* A child dies with the thread that made it. */
        if (remote->parent_tid != gettid())
                reap_child(remote);

        int r = remote->pid == 0 ? start_child(remote) : 0;
        if (r >= 0 && send(remote->fd, request, sizeof(*request), MSG_NOSIGNAL) < 0)
                r = -errno;
        for (uint64_t offset = 0; r >= 0 && (r = receive_block(remote->fd, &block)) >= 0;
             offset += (uint64_t)block.n_bytes) {
                if (block.n_bytes <= 0)
                        return failure ?: (int)block.n_bytes ?: fd >= 0 ? TAKE_FD(fd) : -ENOENT;
                if (offset == 0)
                        fd = temporary_file_open();
                failure = failure ?: file_pwrite_all(fd, block.bytes, (size_t)block.n_bytes, offset);
        }

        remote->stalled = r == -ETIMEDOUT;
        if (remote->stalled)
                log_warning(0, "The mount %s does not answer, so no symbols are read from it", remote->path);
        reap_child(remote);
        return r;
}

static uint64_t key_of(const char *text, size_t length)
{
        return hash_bytes(0, text, length);
}

/* The last remote mount on the way, going by the text alone. */
static struct remote *find_remote(const struct remote_mounts *mounts, const char *path)
{
        struct remote *found = NULL;

        for (const char *end = path; *end;) {
                end = strchrnul(end + 1, '/');
                found = u64map_get_pointer(&mounts->by_path, key_of(path, (size_t)(end - path))) ?: found;
        }
        return found;
}

/* Any type that is not known to be local counts as remote, which costs only a copy. */
static bool is_local_type(const char *type)
{
        return strstr(
                " bcachefs btrfs devtmpfs erofs ext2 ext3 ext4 f2fs proc ramfs squashfs sysfs tmpfs vfat xfs zfs ",
                PATH_FORMAT(" %s ", type));
}

static bool has_remote_layer(const struct remote_mounts *mounts, char *options)
{
        for (const char *word; (word = strsep(&options, ",:="));)
                if (word[0] == '/' && find_remote(mounts, word))
                        return true;
        return false;
}

static char *unescape(char *text)
{
        const char *from = text;

        for (char *to = text; (*to = *from++); to++)
                if (*to == '\\' && strspn(from, "01234567") >= 3) {
                        *to = (char)strtoul((char[]){ from[0], from[1], from[2], '\0' }, NULL, 8);
                        from += 3;
                }
        return text;
}

/* "ID PARENT DEVICE ROOT PATH OPTIONS... - TYPE SOURCE OPTIONS" */
static int add_mount(struct remote_mounts *mounts, char *line)
{
        char *rest = strstr(line, " - "), *fields[5];

        if (!rest)
                return 0;
        for (size_t i = 0; i < ELEMENTSOF(fields); i++)
                fields[i] = strsep(&line, " ") ?: rest;
        rest += strlen(" - ");

        const char *device = fields[2], *path = unescape(fields[4]), *type = strsep(&rest, " ");
        /* If the root stalls, so does everything else. */
        if (streq(path, "/") || is_local_type(type) ||
            (streq(type, "overlay") && !(rest && has_remote_layer(mounts, unescape(rest)))))
                return 0;

        struct remote *remote = u64map_ensure(&mounts->by_device, key_of(device, strlen(device)),
                                              sizeof(*remote) + strlen(path) + 1);
        if (!remote)
                return -ENOMEM;
        if (!remote->path[0])
                memcpy(remote->path, path, strlen(path) + 1);
        return u64map_put_pointer(&mounts->by_path, key_of(path, strlen(path)), remote);
}

static int list_mounts(struct remote_mounts *mounts)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        int r = file_read(AT_FDCWD, "/proc/self/mountinfo", MOUNTINFO_MAX_BYTES, &text);
        for (char *rest = (char *)text.data, *line; r >= 0 && (line = strsep(&rest, "\n"));)
                r = add_mount(mounts, line);
        mounts->listed = r != -ENOMEM;
        return mounts->listed ? 0 : r;
}

/* As lstat(), of the path up to the end. Of a folder on the way, only the type is known. */
static int look_up(struct remote_mounts *mounts, char *path, char *end, uint64_t key, struct stat *ret)
{
        char separator = *end;

        ret->st_mode = separator ? (mode_t)u64map_get(&mounts->folder_types, key) : 0;
        if (ret->st_mode == 0) {
                *end = '\0';
                if (lstat(path, ret) < 0)
                        ret->st_mode = S_IFMT;
                *end = separator;
                if (separator && mounts->folder_types.count < FOLDERS_MAX)
                        (void)u64map_put(&mounts->folder_types, key, ret->st_mode);
        }
        return ret->st_mode == S_IFMT ? -ENOENT : 0;
}

/* Takes out the name from start to end, which is ".", "..", empty or a link. Returns where to go on. */
static char *replace_name(char path[static PATH_MAX], char *start, const char *end, bool is_link)
{
        char target[PATH_MAX] = "/";
        const char *text = "";

        if (is_link) {
                if (readlink(PATH_FORMAT("%.*s", (int)(end - path), path), target + 1, sizeof(target) - 2) < 0)
                        return NULL;
                text = target[1] == '/' ? target + 1 : target;
                start = target[1] == '/' ? path : start;
        } else if (startswith(start, "/..")) {
                start = memrchr(path, '/', (size_t)(start - path)) ?: path;
        }
        return *path_format(path, "%s", PATH_FORMAT("%.*s%s%s", (int)(start - path), path, text, end)) ? start
                                                                                                       : NULL;
}

/* Follows links by hand, since one may lead to a remote mount. Returns 1 before it would touch such a mount, and
 * else 0 with the file's status. */
static int walk_path(struct remote_mounts *mounts, char path[static PATH_MAX], struct stat *ret)
{
        unsigned n_links = 0;

        for (char *start = path; start && *start && n_links <= LINKS_MAX;) {
                char *end = strchrnul(start + 1, '/');
                uint64_t key = key_of(path, (size_t)(end - path));

                if (strncmp(start, "/..", (size_t)(end - start)) == 0) {
                        start = replace_name(path, start, end, false);
                } else if (u64map_get(&mounts->by_path, key)) {
                        return 1;
                } else if (look_up(mounts, path, end, key, ret) < 0) {
                        break;
                } else if (S_ISLNK(ret->st_mode)) {
                        start = replace_name(path, start, end, true);
                        n_links++;
                } else if (!*(start = end)) {
                        return 0;
                }
        }
        return -ENOENT;
}

int remote_mounts_open(struct remote_mounts *mounts, const char *path, const struct file_filter *filter)
{
        struct request request = { .filter = *filter };
        struct stat status;

        int r = mounts->listed ? 0 : list_mounts(mounts);
        if (r >= 0)
                r = walk_path(mounts, path_format(request.path, "%s", path), &status);
        if (r <= 0)
                return r ?: open_if_regular(request.path, &status);

        struct remote *remote = find_remote(mounts, request.path);
        r = remote->stalled ? -ETIMEDOUT : copy_file(remote, &request);
        mounts->n_timeouts += r == -ETIMEDOUT;
        return r;
}

uint64_t remote_mounts_count_timeouts(const struct remote_mounts *mounts)
{
        return mounts->n_timeouts;
}

struct remote_mounts *remote_mounts_new(void)
{
        return calloc(1, sizeof(struct remote_mounts));
}

void remote_mounts_reset(struct remote_mounts *mounts)
{
        struct u64map old = TAKE_STRUCT(mounts->by_device);

        U64MAP_FOREACH(slot, &old) {
                struct remote *remote = u64map_pointer(slot->value);

                reap_child(remote);
                if (!remote->stalled || u64map_put(&mounts->by_device, slot->key, slot->value) < 0)
                        free(remote);
        }
        u64map_done(&old);
        u64map_done(&mounts->by_path);
        u64map_done(&mounts->folder_types);
        mounts->listed = false;
}

void remote_mounts_free(struct remote_mounts *mounts)
{
        if (!mounts)
                return;

        remote_mounts_reset(mounts);
        u64map_done_free(&mounts->by_device);
        free(mounts);
}
