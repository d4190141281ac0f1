/* Fills the machine with idle processes and threads, says "ready", and keeps them until its input ends. */
#include "workload.h"

#include <pthread.h>
#include <sys/wait.h>

#define STACK_BYTES ((size_t)256 * 1024)

static void *idle(__attribute__((unused)) void *userdata)
{
        pause();
        return NULL;
}

static void start_processes(uint64_t count)
{
        for (uint64_t i = 0; i < count; i++) {
                pid_t pid = fork();
                if (pid < 0)
                        err(1, "fork");
                if (pid == 0) {
                        wait_for_end_of_input();
                        _exit(0);
                }
        }
}

static void start_threads(uint64_t count)
{
        pthread_attr_t attr;
        pthread_t thread;

        pthread_attr_init(&attr);
        pthread_attr_setstacksize(&attr, STACK_BYTES);
        for (uint64_t i = 0; i < count; i++) {
                errno = pthread_create(&thread, &attr, idle, NULL);
                if (errno)
                        err(1, "pthread_create");
        }
        pthread_attr_destroy(&attr);
}

int main(int argc, char **argv)
{
        if (argc != 3)
                errx(2, "usage: crowd PROCESSES THREADS");

        start_processes(number_or_exit(argv[1]));
        start_threads(number_or_exit(argv[2]));
        say_ready();
        wait_for_end_of_input();
        while (wait(NULL) > 0)
                continue;
        return 0;
}
