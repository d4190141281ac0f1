#include "made-file.h"

#include "stream/output.h"
#include <perfrec/file.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/eventfd.h>

#define PATIENCE_NS (60 * NS_PER_S)
#define WAIT_UNTIL(condition)                                                                                      \
        for (uint64_t deadline_ = clock_now_ns() + PATIENCE_NS; !(condition); sched_yield())                       \
        assert_true(clock_now_ns() < deadline_)

struct scene {
        struct tree tree;
        struct description *description;
        struct store *store;
        struct output *output;
        uint64_t n_files, n_samples, n_unwritten;
        int saved_stderr;
};

static int start_store(const struct scene *scene, struct store **ret)
{
        struct error error;

        return store_start(PATH_FORMAT("%s/store", scene->tree.path), ret, &error);
}

static void scene_start(struct scene *scene)
{
        struct error error;

        assert_ok(start_store(scene, &scene->store));
        assert_ok(output_start(scene->store, "default", &scene->output, &error));
}

static int scene_stop_by(struct scene *scene, uint64_t deadline_ns)
{
        int r = output_stop(TAKE_PTR(scene->output), deadline_ns, &scene->n_unwritten);

        store_stop(TAKE_PTR(scene->store), clock_now_ns() + PATIENCE_NS);
        return r;
}

static int scene_stop(struct scene *scene)
{
        return scene_stop_by(scene, clock_now_ns() + PATIENCE_NS);
}

static struct scene scene_new(void)
{
        struct scene scene = { .tree = tree_new(),
                               .description = made_description(1),
                               .saved_stderr = dup(STDERR_FILENO) };
        _cleanup_close_ int log_fd = openat(scene.tree.fd, "log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

        assert_ok(dup2(log_fd, STDERR_FILENO));
        disk_set_hook(NULL);
        scene_start(&scene);
        return scene;
}

static void scene_done(struct scene *scene)
{
        _cleanup_(buffer_done) struct buffer log = { 0 };

        /* A sanitizer's report would be in there. */
        dup2(scene->saved_stderr, STDERR_FILENO);
        close(scene->saved_stderr);
        assert_ok(file_read(scene->tree.fd, "log", SIZE_MAX, &log));
        fputs((const char *)log.data, stderr);

        description_unref(scene->description);
        tree_done(&scene->tree);
}

static unsigned scene_count_logged(const struct scene *scene, const char *text)
{
        _cleanup_(buffer_done) struct buffer log = { 0 };
        unsigned count = 0;

        assert_ok(file_read(scene->tree.fd, "log", SIZE_MAX, &log));
        for (const char *at = (const char *)log.data; (at = strstr(at, text)); at++)
                count++;
        return count;
}

static void scene_begin(struct scene *scene)
{
        struct clock_pair start = MADE_START;

        start.wall_ns += scene->n_files++ * NS_PER_S;
        assert_ok(output_begin_file(scene->output, scene->description, start));
}

static void scene_write(struct scene *scene, uint64_t count)
{
        _cleanup_(buffer_done) struct buffer records = { 0 };

        made_samples(&records, scene->n_samples, count, 8);
        assert_ok(output_write(scene->output, &records));
        assert_int_equal(records.size, 0);
        scene->n_samples += count;
}

static void scene_end(struct scene *scene)
{
        struct file_summary summary = { .end_ns = MADE_TIME_NS(scene->n_samples) };
        struct build_id id = build_id_make("a program", 9);

        assert_ok(build_id_list_add(&summary.build_ids, &id, false, "/program"));
        assert_ok(output_end_file(scene->output, &summary));
}

static void scene_settle(const struct scene *scene)
{
        WAIT_UNTIL(output_queued_bytes(scene->output) == 0);
}

/* Takes back so many samples, and returns whether the file was given up. */
static bool scene_take_back(const struct scene *scene, uint64_t n_samples)
{
        _cleanup_(accounts_done) struct accounts accounts = { 0 };
        bool given_up = output_take_back(scene->output, &accounts);

        assert_int_equal(accounts_total(&accounts).of[ACCOUNT_DROPPED_DISK], n_samples);
        return given_up;
}

/* The folder holds so many files, all closed, and they hold so many consecutive samples. */
static void assert_stored(const struct scene *scene, size_t n_files, uint64_t first, uint64_t n_samples)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        uint64_t next = first;

