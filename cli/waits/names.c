/* The functions and binaries that say something of a wait. In each table, the first match counts. */
#include "waits/causes.h"

#include <fnmatch.h>
#include <perfrec/profile.h>
#include <perfrec/symbol-name.h>

#define PATTERN_BYTES 128U
#define PLAIN_NAME_BYTES 256U

#define RULE(why, how, ...)                                                                                        \
        {                                                                                                          \
                .cause = CAUSE_##why, .holdup = HOLDUP_##how, .names = __VA_ARGS__                                 \
        }

/* clang-format off */

/* A stall lacks the scheduler's own functions, such as io_schedule, so their callers are here too. */
static const struct wait_rule kernel_rules[] = {
        RULE(PAGE_FAULT, YES,
             "handle_mm_fault *_page_fault do_user_addr_fault do_mem_abort do_exception filemap_fault do_swap_page "
             "handle_userfault kvm_async_pf_task_wait* try_to_free_*pages reclaim_throttle mem_cgroup_handle_over_high"),
        RULE(LOCK, YES,
             "mutex_lock* rt_mutex_* rwsem_down_* down_read* down_write* percpu_rwsem_wait futex_lock_pi "
             "locks_lock_* *_lock_inode_wait fcntl_setlk do_lock_file_wait sys_flock"),
        RULE(DISK, YES, "vfs_fsync* do_fsync sys_fsync sys_fdatasync sys_msync *_sync_file *_file_fsync", RULE_SYNC),
        RULE(DISK, YES,
             "io_schedule* folio_wait_* folio_lock* wait_on_page_* lock_page* wait_on_buffer lock_buffer submit_bio* "
             "blk_* rq_qos_wait balance_dirty_pages* wb_wait_for_completion filemap_* iomap_* "
             "sys_sync* jbd2_* ext4_* xfs_* xlog_* btrfs_* f2fs_* zfs_* zil_* "
             "nfs_* nfs4_* rpc_wait_* ceph_* cifs_* fuse_simple_request request_wait_answer"),
        RULE(DISK, UNKNOWN, "do_io_getevents read_events"),
        RULE(NETWORK, YES,
             "sk_stream_wait_* inet_stream_connect inet_wait_for_connect unix_wait_for_peer sock_alloc_send_pskb"),
        RULE(NETWORK, LIKELY, "sk_wait_data tcp_recvmsg* unix_stream_read_generic unix_stream_data_wait"),
        RULE(NETWORK, NO, "inet_csk_accept unix_accept ep_poll do_epoll_*wait io_cqring_wait"),
        RULE(NETWORK, UNKNOWN, "do_select do_sys_poll do_poll poll_schedule_timeout skb_wait_for_more_packets"),
        RULE(CHILD, UNKNOWN, "do_wait"),
        RULE(CHILD, YES, "wait_for_vfork_done sys_vfork"),
        RULE(TIMER, UNKNOWN, "hrtimer_nanosleep* do_nanosleep timerfd_read*"),
        RULE(LOCK, UNKNOWN, "futex_wait* futex_do_wait do_semtimedop"),
        RULE(OTHER, NO,
             "sigsuspend do_sigtimedwait sys_pause signalfd_* inotify_read fanotify_read n_tty_read eventfd_read "
             "devkmsg_read do_syslog fuse_dev_do_read do_msgrcv"),
        RULE(OTHER, YES, "do_signal_stop ptrace_stop do_freezer_trap refrigerator"),
        RULE(OTHER, LIKELY, "pipe_write anon_pipe_write n_tty_write"),
        RULE(OTHER, UNKNOWN, "pipe_read anon_pipe_read fifo_open"),
        { 0 },
};

