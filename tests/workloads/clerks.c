/* Threads that wait in the same few calls, some for work and some in the middle of it. No name tells which.
 *
 * It prints "ready". Each line of input then has it serve some jobs, after which it prints "done". With the second
 * line, one more thread gets stuck. */
#include "workload.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define JOBS 16
#define PAUSE_US 40000
#define WORK_NS (25 * NS_PER_MS)

struct office {
        int jobs[2], silent[2];
        atomic_int n_jobs;
        pthread_mutex_t lock, taken;
        pthread_cond_t never;
};

static void compute(void)
{
        for (uint64_t end_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) + WORK_NS;
             clock_read_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns;)
                for (volatile int i = 0; i < 10000; i++)
                        continue;
}

static void put(int fd)
{
        if (send(fd, "", 1, 0) != 1)
                err(1, "send");
}

static void get(int fd)
{
        if (recv(fd, &(char){ 0 }, 1, 0) != 1)
                exit(0);
}

static void take_job(struct office *office)
{
        get(office->jobs[0]);
}

static void ask_upstream(struct office *office)
{
        put(office->jobs[0]);
        get(office->jobs[0]);
}

static void do_job(struct office *office)
{
        compute();
        ask_upstream(office);
        office->n_jobs++;
}

static void *server(void *office)
{
        for (;;) {
                take_job(office);
                do_job(office);
        }
        return NULL;
}

static void borrow(struct office *office)
{
        pthread_mutex_lock(&office->lock);
        for (;;)
                pthread_cond_wait(&office->never, &office->lock);
}

/* The first to come has a job. */
static void *clerk(void *context)
{
        static atomic_bool is_taken;
        struct office *office = context;

        if (!atomic_exchange(&is_taken, true))
                borrow(office);
        pthread_mutex_lock(&office->lock);
        for (;;)
                pthread_cond_wait(&office->never, &office->lock);
        return NULL;
}

static void doze(void)
{
        usleep(PAUSE_US);
}

static void *event_loop(_unused_ void *office)
{
        for (int fd = epoll_create1(0);; doze())
                epoll_wait(fd, &(struct epoll_event){ 0 }, 1, PAUSE_US / 1000);
        return NULL;
}

static void *ticker(_unused_ void *office)
{
        for (;;)
                doze();
        return NULL;
}

static void *pacer(_unused_ void *office)
{
        for (;; compute())
                doze();
        return NULL;
}

static void run_tool(void)
{
        pid_t pid = fork();

        if (pid == 0) {
                usleep(5 * PAUSE_US);
                _exit(0);
        }
        waitpid(pid, NULL, 0);
}

static void *builder(_unused_ void *office)
{
        for (;; compute())
                run_tool();
        return NULL;
}

static void *subscriber(void *office)
{
        get(((struct office *)office)->silent[0]);
        return NULL;
}

static void get_stuck(struct office *office)
{
        borrow(office);
}

static void *latecomer(void *context)
{
        struct office *office = context;

        while (office->n_jobs <= JOBS)
                doze();
        get_stuck(office);
        return NULL;
}

static void *knocker(void *context)
{
        struct office *office = context;
        struct timespec deadline;

        do {
                clock_gettime(CLOCK_REALTIME, &deadline);
                deadline.tv_sec++;
        } while (pthread_mutex_timedlock(&office->taken, &deadline) != 0);
        return NULL;
}

static void play_client_and_upstream(int fd)
{
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (say_ready(); getchar() != EOF; dprintf(STDOUT_FILENO, "done\n"))
                for (int i = 0; i < JOBS; i++) {
                        put(fd);
                        get(fd);
                        doze();
                        put(fd);
                        doze();
                }
        _exit(0);
}

int main(void)
{
        static void *(*const threads[])(void *office) = { server, clerk,   clerk,      event_loop, ticker,
                                                          pacer,  builder, subscriber, latecomer,  knocker };
        struct office office = { .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .taken = PTHREAD_MUTEX_INITIALIZER,
                                 .never = PTHREAD_COND_INITIALIZER };
        pthread_t thread;

        if (socketpair(AF_UNIX, SOCK_STREAM, 0, office.jobs) < 0 ||
            socketpair(AF_UNIX, SOCK_STREAM, 0, office.silent) < 0)
                err(1, "socketpair");
        pthread_mutex_lock(&office.taken);
        for (size_t i = 0; i < ELEMENTSOF(threads); i++)
                if (pthread_create(&thread, NULL, threads[i], &office) != 0)
                        errx(1, "cannot start a thread");

        pid_t pid = fork();
        if (pid == 0)
                play_client_and_upstream(office.jobs[1]);
        return waitpid(pid, NULL, 0) != pid;
}
