#include "jit/follower.h"

#include "jit/copy.h"
#include "thread.h"
#include <fcntl.h>
#include <perfrec/log.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>

#define IMAGES_MAX 1024U
#define LOOK_EVERY_MS 500
/* Samples are held back for less than a second, in which a machine starts fewer programs than this. */
#define RECENT_STARTS 4096U
#define RECENT_DUMPS 64U

/* What the merge thread knows of an image. */
struct news {
        uint64_t ran_until_ns;
        bool replaced;   /* by an exec or a fork, at that time */
        char *dump_path; /* set once */
};

struct image {
        uint64_t key, start_ns, seen_ns;
        uint32_t pid;
        /* Under the mutex. */
        struct news news;
        uint64_t searched_ns;
        /* The thread's. */
        struct jit_copy copy;
        uint64_t opened_ns, gone_ns;
        int error; /* of the last update */
};

struct jit_follower {
        struct keeper *keeper;
        int store_fd, wake_fd, epoll_fd;
        uint64_t salt;
        pthread_t thread;
        atomic_bool enabled, stopping;
        _Atomic(uint64_t) witnessed_ns;
        atomic_int error; /* that of any image */
        struct rate_limit log_limit;

        pthread_mutex_t mutex;
        struct image *images[IMAGES_MAX]; /* only the thread removes any */
        size_t n_images;
        struct u64map newest; /* by pid */

        /* The merge thread's. */
        struct recent_start {
                uint32_t pid;
                uint64_t time_ns;
        } starts[RECENT_STARTS];
        /* For a process whose earlier sample is still held back, so that it has no image yet. */
        struct recent_dump {
                uint32_t pid;
                uint64_t time_ns;
                char *path;
        } dumps[RECENT_DUMPS];
        size_t n_dumps_seen;
};

/* A runtime maps its jitdump file so that profilers learn the path. */
static bool is_dump_path(const char *path)
{
        const char *name = strrchr(path, '/');

        return name && startswith(name, "/jit-") && endswith(name, ".dump");
}

static char *find_dump_path(const struct jit_follower *follower, const struct view *view, uint64_t time_ns)
{
        for (struct mapping piece = { 0 }; space_next(&view->user, piece.end, &piece);)
                if (is_dump_path(piece.binary->path))
                        return strdup(piece.binary->path);

        for (const struct recent_dump *dump = follower->dumps; dump < follower->dumps + RECENT_DUMPS; dump++)
                if (dump->path && dump->pid == view->pid && dump->time_ns >= time_ns)
                        return strdup(dump->path);
        return NULL;
}

static struct image *add_image(struct jit_follower *follower, uint64_t key, const struct view *view,
                               uint64_t time_ns)
{
        const struct recent_start *start = &follower->starts[view->pid % RECENT_STARTS];
        struct image *earlier = u64map_get_pointer(&follower->newest, view->pid);
        bool too_late = start->pid == view->pid && start->time_ns > time_ns;

        _cleanup_free_ struct image *image =
                too_late || follower->n_images == IMAGES_MAX ? NULL : malloc(sizeof(*image));
        if (!image || u64map_put_pointer(&follower->newest, view->pid, image) < 0)
                return NULL;

        /* After a loss of records the process has a new serial, and the copy for the old one ends here. */
        if (earlier && !earlier->news.replaced) {
                earlier->news.replaced = true;
                earlier->news.ran_until_ns = MAX(earlier->news.ran_until_ns, earlier->seen_ns);
        }
        *image = (struct image){
                .key = key, .pid = view->pid, .start_ns = view->image_start_ns, .seen_ns = time_ns
        };
        follower->images[follower->n_images++] = image;
        eventfd_write(follower->wake_fd, 1);
        return TAKE_PTR(image);
}

static uint64_t follow(void *context, const struct view *view, uint64_t time_ns)
{
        struct jit_follower *follower = context;
        uint64_t key = hash_bytes(follower->salt, &view->image_serial, sizeof(view->image_serial));
        if (!follower->enabled)
                return key;
        LOCK_SCOPE(&follower->mutex);

        struct image *image = u64map_get_pointer(&follower->newest, view->pid);
        if (!image || image->key != key)
                image = add_image(follower, key, view, time_ns);
        if (!image)
                return key;

        if (!image->news.dump_path && time_ns >= image->searched_ns + LOOK_EVERY_MS * NS_PER_MS) {
                image->news.dump_path = find_dump_path(follower, view, time_ns);
                image->searched_ns = time_ns;
        }
        return key;
}