static const struct wait_rule user_rules[] = {
        /* The C library. */
        RULE(LOCK, YES,
             "pthread_mutex_*lock* pthread_rwlock_*lock* mtx_*lock lll_*lock_wait* futex_clocklock* "
             "flock lockf* fcntl fcntl64"),
        RULE(LOCK, UNKNOWN, "pthread_cond_timedwait", RULE_PYTHON_LOCK), /* there, it waits for the GIL */
        RULE(LOCK, UNKNOWN,
             "pthread_cond_*wait pthread_barrier_wait sem_*wait new_sem_wait* semop semtimedop futex_*wait*"),
        RULE(DISK, YES, "fsync fdatasync msync", RULE_SYNC),
        RULE(DISK, YES,
             "sync syncfs sync_file_range pread pread64 preadv* pwrite pwrite64 pwritev* "
             "fallocate* posix_fallocate* ftruncate* getdents*", RULE_WEAK),
        RULE(NETWORK, YES, "connect send sendto sendmsg sendmmsg getaddrinfo getnameinfo gethostby*"),
        RULE(NETWORK, NO, "accept accept4 epoll_*wait epoll_pwait2 io_uring_enter* io_uring_*wait*"),
        RULE(NETWORK, LIKELY, "recv", RULE_WEAK),
        RULE(NETWORK, UNKNOWN, "recvfrom recvmsg recvmmsg poll ppoll select pselect", RULE_WEAK),
        RULE(CHILD, UNKNOWN, "wait wait3 wait4 waitpid waitid system do_system pclose pthread_*join*"),
        RULE(TIMER, UNKNOWN, "sleep usleep nanosleep clock_nanosleep"),
        RULE(OTHER, NO, "pause sigsuspend sigwait sigwaitinfo sigtimedwait"),
        RULE(OTHER, LIKELY, "write writev fwrite fflush sendfile*", RULE_WEAK),
        RULE(OTHER, UNKNOWN, "read readv fread fgets getline getdelim splice", RULE_WEAK),

        /* C++, Rust and Go. */
        RULE(LOCK, YES,
             "std::*mutex::*lock* std::*::lock_contended std::*::read_contended std::*::write_contended "
             "parking_lot::*::lock_*slow absl::*Mutex::*Lock* syscall.Flock syscall.FcntlFlock"),
        RULE(LOCK, LIKELY, "std::__future_base::* std::__atomic_futex_unsigned_base::*"),
        RULE(LOCK, UNKNOWN, "std::*::futex_wait parking_lot* runtime.futexsleep"),
        RULE(DISK, YES, "syscall.Fsync syscall.Fdatasync os.(*File).Sync", RULE_SYNC),
        RULE(DISK, YES, "syscall.Pread syscall.Pwrite"),
        RULE(CHILD, UNKNOWN, "os.(*Process).* os/exec.*"),
        RULE(OTHER, NO, "runtime.find[Rr]unnable runtime.stopm runtime.stoplockedm runtime.sysmon tokio::*park*"),
        RULE(OTHER, UNKNOWN, "syscall.*", RULE_WEAK),

        /* Python. */
        RULE(LOCK, UNKNOWN, "PyThread_acquire_lock* PyMutex_Lock* PyRecursiveMutex_Lock*", RULE_PYTHON_LOCK),
        RULE(LOCK, YES, "take_gil PyEval_RestoreThread"),
        RULE(LOCK, NO, "queue:*Queue.get queue_SimpleQueue_get* queue.cpython* multiprocessing.queues:*.get"),
        RULE(LOCK, LIKELY, "threading:*Semaphore.acquire queue:*Queue.put concurrent.futures._base:*"),
        RULE(LOCK, UNKNOWN, "threading:*.wait threading:wait"),
        RULE(CHILD, UNKNOWN, "threading:*join threading:_shutdown subprocess:* multiprocessing.process:*.join"),
        RULE(TIMER, UNKNOWN, "time_sleep pysleep"),
        RULE(NETWORK, YES, "http.client:* socket:create_connection"),
        RULE(NETWORK, LIKELY, "socket:SocketIO.* ssl:SSLSocket.re*"),
        RULE(NETWORK, NO,
             "socket:socket.accept socketserver:*.serve_forever http.server:*.handle_one_request gunicorn.http.* "
             "gunicorn.workers.sync:*.wait gunicorn.arbiter:Arbiter.sleep"),

        /* Java. */
        RULE(LOCK, YES,
             "ObjectMonitor::enter* *Runtime*::monitorenter* SharedRuntime::complete_monitor_locking_C "
             "java.util.concurrent.locks.*Lock.lock* java.util.concurrent.locks.StampedLock.*Lock "
             "SafepointSynchronize::block VMThread::execute com.zaxxer.hikari.*.borrow"),
        RULE(LOCK, NO, "java.*Queue.take java.*Queue.poll java.*Deque.take* java.*ReferenceQueue.remove"),
        RULE(LOCK, LIKELY, "java.*Future*.get java.*Future.join java.*Semaphore.acquire* java.*Queue.put"),
        RULE(LOCK, UNKNOWN, "java.lang.Object.wait java.*.await* java.*LockSupport.park*"),
        RULE(CHILD, UNKNOWN, "java.lang.Thread.join java.lang.*Process*.waitFor"),
        RULE(TIMER, UNKNOWN, "JVM_Sleep* java.lang.Thread.sleep*"),
        RULE(NETWORK, YES, "sun.net.www.http.HttpClient.* java.net.Socket.connect jdk.internal.net.http.*Impl.send"),
        RULE(NETWORK, LIKELY, "java.net.*SocketInputStream.read"),
        RULE(NETWORK, NO, "java.net.ServerSocket.accept sun.nio.ch.ServerSocket*.accept"),

        /* Node.js. */
        RULE(CHILD, YES, "node::SyncProcessRunner::* child_process:*Sync"),
        RULE(LOCK, UNKNOWN, "v8::internal::*AtomicsWait*"),

        /* PostgreSQL waits for nearly everything in epoll_wait. */
        RULE(LOCK, YES,
             "ProcSleep WaitOnLock LockAcquire* LWLockAcquire* LWLockWaitForVar PGSemaphoreLock ProcWaitForSignal "
             "perform_spin_delay s_lock"),
        RULE(LOCK, YES, "XactLockTableWait LockTuple", RULE_ROW_LOCK),
        RULE(LOCK, UNKNOWN, "ConditionVariable*Sleep"),
        RULE(NETWORK, YES, "SyncRepWaitForLSN secure_write PQexec* PQgetResult PQconnectdb*"),
        RULE(TIMER, UNKNOWN, "pg_usleep pg_sleep"),
        RULE(OTHER, NO, "WaitLatch"),
        RULE(NETWORK, NO, "WaitEventSetWait* WaitLatchOrSocket"),

        /* Other servers and their clients. */
        RULE(LOCK, YES, "ngx_shmtx_lock sync_array_wait_event lock_wait_suspend_thread MDL_wait::timed_wait"),
        RULE(OTHER, UNKNOWN, "os_event_wait* os_event::*wait*", RULE_WEAK),
        RULE(NETWORK, YES, "curl_easy_perform mysql_real_query redisGetReply"),
        RULE(NETWORK, NO, "fcgi_accept_request *read_request *next_request *wait_for_request"),
        { 0 },
};

