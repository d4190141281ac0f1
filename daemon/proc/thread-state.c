#include "proc/thread-state.h"

#include "proc/process-stat.h"
#include "proc/scan-process.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <sys/syscall.h>

static int read_file(uint32_t pid, uint32_t tid, const char *name, char *text, size_t text_bytes)
{
        char path[64];

        snprintf(path, sizeof(path), "/proc/%u/task/%u/%s", pid, tid, name);
        int r = file_read_text(AT_FDCWD, path, text, text_bytes);
        return r == -ENOENT ? -ESRCH : r;
}

int thread_read_times(uint32_t pid, uint32_t tid, struct thread_times *ret)
{
        char text[96], *rest = text;

        int r = read_file(pid, tid, "schedstat", text, sizeof(text));
        if (r < 0)
                return r;
        ret->run_ns = strtoull(rest, &rest, 10);
        ret->wait_ns = strtoull(rest, &rest, 10);
        ret->n_runs = strtoull(rest, &rest, 10);
        return 0;
}

/* Where we may not see the place, all places are alike. */
static int read_unknown_place(uint32_t pid, uint32_t tid, struct thread_place *ret)
{
        struct process_stat stat;

        if (process_stat_read_thread(pid, tid, &stat) < 0)
                return -ESRCH;
        if (stat.kernel_thread || stat.exiting)
                return -ENOEXEC;
        *ret = (struct thread_place){ .hash = !stat.is_running };
        return 0;
}

/* The file says "running", or has the call, its six arguments unless it is -1, and the two pointers. */
int thread_read_place(uint32_t pid, uint32_t tid, struct thread_place *ret)
{
        char text[256], *rest = text;
        uint64_t words[9];
        size_t n = 0;

        int r = read_file(pid, tid, "syscall", text, sizeof(text));
        if (r < 0)
                return r == -ESRCH ? r : read_unknown_place(pid, tid, ret);
        if (streq(text, "running")) {
                *ret = (struct thread_place){ 0 };
                return 0;
        }

        while (*rest && n < ELEMENTSOF(words))
                words[n++] = strtoull(rest, &rest, 0);
        if (n < 3 || words[n - 1] == 0)
                return -ENOEXEC;

        const uint64_t place[] = { words[0], words[1], words[n - 2], words[n - 1] };
        *ret = (struct thread_place){ (uint32_t)hash_bytes(0, place, sizeof(place)) ?: 1, words[0] == SYS_futex,
                                      words[n - 2], words[n - 1] };
        return 0;
}

int thread_find_own(const char *prefix, struct u64map *tids_by_cpu)
{
        struct pid_list tids = { 0 };

        int r = scan_pids(AT_FDCWD, "/proc/self/task", &tids);
        for (size_t i = 0; r >= 0 && i < tids.count; i++) {
                char name[2 * COMM_BYTES];
                uint64_t cpu;

                if (read_file((uint32_t)getpid(), tids.items[i], "comm", name, sizeof(name)) >= 0 &&
                    startswith(name, prefix) && parse_u64(name + strlen(prefix), 10, &cpu) >= 0)
                        r = u64map_put(tids_by_cpu, cpu, tids.items[i]);
        }
        array_done(&tids);
        return r;
}

/* When it last ran, on its CPU's clock, or 0. The file starts with the thread's name, which is too short to hold
 * the key. */
static uint64_t read_last_run_ns(uint32_t pid, uint32_t tid)
{
        char text[8192], *rest;

        if (read_file(pid, tid, "sched", text, sizeof(text)) < 0 || !(rest = strstr(text, "\nse.exec_start    ")) ||
            !(rest = strchr(rest, ':')))
                return 0;

        uint64_t whole_ms = strtoull(rest + 1, &rest, 10);
        return *rest == '.' ? whole_ms * NS_PER_MS + strtoull(rest + 1, NULL, 10) : 0;
}

uint64_t thread_read_idle_ns(uint32_t pid, uint32_t tid, uint32_t cpu, const struct u64map *own_tids_by_cpu)
{
        uint32_t own_pid = (uint32_t)getpid(), own_tid = (uint32_t)u64map_get(own_tids_by_cpu, cpu);
        uint64_t now_ns = own_tid > 0 ? read_last_run_ns(own_pid, own_tid) : 0;
        struct process_stat own;

        if (now_ns == 0 || process_stat_read_thread(own_pid, own_tid, &own) < 0 || own.cpu != cpu)
                return 0;
        return saturating_sub(now_ns, read_last_run_ns(pid, tid) ?: now_ns);
}