struct jit_client jit_follower_client(struct jit_follower *follower)
{
        return (struct jit_client){ follow, follower };
}

static void witness_mapping(struct jit_follower *follower, const struct record_mmap2 *record, uint64_t time_ns)
{
        if (!is_dump_path(record->path))
                return;

        struct recent_dump *dump = &follower->dumps[follower->n_dumps_seen++ % RECENT_DUMPS];
        free(dump->path);
        *dump = (struct recent_dump){ record->pid, time_ns, strdup(record->path) };

        LOCK_SCOPE(&follower->mutex);
        struct image *image = u64map_get_pointer(&follower->newest, record->pid);
        if (image && !image->news.replaced && !image->news.dump_path)
                image->news.dump_path = strdup(record->path);
}

static void witness_task(struct jit_follower *follower, const struct perf_event_header *record, uint64_t time_ns)
{
        const struct record_task *task = (const void *)record;
        bool execs = record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC);
        bool starts = execs || (record->type == PERF_RECORD_FORK && task->pid == task->tid);

        if (!starts && record->type != PERF_RECORD_EXIT)
                return;

        uint32_t pid = execs ? ((const struct record_comm *)record)->pid : task->pid;
        if (starts)
                follower->starts[pid % RECENT_STARTS] = (struct recent_start){ pid, time_ns };

        LOCK_SCOPE(&follower->mutex);
        struct image *image = u64map_get_pointer(&follower->newest, pid);
        if (image && !image->news.replaced) {
                image->news.ran_until_ns = time_ns;
                image->news.replaced = starts;
        }
}

void jit_follower_witness(struct jit_follower *follower, const struct perf_event_header *record, uint64_t time_ns)
{
        if (record->type == PERF_RECORD_MMAP2)
                witness_mapping(follower, (const void *)record, time_ns);
        else
                witness_task(follower, record, time_ns);
}

void jit_follower_advance(struct jit_follower *follower, uint64_t time_ns)
{
        follower->witnessed_ns = time_ns;
}

static int open_image(struct jit_follower *follower, struct image *image)
{
        int r = jit_copy_open(&image->copy, image->key, image->pid, image->start_ns, image->seen_ns);
        if (r < 0)
                return r;

        /* Without this, the exit is noticed at the next look. */
        (void)epoll_ctl(follower->epoll_fd, EPOLL_CTL_ADD, image->copy.origin.exit_fd,
                        &(struct epoll_event){ .events = EPOLLIN | EPOLLONESHOT });
        image->opened_ns = clock_now_ns();
        return 0;
}

static struct news read_news(struct jit_follower *follower, const struct image *image)
{
        LOCK_SCOPE(&follower->mutex);

        return image->news;
}

/* Returns whether the image needs another look. */
static bool look_at(struct jit_follower *follower, struct image *image, bool last)
{
        uint64_t witnessed_ns = last ? TIME_NEVER : follower->witnessed_ns;
        struct news news = read_news(follower, image);

        if (image->opened_ns == 0 && open_image(follower, image) < 0)
                return false;
        /* Then /proc showed us its successor. */
        if (news.replaced && news.ran_until_ns <= image->opened_ns)
                return false;

        if (image->gone_ns == 0) {
                if (!jit_origin_is_running(&image->copy.origin))
                        image->gone_ns = clock_now_ns();
                jit_copy_find(&image->copy, news.dump_path);
        }
        if (witnessed_ns < image->opened_ns)
                return true;

        image->copy.keeper = follower->keeper;
        /* The image stays while copying is off, so that its entry can go on where it ended. */
        int r = follower->enabled ? jit_copy_update(&image->copy, follower->store_fd, news.ran_until_ns) : 0;
        if (r == -ESTALE)
                return false;
        image->error = image->copy.full ? -EFBIG : r;
        if (r < 0 && rate_limit_allows(&follower->log_limit, clock_now_ns(), NS_PER_MINUTE))
                log_warning(r, "Cannot keep all JIT symbols of process %u: %m", image->pid);
        if (news.replaced)
                return false;
        /* An exec drops the old mappings a little before its record is made. */
        return image->gone_ns == 0 || witnessed_ns < image->gone_ns + NS_PER_S;
}