static const char libc_binaries[] =
        "libc.so* libc-* libc.musl* ld-* libpthread* librt* libgcc_s* libanl* libresolv* libnss_* ?vdso?";
static const char libc_functions[] = "_start __libc_* start_thread clone clone3 __clone* syscall __syscall* __restore_rt";

static const char runtime_binaries[] =
        "libstdc++* libc++* libssl* libcrypto* libpq.* libcurl* libuv.* python[23]* libpython* *.cpython-* java "
        "libjvm.so libjava.so libjli.so libnio.so libnet.so node nodejs libnode.*";
static const char runtime_functions[] =
        "std::* core::* runtime.* runtime/* internal/* os.(* java.* jdk.* sun.* "
        "threading:* queue:* socket:* ssl:* selectors:* concurrent.futures.* multiprocessing.* asyncio.* urllib.* "
        "urllib3.* requests.* fs:* events:* _http_*";

static const char pool_functions[] = "concurrent.futures.thread:_worker java.util.concurrent.*Pool*.runWorker";

static const char request_functions[] =
        "handle_request *:handle_request *.handleRequest *.do_GET *.do_POST *.wsgi_app *:wsgi_app django.core.handlers.* "
        "gunicorn.*.handle_request wsgiref.handlers:*run *.doFilter *HttpServlet.service *.ServeHTTP "
        "PortalRun CommitTransactionCommand exec_simple_query processCommand dispatch_command php_execute_script "
        "ap_process_*request ngx_http_process_request*";

