#include "fixture.h"
#include "waits/causes.h"

#define FRAMES_MAX 32U

/* Innermost first. A word that ends in a colon names the binary of the frames after it, and k: is the kernel. */
static struct wait wait_of_text(char *text)
{
        struct wait_frame frames[FRAMES_MAX];
        const char *binary = NULL;
        size_t count = 0;

        for (char *word; (word = strtok_r(NULL, " ", &text));)
                if (endswith(word, ":")) {
                        word[strlen(word) - 1] = '\0';
                        binary = streq(word, "k") ? NULL : streq(word, "c") ? "libc.so.6" : word;
                } else {
                        assert_true(count < FRAMES_MAX);
                        frames[count++] = wait_frame_make(word, binary);
                }
        return wait_of_frames(frames, count);
}

#define EPOLL "k: schedule schedule_hrtimeout_range_clock do_epoll_wait __x64_sys_epoll_wait c: epoll_wait "
#define FUTEX "k: schedule __futex_wait futex_wait do_futex __se_sys_futex c: __futex_abstimed_wait_common "
#define TCP "k: schedule wait_woken sk_wait_data tcp_recvmsg "
#define PARK FUTEX "pthread_cond_wait libjvm.so: Parker::park [java]: java.util.concurrent.locks.LockSupport.park "
#define PYTHON_LOCK FUTEX "__new_sem_wait_slow64.constprop.0 python3.11: PyThread_acquire_lock_timed "