        assert_ok(folder_list(scene->tree.fd, "store/default", &names));
        assert_int_equal(names.count, n_files);
        ARRAY_FOREACH(name, &names) {
                assert_non_null(endswith(*name, ".perf.data"));
                next += content_count(scene->tree.fd, PATH_FORMAT("store/default/%s", *name), next);
        }
        assert_int_equal(next - first, n_samples);
}

TEST(rotation_loses_nothing)
{
        _cleanup_(scene_done) struct scene scene = scene_new();

        for (int file = 0; file < 20; file++) {
                scene_begin(&scene);
                for (int i = 0; i < file; i++)
                        scene_write(&scene, 100);
                scene_end(&scene);
                assert_false(scene_take_back(&scene, 0));
        }
        assert_ok(scene_stop(&scene));
        assert_int_equal(scene.n_unwritten, 0);
        assert_stored(&scene, 20, 0, 19000);
        assert_int_equal(scene_count_logged(&scene, "\n"), 0);
}

TEST(a_store_has_one_daemon)
{
        _cleanup_(scene_done) struct scene scene = scene_new();
        struct store *second;

        assert_int_equal(start_store(&scene, &second), -EBUSY);
        assert_ok(scene_stop(&scene));
        assert_ok(start_store(&scene, &second));
        store_stop(second, clock_now_ns() + PATIENCE_NS);
}

TEST(a_start_clears_up_after_a_crash)
{
        _cleanup_(scene_done) struct scene scene = scene_new();
        const char *damaged = "store/default/20000101T000000.000000Z.perf.data.open";

        scene_begin(&scene);
        scene_write(&scene, 10);
        scene_settle(&scene);
        assert_ok(linkat(scene.tree.fd, "store/default/" MADE_NAME ".open", scene.tree.fd, "left", 0));
        assert_ok(unlinkat(scene.tree.fd, "store/default/" MADE_NAME ".open", 0));
        assert_ok(scene_stop(&scene));

        assert_ok(renameat(scene.tree.fd, "left", scene.tree.fd, "store/default/" MADE_NAME ".open"));
        tree_write(&scene.tree, "store/default/.20000101T000000.000000Z.new", "");
        tree_write(&scene.tree, damaged, "damaged");
        scene_start(&scene);
        assert_ok(scene_stop(&scene));

        assert_int_equal(scene_count_logged(&scene, "finalized " MADE_NAME), 1);
        assert_int_equal(scene_count_logged(&scene, "leaving 20000101T000000.000000Z.perf.data.open as it is"), 1);
        assert_ok(unlinkat(scene.tree.fd, damaged, 0));
        assert_stored(&scene, 1, 0, 10);
}

/* Room for the start of a file and for its end, but not for samples. */
static ssize_t refuse_large_appends(int fd, size_t n_bytes, uint64_t offset)
{
        (void)fd;
        return offset > 0 && n_bytes > 50000 ? -ENOSPC : (ssize_t)n_bytes;
}

