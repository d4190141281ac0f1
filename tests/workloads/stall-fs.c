/* stall-fs SOURCE TARGET: a read-only FUSE file system with the files of a folder, which can stop answering.
 *
 * After SIGUSR1 it still reads requests, but answers none. That is the worst case: the kernel lets no signal end
 * the wait for a request that the server has read. SIGUSR2 answers them all. It prints "ready", "stalled" and
 * "resumed", "held PID" for each request that it keeps waiting, and "open PID PATH". PID is that of a thread. */
#include "workload.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/fuse.h>
#include <poll.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define NODES_MAX 4096
#define HELD_MAX 4096
#define READ_MAX_BYTES (128 * 1024)
/* Its end frees every waiter, so a test that fails cannot hang for good. */
#define STALL_MAX_S 40

union request {
        struct fuse_in_header header;
        char bytes[2 * FUSE_MIN_READ_BUFFER];
};

static int device;
static char *paths[NODES_MAX] = { [FUSE_ROOT_ID] = (char[]){ "." } };

static void reply(const struct fuse_in_header *request, int error, void *body, size_t n_bytes)
{
        struct fuse_out_header header = { (uint32_t)(sizeof(header) + (error ? 0 : n_bytes)), -error,
                                          request->unique };
        struct iovec parts[] = { { &header, sizeof(header) }, { body, n_bytes } };

        if (writev(device, parts, error ? 1 : 2) < 0 && errno != ENOENT)
                err(1, "cannot answer");
}

static uint64_t node_of(const char *folder, const char *name)
{
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%s/%s", folder, name);
        for (uint64_t node = FUSE_ROOT_ID; node < NODES_MAX; node++)
                if (streq(paths[node] ?: (paths[node] = strdup(path)), path))
                        return node;
        errx(1, "too many names");
}

static int get_attributes(uint64_t node, struct fuse_attr *ret)
{
        struct stat status;

        if (lstat(paths[node], &status) < 0)
                return errno;
        *ret = (struct fuse_attr){
                .ino = node,
                .size = (uint64_t)status.st_size,
                .blocks = (uint64_t)status.st_blocks,
                .mtime = (uint64_t)status.st_mtim.tv_sec,
                .ctime = (uint64_t)status.st_ctim.tv_sec,
                .mtimensec = (uint32_t)status.st_mtim.tv_nsec,
                .ctimensec = (uint32_t)status.st_ctim.tv_nsec,
                .mode = status.st_mode,
                .nlink = 1,
                .uid = status.st_uid,
                .gid = status.st_gid,
        };
        return 0;
}

static void answer_read(const struct fuse_in_header *request, const struct fuse_read_in *range)
{
        static char bytes[READ_MAX_BYTES];
        _cleanup_close_ int fd = open(paths[request->nodeid], O_RDONLY | O_CLOEXEC);
        ssize_t n_bytes = pread(fd, bytes, MIN(range->size, sizeof(bytes)), (off_t)range->offset);

        reply(request, n_bytes < 0 ? EIO : 0, bytes, (size_t)n_bytes);
}

/* Names and attributes are valid for no time, so each look at a file is a request. */
static void answer(const struct fuse_in_header *request)
{
        const void *body = request + 1;
        struct fuse_init_out init = { .major = FUSE_KERNEL_VERSION,
                                      .minor = FUSE_KERNEL_MINOR_VERSION,
                                      .max_readahead = READ_MAX_BYTES,
                                      .flags = FUSE_ASYNC_READ | FUSE_PARALLEL_DIROPS };
        struct fuse_open_out opened = { .open_flags = FOPEN_KEEP_CACHE };
        struct fuse_statfs_out space = { .st = { .bsize = 4096, .namelen = NAME_MAX } };
        struct fuse_entry_out entry = { 0 };
        struct fuse_attr_out attributes = { 0 };

        switch (request->opcode) {
        case FUSE_INIT:
                reply(request, 0, &init, sizeof(init));
                break;
        case FUSE_LOOKUP:
                entry.nodeid = node_of(paths[request->nodeid], body);
                reply(request, get_attributes(entry.nodeid, &entry.attr), &entry, sizeof(entry));
                break;
        case FUSE_GETATTR:
                reply(request, get_attributes(request->nodeid, &attributes.attr), &attributes, sizeof(attributes));
                break;
        case FUSE_OPEN:
                printf("open %u %s\n", request->pid, paths[request->nodeid] + strlen("./"));
                reply(request, 0, &opened, sizeof(opened));
                break;
        case FUSE_READ:
                answer_read(request, body);
                break;
        case FUSE_STATFS:
                reply(request, 0, &space, sizeof(space));
                break;
        case FUSE_FLUSH: /* With ENOSYS, the kernel would stop asking, and close() would never wait. */
        case FUSE_RELEASE:
                reply(request, 0, NULL, 0);
                break;
        default:
                reply(request, ENOSYS, NULL, 0);
        }
}

static bool wants_answer(uint32_t opcode)
{
        return opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT;
}

static void serve(int signal_fd)
{
        static union request held[HELD_MAX];
        struct pollfd fds[] = { { signal_fd, POLLIN, 0 }, { device, POLLIN, 0 } };
        struct signalfd_siginfo signal;
        bool stalled = false;
        size_t n_held = 0;

        while (n_held < HELD_MAX && poll(fds, ELEMENTSOF(fds), -1) > 0) {
                if (read(signal_fd, &signal, sizeof(signal)) > 0) {
                        stalled = signal.ssi_signo == SIGUSR1;
                        alarm(stalled ? STALL_MAX_S : 0);
                        puts(stalled ? "stalled" : "resumed");
                }

                ssize_t n_bytes = read(device, &held[n_held], sizeof(*held));
                if (n_bytes < 0 && errno == ENODEV)
                        return;
                if (n_bytes > 0 && wants_answer(held[n_held].header.opcode)) {
                        if (stalled)
                                printf("held %u\n", held[n_held].header.pid);
                        n_held++;
                }
                for (size_t i = 0; !stalled && i < n_held; i++)
                        answer(&held[i].header);
                n_held = stalled ? n_held : 0;
        }
}

int main(int argc, char **argv)
{
        char options[128];
        sigset_t signals;

        if (argc != 3)
                errx(2, "usage: stall-fs SOURCE TARGET");
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setlinebuf(stdout);
        sigemptyset(&signals);
        sigaddset(&signals, SIGUSR1);
        sigaddset(&signals, SIGUSR2);
        sigprocmask(SIG_BLOCK, &signals, NULL);

        device = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);
        snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
        if (device < 0 || mount("stall-fs", argv[2], "fuse.stall-fs", MS_NOSUID | MS_NODEV, options) < 0 ||
            chdir(argv[1]) < 0)
                err(1, "cannot mount %s", argv[2]);
        puts("ready");
        serve(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
        return 0;
}