TEST(a_stack_tells_its_cause)
{
        /* clang-format off */
        static const struct {
                enum cause cause;
                enum holdup holdup;
                const char *call, *stack;
        } cases[] = {
                /* One system call, and what its callers make of it. */
                { CAUSE_LOCK, HOLDUP_YES, "LockAcquireExtended",
                  EPOLL "postgres: WaitEventSetWait WaitLatch ProcSleep postgres+0x45d8a0 LockAcquireExtended LockRelationOid" },
                { CAUSE_OTHER, HOLDUP_NO, "WaitLatch", EPOLL "postgres: WaitEventSetWait WaitLatch CheckpointerMain" },
                { CAUSE_NETWORK, HOLDUP_NO, "WaitEventSetWait", EPOLL "postgres: WaitEventSetWait secure_read pq_getbyte" },
                { CAUSE_NETWORK, HOLDUP_YES, "WaitEventSetWait", EPOLL "postgres: WaitEventSetWait secure_read CopyFrom PortalRun" },
                { CAUSE_TIMER, HOLDUP_YES, "pg_sleep", EPOLL "postgres: WaitEventSetWait WaitLatch pg_sleep PortalRun" },
                { CAUSE_NETWORK, HOLDUP_NO, "epoll_wait", EPOLL "nginx: nginx+0x54130 ngx_process_events_and_timers" },
                { CAUSE_CHILD, HOLDUP_YES, "child_process:execSync",
                  EPOLL "node: uv__io_poll uv_run node::SyncProcessRunner::Spawn [javascript]: child_process:execSync s:convert" },

                { CAUSE_LOCK, HOLDUP_YES, "LWLockAcquireOrWait", FUTEX "postgres: PGSemaphoreLock LWLockAcquireOrWait XLogFlush" },
                { CAUSE_LOCK, HOLDUP_YES, "___pthread_mutex_lock", "k: futex_wait c: __GI___lll_lock_wait ___pthread_mutex_lock a: f" },
                { CAUSE_LOCK, HOLDUP_UNKNOWN, "pthread_cond_wait@@GLIBC_2.3.2", FUTEX "pthread_cond_wait@@GLIBC_2.3.2 a: worker" },
                { CAUSE_CHILD, HOLDUP_UNKNOWN, "__pthread_clockjoin_ex", FUTEX "__pthread_clockjoin_ex a: main" },
                { CAUSE_TIMER, HOLDUP_UNKNOWN, "java.lang.Thread.sleep",
                  FUTEX "pthread_cond_timedwait libjvm.so: JVM_Sleep [java]: java.lang.Thread.sleep Shop.tick" },
                { CAUSE_LOCK, HOLDUP_YES, "java.util.concurrent.locks.ReentrantLock.lock",
                  PARK "java.util.concurrent.locks.ReentrantLock.lock Shop.update" },
                { CAUSE_LOCK, HOLDUP_NO, "java.util.concurrent.LinkedBlockingQueue.take",
                  PARK "java.util.concurrent.LinkedBlockingQueue.take java.util.concurrent.ThreadPoolExecutor.runWorker" },
                { CAUSE_LOCK, HOLDUP_NO, "java.util.concurrent.locks.LockSupport.park", PARK "java.util.concurrent.ForkJoinPool.runWorker" },
                { CAUSE_OTHER, HOLDUP_NO, "runtime.findRunnable",
                  "k: futex_wait go: runtime.futex runtime.futexsleep runtime.stopm runtime.findRunnable runtime.schedule" },
                { CAUSE_LOCK, HOLDUP_YES, "PyThread_acquire_lock_timed", PYTHON_LOCK "[python]: shop:update" },
                { CAUSE_LOCK, HOLDUP_UNKNOWN, "PyThread_acquire_lock_timed", PYTHON_LOCK "_PyEval_EvalFrameDefault" },
                { CAUSE_LOCK, HOLDUP_NO, "PyThread_acquire_lock_timed", PYTHON_LOCK "[python]: concurrent.futures.thread:_worker" },
                { CAUSE_LOCK, HOLDUP_NO, "queue:Queue.get", PYTHON_LOCK "[python]: threading:Condition.wait queue:Queue.get shop:work" },
                { CAUSE_LOCK, HOLDUP_YES, "queue:Queue.get",
                  PYTHON_LOCK "[python]: threading:Condition.wait queue:Queue.get shop:borrow flask.app:Flask.wsgi_app" },

                { CAUSE_NETWORK, HOLDUP_LIKELY, "read", TCP "c: read a: ask serve" },
                { CAUSE_NETWORK, HOLDUP_YES, "http.client:HTTPResponse.begin",
                  TCP "c: recv [python]: socket:SocketIO.readinto http.client:HTTPResponse.begin shop:ask" },
                { CAUSE_NETWORK, HOLDUP_NO, "gunicorn.http.parser:Parser.__next__", TCP "c: recv [python]: gunicorn.http.parser:Parser.__next__" },
                { CAUSE_OTHER, HOLDUP_UNKNOWN, "read", "k: anon_pipe_read vfs_read c: read a: main" },
                { CAUSE_DISK, HOLDUP_YES, "read", "k: io_schedule folio_wait_bit_common filemap_read vfs_read c: read a: load" },
                { CAUSE_DISK, HOLDUP_YES, "fdatasync", "k: submit_bio_wait ext4_sync_file c: fdatasync postgres: XLogFlush" },
                { CAUSE_PAGE_FAULT, HOLDUP_YES, "memcpy", "k: io_schedule folio_wait_bit handle_mm_fault c: memcpy a: f" },
                { CAUSE_LOCK, HOLDUP_YES, "mmap64", "k: rwsem_down_write_slowpath vm_mmap_pgoff c: mmap64 a: f" },
                { CAUSE_OTHER, HOLDUP_YES, "epoll_wait", "k: do_signal_stop get_signal c: epoll_wait a: main" },

                /* What an outer function waits for says nothing of a handler or a callback. */
                { CAUSE_TIMER, HOLDUP_UNKNOWN, "usleep", "c: clock_nanosleep usleep a: a+0x10 c: __restore_rt accept a: main" },
                { CAUSE_LOCK, HOLDUP_UNKNOWN, "sem_wait", FUTEX "sem_wait a: callback libcurl.so.4: curl_easy_perform" },

                /* Stacks that lack a part. */
                { CAUSE_DISK, HOLDUP_YES, "fdatasync", "k: [kernel.kallsyms] [kernel.kallsyms] c: fdatasync" },
                { CAUSE_LOCK, HOLDUP_YES, "ProcSleep", "c: epoll_wait postgres: WaitEventSetWait WaitLatch ProcSleep" },
                { CAUSE_DISK, HOLDUP_YES, "jbd2_log_wait_commit", "k: jbd2_log_wait_commit" },
                { CAUSE_NETWORK, HOLDUP_UNKNOWN, "poll_schedule_timeout.constprop.0", "k: poll_schedule_timeout.constprop.0" },
                { CAUSE_OTHER, HOLDUP_UNKNOWN, "ioctl", "c: ioctl a: main" },
                { CAUSE_OTHER, HOLDUP_UNKNOWN, "[unknown]", "[unknown]: [unknown]" },
        };
        /* clang-format on */

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                _cleanup_free_ char *text = strdup(cases[i].stack);
                struct wait wait = wait_of_text(text);

                if (wait.cause != cases[i].cause || wait.holdup != cases[i].holdup ||
                    !streq(wait.call ?: "", cases[i].call))
                        fail_msg("%s: cause %d, holdup %d, call %s", cases[i].stack, (int)wait.cause,
                                 (int)wait.holdup, wait.call ?: "");
        }
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_stack_tells_its_cause),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