TEST(a_full_disk_is_counted_and_logged_once)
{
        _cleanup_(scene_done) struct scene scene = scene_new();

        disk_set_hook(refuse_large_appends);
        scene_begin(&scene);
        scene_write(&scene, 10);
        for (int attempt = 0; attempt < 3; attempt++) {
                scene_write(&scene, 10000);
                scene_write(&scene, 1);
                scene_settle(&scene);
                assert_int_equal(output_error(scene.output), -ENOSPC);
                assert_true(scene_take_back(&scene, 10001));
                scene_end(&scene);
                scene_begin(&scene);
                assert_false(scene_take_back(&scene, 0));
        }

        scene.n_samples = 10;
        scene_write(&scene, 5);
        scene_end(&scene);
        scene_settle(&scene);
        assert_int_equal(output_error(scene.output), 0);
        assert_ok(scene_stop(&scene));
        assert_stored(&scene, 2, 0, 15);
        assert_int_equal(scene_count_logged(&scene, "No space left on device"), 1);
        assert_int_equal(scene_count_logged(&scene, "writing again"), 1);
}

static ssize_t refuse_all(int fd, size_t n_bytes, uint64_t offset)
{
        (void)fd, (void)n_bytes, (void)offset;
        return -EIO;
}

TEST(stopping_tells_what_the_last_file_lost)
{
        _cleanup_(scene_done) struct scene scene = scene_new();

        disk_set_hook(refuse_all);
        scene_begin(&scene);
        scene_write(&scene, 7);
        scene_end(&scene);
        assert_int_equal(scene_stop(&scene), -EIO);
        assert_int_equal(scene.n_unwritten, 7);
        assert_stored(&scene, 0, 0, 0);
}

TEST(a_removed_store_is_made_and_locked_again)
{
        _cleanup_(scene_done) struct scene scene = scene_new();
        struct store *second;

        scene_begin(&scene);
        scene_settle(&scene);
        assert_ok(unlinkat(scene.tree.fd, "store/default/" MADE_NAME ".open", 0));
        assert_ok(unlinkat(scene.tree.fd, "store/default", AT_REMOVEDIR));
        assert_ok(unlinkat(scene.tree.fd, "store", AT_REMOVEDIR));
        scene_write(&scene, 3);
        scene_settle(&scene);
        assert_true(scene_take_back(&scene, 3));

        scene_begin(&scene);
        scene_write(&scene, 4);
        scene_end(&scene);
        scene_settle(&scene);
        assert_int_equal(start_store(&scene, &second), -EBUSY);
        assert_ok(scene_stop(&scene));
        assert_stored(&scene, 1, 3, 4);
        assert_int_equal(scene_count_logged(&scene, "was deleted"), 1);
}

static sem_t stalled, released;

static ssize_t stall_once(int fd, size_t n_bytes, uint64_t offset)
{
        (void)fd, (void)offset;
        disk_set_hook(NULL);
        sem_post(&stalled);
        sem_wait(&released);
        return (ssize_t)n_bytes;
}

/* Leaves the thread stuck in the commit of one sample. */
static void scene_stall(struct scene *scene)
{
        sem_init(&stalled, 0, 0);
        sem_init(&released, 0, 0);
        scene_begin(scene);
        scene_settle(scene);
        disk_set_hook(stall_once);
        scene_write(scene, 1);
        sem_wait(&stalled);
}

TEST(a_stall_holds_up_nobody_else_and_the_queue_is_bounded)
{
        _cleanup_(scene_done) struct scene scene = scene_new();
        struct scene other = scene;
        struct error error;

        scene_stall(&scene);
        assert_ok(output_start(scene.store, "other", &other.output, &error));
        scene_begin(&other);
        scene_write(&other, 2);
        scene_end(&other);
        assert_ok(output_stop(other.output, clock_now_ns() + PATIENCE_NS, &other.n_unwritten));
        assert_int_equal(content_count(scene.tree.fd, "store/other/" MADE_NAME, 0), 2);

        while (scene.n_samples < OUTPUT_JOBS_MAX + 5)
                scene_write(&scene, 1);
        assert_true(scene_take_back(&scene, 5));
        sem_post(&released);
        scene_settle(&scene);

        /* The file has a gap now, so it takes nothing more. */
        scene_write(&scene, 1);
        assert_int_equal(scene_stop(&scene), -ENOBUFS);
        assert_int_equal(scene.n_unwritten, 5 + 1);
        assert_stored(&scene, 1, 0, OUTPUT_JOBS_MAX);
}