/* clang-format on */

static bool matches(const char *patterns, const char *name)
{
        char pattern[PATTERN_BYTES];

        for (size_t length; (length = strcspn(patterns, " ")) > 0; patterns += length + (patterns[length] == ' ')) {
                if (*patterns != *name && !strchr("*?", *patterns))
                        continue;
                snprintf(pattern, sizeof(pattern), "%.*s", (int)length, patterns);
                if (fnmatch(pattern, name, 0) == 0)
                        return true;
        }
        return false;
}

/* Without what the compiler, the C library and the kernel's system calls add to a name. */
static const char *plain_name(const char *name, char text[static PLAIN_NAME_BYTES])
{
        static const char *const prefixes[] = { "GI_", "libc_", "x64_", "arm64_", "s390x_", "se_" };
        static const char *const suffixes[] = { "@", ".constprop.", ".isra.", ".part.", ".llvm.", ".cold" };

        name += strspn(name, "_");
        for (size_t i = 0; i < ELEMENTSOF(prefixes); i++) {
                name = startswith(name, prefixes[i]) ?: name;
                name += strspn(name, "_");
        }
        snprintf(text, PLAIN_NAME_BYTES, "%.*s", (int)PLAIN_NAME_BYTES - 1, name);
        for (size_t i = 0; i < ELEMENTSOF(suffixes); i++) {
                char *suffix = strstr(text, suffixes[i]);

                if (suffix)
                        *suffix = '\0';
        }
        return startswith(text, "do_sys_") && !streq(text, "do_sys_poll") ? text + strlen("do_") : text;
}

static enum frame_role find_role(const char *name, const char *binary)
{
        /* A frame outside of all mappings is what a broken chain of frame pointers ends in. */
        if (streq(name, PROFILE_UNKNOWN) || streq(name, PROFILE_TRUNCATED))
                return ROLE_LIBC;
        if (matches(libc_binaries, binary) || matches(libc_functions, name))
                return ROLE_LIBC;
        if (matches(pool_functions, name))
                return ROLE_POOL;
        if (matches(request_functions, name))
                return ROLE_REQUEST;
        /* The interpreter's loop is in a stack only if Python's own frames are missing. */
        if (streq(name, runtime_names[RUNTIME_PYTHON].symbol))
                return ROLE_NAMELESS;
        if (matches(runtime_binaries, binary) || matches(runtime_functions, name))
                return ROLE_RUNTIME;
        return *name == '[' || symbol_name_is_bounds(name) ? ROLE_NAMELESS : ROLE_APPLICATION;
}

struct wait_frame wait_frame_make(const char *name, const char *binary)
{
        struct wait_frame frame = { .name = name,
                                    .role = binary ? find_role(name, binary) : ROLE_KERNEL,
                                    .is_python =
                                            binary && streq(binary, runtime_names[RUNTIME_PYTHON].mapping_path) };
        char text[PLAIN_NAME_BYTES];
        const char *plain = plain_name(name, text);

        if (frame.role == ROLE_REQUEST)
                return frame;
        for (const struct wait_rule *rule = binary ? user_rules : kernel_rules; rule->names && !frame.rule; rule++)
                if (matches(rule->names, plain))
                        frame.rule = rule;
        return frame;
}