static struct image *image_at(struct jit_follower *follower, size_t index)
{
        LOCK_SCOPE(&follower->mutex);

        return index < follower->n_images ? follower->images[index] : NULL;
}

static void remove_at(struct jit_follower *follower, size_t index)
{
        LOCK_SCOPE(&follower->mutex);
        struct image *image = follower->images[index];

        if (u64map_get_pointer(&follower->newest, image->pid) == image)
                u64map_remove(&follower->newest, image->pid);
        follower->images[index] = follower->images[--follower->n_images];
}

/* Unless it is time for all, only those that are new. Returns whether any is left. */
static bool look_around(struct jit_follower *follower, bool at_all, bool last)
{
        size_t index = 0;
        int error = 0;

        for (struct image *image; (image = image_at(follower, index));) {
                if ((!at_all && image->opened_ns > 0) || (look_at(follower, image, last) && !last)) {
                        error = error ?: image->error;
                        index++;
                        continue;
                }
                remove_at(follower, index);
                if (image->opened_ns > 0)
                        jit_copy_done(&image->copy);
                free(image->news.dump_path);
                free(image);
        }
        follower->error = error;
        return index > 0;
}

static void *run(void *argument)
{
        struct jit_follower *follower = argument;
        uint64_t due_ns = 0;

        for (bool any = false; !follower->stopping;) {
                struct epoll_event events[16];
                eventfd_t count;

                int wait_ms = (int)(saturating_sub(due_ns + NS_PER_MS, clock_now_ns()) / NS_PER_MS);
                int n_events = epoll_wait(follower->epoll_fd, events, ELEMENTSOF(events), any ? wait_ms : -1);
                bool woken = eventfd_read(follower->wake_fd, &count) == 0, due = clock_now_ns() >= due_ns;

                any = look_around(follower, due || n_events > (int)woken, false);
                if (due)
                        due_ns = clock_now_ns() + LOOK_EVERY_MS * NS_PER_MS;
        }
        look_around(follower, true, true);
        return NULL;
}

static void follower_free(struct jit_follower *follower)
{
        closep(&follower->store_fd);
        closep(&follower->wake_fd);
        closep(&follower->epoll_fd);
        u64map_done(&follower->newest);
        for (size_t i = 0; i < RECENT_DUMPS; i++)
                free(follower->dumps[i].path);
        keeper_unref(follower->keeper);
        free(follower);
}
DEFINE_CLEANUP(struct jit_follower *, follower_free)

int jit_follower_start(const char *store_path, struct keeper *keeper, struct jit_follower **ret)
{
        _cleanup_(follower_freep) struct jit_follower *follower = calloc(1, sizeof(*follower));
        if (!follower)
                return -ENOMEM;

        follower->keeper = keeper_ref(keeper);
        pthread_mutex_init(&follower->mutex, NULL);
        follower->wake_fd = follower->epoll_fd = -1;
        if ((follower->store_fd = open(store_path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0 ||
            (follower->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
            (follower->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
            epoll_ctl(follower->epoll_fd, EPOLL_CTL_ADD, follower->wake_fd,
                      &(struct epoll_event){ .events = EPOLLIN }) < 0 ||
            getrandom(&follower->salt, sizeof(follower->salt), 0) < 0)
                return -errno;

        int r = thread_start(&follower->thread, "jit", run, follower);
        if (r >= 0)
                *ret = TAKE_PTR(follower);
        return r;
}

void jit_follower_enable(struct jit_follower *follower, bool enabled)
{
        follower->enabled = enabled;
}

int jit_follower_error(const struct jit_follower *follower)
{
        return follower->error;
}

void jit_follower_stop(struct jit_follower *follower, uint64_t deadline_ns)
{
        if (!follower)
                return;

        follower->stopping = true;
        eventfd_write(follower->wake_fd, 1);
        if (thread_join_until(follower->thread, deadline_ns) >= 0)
                follower_free(follower);
}