static bool take_signal(int fd)
{
        return eventfd_read(fd, &(eventfd_t){ 0 }) >= 0;
}

TEST(an_awaited_ticket_and_the_end_are_signalled)
{
        _cleanup_(scene_done) struct scene scene = scene_new();
        _cleanup_close_ int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

        output_set_notify_fd(scene.output, fd);
        scene_stall(&scene);
        scene_write(&scene, 1);
        output_notify_when_served(scene.output);
        assert_false(take_signal(fd));
        sem_post(&released);
        WAIT_UNTIL(take_signal(fd));
        assert_true(output_has_served(scene.output, output_ticket(scene.output)));

        output_notify_when_served(scene.output);
        assert_true(take_signal(fd));

        scene_end(&scene);
        output_finish(scene.output);
        WAIT_UNTIL(take_signal(fd));
        assert_true(output_is_finished(scene.output));
        assert_ok(scene_stop(&scene));
}

TEST(stopping_gives_up_on_a_stalled_disk)
{
        _cleanup_(scene_done) struct scene scene = scene_new();

        scene_stall(&scene);
        scene_write(&scene, 10);
        scene_end(&scene);
        assert_int_equal(scene_stop_by(&scene, clock_now_ns()), -ETIMEDOUT);
        assert_int_equal(scene.n_unwritten, 11);

        /* The thread holds the store until the disk lets it go, and writes nothing more. */
        assert_int_equal(start_store(&scene, &scene.store), -EBUSY);
        sem_post(&released);
        WAIT_UNTIL(start_store(&scene, &scene.store) >= 0);
        store_stop(scene.store, clock_now_ns() + PATIENCE_NS);
        assert_int_equal(content_count(scene.tree.fd, "store/default/" MADE_NAME ".open", 0), 1);
}

TEST(usage_counts_closed_and_open_files)
{
        _cleanup_(scene_done) struct scene scene = scene_new();

        scene_begin(&scene);
        scene_write(&scene, 1);
        scene_end(&scene);
        scene_begin(&scene);
        scene_write(&scene, 1);
        scene_settle(&scene);
        WAIT_UNTIL(store_usage(scene.store, "default").n_files == 2);

        struct store_usage before = store_usage(scene.store, "default");
        assert_int_equal(before.oldest_start_wall_ns / NS_PER_US, MADE_START.wall_ns / NS_PER_US);
        assert_int_equal(store_usage(scene.store, "other").n_files, 0);

        store_set_retention(scene.store, "default", (struct retention){ before.n_bytes - 1, UINT64_MAX });
        WAIT_UNTIL(store_usage(scene.store, "default").n_deleted == 1);

        struct store_usage after = store_usage(scene.store, "default");
        assert_int_equal(after.n_files, 1);
        assert_in_range(after.n_bytes, 1, before.n_bytes - 1);
        assert_int_equal(after.oldest_start_wall_ns, before.oldest_start_wall_ns + NS_PER_S);
        assert_ok(scene_stop(&scene));
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(rotation_loses_nothing),
                cmocka_unit_test(a_store_has_one_daemon),
                cmocka_unit_test(a_start_clears_up_after_a_crash),
                cmocka_unit_test(a_full_disk_is_counted_and_logged_once),
                cmocka_unit_test(stopping_tells_what_the_last_file_lost),
                cmocka_unit_test(a_removed_store_is_made_and_locked_again),
                cmocka_unit_test(a_stall_holds_up_nobody_else_and_the_queue_is_bounded),
                cmocka_unit_test(an_awaited_ticket_and_the_end_are_signalled),
                cmocka_unit_test(stopping_gives_up_on_a_stalled_disk),
                cmocka_unit_test(usage_counts_closed_and_open_files),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
