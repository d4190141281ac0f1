#include "fixture.h"
#include "work/pool.h"
#include "work/thread.h"
#include <perfrec/u64map.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/eventfd.h>

#define PATIENCE_MS 60000
#define N_JOBS 40U

/* It runs until it is let go, if it is held. */
struct test_job {
        struct job job;
        sem_t started, let_go;
        bool is_held;
        atomic_uint n_running, n_runs, n_overlaps;
        _Atomic(uint64_t) started_ns;
};

static struct pool *pool;
static int notify_fd;
static struct test_job jobs[N_JOBS];

static void run(struct job *job)
{
        struct test_job *test = JOB_OWNER(job, struct test_job, job);

        test->n_overlaps += test->n_running++;
        test->started_ns = clock_now_ns();
        test->n_runs++;
        sem_post(&test->started);
        if (test->is_held)
                sem_wait(&test->let_go);
        test->n_running--;
}

static int set_up(_unused_ void **state)
{
        struct error error;

        for (size_t i = 0; i < N_JOBS; i++) {
                jobs[i] = (struct test_job){ .job = { .run = run, .key = i, .subject = "/mnt/program" } };
                sem_init(&jobs[i].started, 0, 0);
                sem_init(&jobs[i].let_go, 0, 0);
        }
        notify_fd = eventfd(0, EFD_CLOEXEC);
        return pool_start(notify_fd, &pool, &error);
}

static int tear_down(_unused_ void **state)
{
        assert_true(pool_stop(pool, TIME_NEVER));
        return close(notify_fd);
}

static void await_start(size_t i)
{
        struct timespec deadline = timespec_from_ns(clock_read_ns(CLOCK_REALTIME) + PATIENCE_MS * NS_PER_MS);

        assert_ok(sem_timedwait(&jobs[i].started, &deadline));
}

static void submit(size_t i)
{
        assert_true(pool_submit(pool, &jobs[i].job, 0, 1));
}

static void catch_up(uint64_t time_ns)
{
        eventfd_t count;

        while (!pool_has_caught_up(pool, time_ns)) {
                assert_int_equal(poll(&(struct pollfd){ .fd = notify_fd, .events = POLLIN }, 1, PATIENCE_MS), 1);
                eventfd_read(notify_fd, &count);
        }
}

TEST(jobs_that_stall_hold_up_only_their_own_key)
{
        for (size_t i = 0; i < N_JOBS - 1; i++) {
                jobs[i].is_held = true;
                jobs[i].job.key = 0;
                submit(i);
        }
        submit(N_JOBS - 1);
        await_start(N_JOBS - 1);
        for (size_t i = 0; i < N_JOBS - 1; i++)
                if (i < job_key_limit(JOB_URGENT))
                        await_start(i);
                else
                        assert_int_equal(jobs[i].n_runs, 0);

        for (size_t i = 0; i < N_JOBS; i++)
                sem_post(&jobs[i].let_go);
        catch_up(1);
        for (size_t i = 0; i < N_JOBS; i++)
                assert_int_equal(jobs[i].n_runs, 1);
}

TEST(a_job_is_queued_once_and_never_runs_beside_itself)
{
        jobs[0].is_held = true;
        submit(0);
        await_start(0);
        submit(0);
        assert_false(pool_submit(pool, &jobs[0].job, 0, 1));
        submit(1);
        await_start(1);

        sem_post(&jobs[0].let_go);
        sem_post(&jobs[0].let_go);
        catch_up(1);
        assert_int_equal(jobs[0].n_runs, 2);
        assert_int_equal(jobs[0].n_overlaps, 0);
}

TEST(a_job_waits_until_it_is_due_or_hurried)
{
        uint64_t due_ns = clock_now_ns() + 20 * NS_PER_MS;

        pool_submit(pool, &jobs[0].job, due_ns + NS_PER_HOUR, 10);
        pool_submit(pool, &jobs[1].job, due_ns + NS_PER_HOUR, 20);
        pool_submit(pool, &jobs[2].job, due_ns, TIME_NEVER);
        await_start(2);
        assert_true(jobs[2].started_ns >= due_ns);
        assert_int_equal(jobs[0].n_runs, 0);

        catch_up(10);
        assert_int_equal(jobs[0].n_runs, 1);
        assert_int_equal(jobs[1].n_runs, 0);
        assert_true(pool_stop(TAKE_PTR(pool), TIME_NEVER));
        assert_int_equal(jobs[1].n_runs, 1);
}

TEST(idle_jobs_are_put_off_unless_someone_waits)
{
        pool_put_off_idle_jobs(pool, true);
        jobs[0].job.priority = jobs[1].job.priority = JOB_IDLE;
        pool_submit(pool, &jobs[0].job, 0, 20);
        pool_submit(pool, &jobs[1].job, 0, 10);
        catch_up(10);
        assert_int_equal(jobs[1].n_runs, 1);
        assert_int_equal(jobs[0].n_runs, 0);

        pool_put_off_idle_jobs(pool, false);
        await_start(0);
}

TEST(nobody_waits_for_a_stuck_job_or_for_those_behind_it)
{
        char subject[JOB_SUBJECT_BYTES];

        jobs[0].is_held = true;
        jobs[0].job.timeout_ns = 1;
        jobs[0].job.priority = jobs[1].job.priority = JOB_IDLE;
        jobs[1].job.key = jobs[0].job.key;
        assert_int_equal(pool_find_stuck(pool, subject), 0);
        submit(0);
        await_start(0);
        submit(1);

        assert_true(pool_has_caught_up(pool, 1));
        assert_true(pool_find_stuck(pool, subject) > 0);
        assert_string_equal(subject, "/mnt/program");
        assert_false(pool_stop(pool, TIME_NEVER));
        assert_int_equal(jobs[1].n_runs, 0);

        sem_post(&jobs[0].let_go);
        while (pool_find_stuck(pool, subject) > 0)
                sched_yield();
        assert_true(pool_stop(TAKE_PTR(pool), 0));
}

static void *submit_often(void *argument)
{
        uintptr_t n_queued = 0;

        for (size_t i = 0; i < 2000; i++)
                n_queued += pool_submit(pool, &jobs[(i + (uintptr_t)argument) % N_JOBS].job, 0, 1);
        return u64map_pointer(n_queued);
}

TEST(each_job_that_was_queued_runs_once)
{
        pthread_t threads[3];
        uintptr_t n_queued = 0, n_runs = 0;
        void *count;

        for (size_t i = 0; i < ELEMENTSOF(threads); i++)
                assert_ok(thread_start(&threads[i], "submitter", submit_often, u64map_pointer(i)));
        for (size_t i = 0; i < ELEMENTSOF(threads); i++) {
                pthread_join(threads[i], &count);
                n_queued += (uintptr_t)count;
        }
        catch_up(1);
        for (size_t i = 0; i < N_JOBS; i++) {
                n_runs += jobs[i].n_runs;
                assert_int_equal(jobs[i].n_overlaps, 0);
        }
        assert_int_equal(n_runs, n_queued);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_setup_teardown(jobs_that_stall_hold_up_only_their_own_key, set_up, tear_down),
                cmocka_unit_test_setup_teardown(a_job_is_queued_once_and_never_runs_beside_itself, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(a_job_waits_until_it_is_due_or_hurried, set_up, tear_down),
                cmocka_unit_test_setup_teardown(idle_jobs_are_put_off_unless_someone_waits, set_up, tear_down),
                cmocka_unit_test_setup_teardown(nobody_waits_for_a_stuck_job_or_for_those_behind_it, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(each_job_that_was_queued_runs_once, set_up, tear_down),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
