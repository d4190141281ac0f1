/* Lives a process's life one step at a time, as told on standard input, so that a test can cut a file between any
 * two steps. It answers its start and every step with one line: "PID TID NAME FUNCTION".
 *
 *   mark          cause one event, from FUNCTION (which is "-" in other answers)
 *   name NAME     rename the thread
 *   load PATH     replace the plugin, from which later marks come
 *   exec PATH     become another actor
 *   fork [PID]    let a child take the steps until it exits
 *   thread        the same with a thread
 *   exit
 *   nap MS
 *   storm COUNT   map and unmap executable memory
 *   babble COUNT  rename the thread, back and forth
 *   hoard COUNT   map the program's first page so many times, and keep it
 */
#include "workload.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

struct actor {
        void *plugin;
        const char *(*work)(void);
};

static void *actor_run(void *userdata);

static const char *WORK(void)
{
        mark(0);
        return __func__;
}

static void answer(const char *function)
{
        char name[16] = "";

        prctl(PR_GET_NAME, name);
        dprintf(STDOUT_FILENO, "%d %d %s %s\n", getpid(), gettid(), name, function);
}

static void actor_load(struct actor *actor, const char *path)
{
        if (actor->plugin)
                dlclose(actor->plugin);
        actor->plugin = dlopen(path, RTLD_NOW);
        if (!actor->plugin)
                errx(1, "%s", dlerror());
        actor->work = dlsym(actor->plugin, "plugin_work");
        if (!actor->work)
                errx(1, "%s", dlerror());
}

static void actor_thread(struct actor *actor)
{
        pthread_t thread;

        errno = pthread_create(&thread, NULL, actor_run, actor);
        if (errno)
                err(1, "pthread_create");
        pthread_join(thread, NULL);
}

static pid_t fork_as(pid_t pid)
{
        struct clone_args args = { .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1 };

        return (pid_t)syscall(SYS_clone3, &args, sizeof(args));
}

/* Returns at once in the child, and in the parent when the child is gone. */
static void fork_and_wait(const char *wanted_pid)
{
        pid_t pid = *wanted_pid ? fork_as((pid_t)number_or_exit(wanted_pid)) : fork();
        int status;

        if (pid < 0)
                err(1, "fork");
        if (pid > 0 && (waitpid(pid, &status, 0) < 0 || status != 0))
                errx(1, "the child failed");
}

static void storm(uint64_t count)
{
        for (uint64_t i = 0; i < count; i++) {
                void *memory = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                if (memory == MAP_FAILED)
                        err(1, "mmap");
                munmap(memory, 1);
        }
}

static void babble(uint64_t count)
{
        for (uint64_t i = 0; i < count; i++)
                prctl(PR_SET_NAME, i % 2 ? "odd" : "even");
}

static void hoard(uint64_t count)
{
        int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);

        for (uint64_t i = 0; i < count; i++)
                if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) == MAP_FAILED)
                        err(1, "mmap");
        close(fd);
}

static const char *actor_step(struct actor *actor, const char *verb, const char *argument)
{
        if (streq(verb, "mark"))
                return actor->work();

        if (streq(verb, "name"))
                prctl(PR_SET_NAME, argument);
        else if (streq(verb, "load"))
                actor_load(actor, argument);
        else if (streq(verb, "exec")) {
                execl(argument, argument, NULL);
                err(1, "%s", argument);
        } else if (streq(verb, "fork"))
                fork_and_wait(argument);
        else if (streq(verb, "thread"))
                actor_thread(actor);
        else if (streq(verb, "nap"))
                sleep_until(clock_now_ns() + number_or_exit(argument) * NS_PER_MS);
        else if (streq(verb, "storm"))
                storm(number_or_exit(argument));
        else if (streq(verb, "babble"))
                babble(number_or_exit(argument));
        else if (streq(verb, "hoard"))
                hoard(number_or_exit(argument));
        else
                errx(2, "unknown step: %s", verb);
        return "-";
}

static void *actor_run(void *userdata)
{
        char line[PATH_MAX + 16];

        answer("-");
        while (fgets(line, sizeof(line), stdin) && !streq(line, "exit\n")) {
                char *rest = line;

                line[strcspn(line, "\n")] = '\0';
                const char *verb = strsep(&rest, " ");
                answer(actor_step(userdata, verb, rest ? rest : ""));
        }
        return NULL;
}

int main(void)
{
        struct actor actor = { .work = WORK };

        /* Steps that were read ahead would be lost in an exec and doubled in a fork. */
        setvbuf(stdin, NULL, _IONBF, 0);
        actor_run(&actor);
        return 0;
}
