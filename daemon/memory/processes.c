#include "memory/processes.h"
#include "proc/counters.h"
#include "proc/process-stat.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

#define PROCESSES_MAX 4096U
#define HELD_MAX_BYTES (64 * MIB)
/* The kernel counts a kill before the process is gone, and does not say whose it was. */
#define OOM_KILL_NS (2 * NS_PER_S)

/* 0 for a kernel thread, and for a process that is gone. */
static uint64_t read_size_bytes(int root_fd, uint32_t pid)
{
        uint64_t resident_kib = 0, swapped_kib = 0, hugetlb_kib = 0;
        const struct counter counters[] = { { "VmRSS:", &resident_kib },
                                            { "VmSwap:", &swapped_kib },
                                            { "HugetlbPages:", &hugetlb_kib } };

        (void)counters_read(root_fd, PATH_FORMAT("proc/%u/status", pid), counters, ELEMENTSOF(counters));
        return (resident_kib + swapped_kib + hugetlb_kib) * KIB;
}

static bool oom_killer_has_struck(struct followed_processes *processes)
{
        uint64_t n_before = processes->n_oom_kills;

        (void)counter_read(processes->root_fd, "proc/vmstat", "oom_kill", &processes->n_oom_kills);
        return processes->n_oom_kills != n_before;
}

/* Only the stream will tell which of them are selected. */
void followed_processes_begin(struct followed_processes *processes)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        uint64_t pid, n_bytes;

        (void)oom_killer_has_struck(processes);
        (void)folder_list(processes->root_fd, "proc", &names);
        ARRAY_FOREACH(name, &names)
                if (parse_u64(*name, 10, &pid) >= 0 &&
                    (n_bytes = read_size_bytes(processes->root_fd, (uint32_t)pid)) > 0)
                        (void)u64map_put(&processes->initial_bytes, pid, n_bytes);
}

static void process_free(struct followed_process *process)
{
        closep(&process->pagemap_fd);
        pages_done(&process->pages);
        array_done(&process->kept);
        free(process);
}

void followed_processes_done(struct followed_processes *processes)
{
        ARRAY_FOREACH(process, &processes->all)
                process_free(*process);
        array_done(&processes->all);
        u64map_done(&processes->by_pid);
        u64map_done(&processes->initial_bytes);
}

/* A child begins with its parent's pages, unless it calls exec. It may have grown a lot before it is first seen. */
static uint64_t newborn_size_bytes(int root_fd, uint32_t pid)
{
        struct process_stat stat;

        if (process_stat_read(root_fd, PATH_FORMAT("proc/%u/stat", pid), &stat) < 0 || !stat.forked_only)
                return 0;
        return MIN(read_size_bytes(root_fd, pid), read_size_bytes(root_fd, stat.parent_pid) ?: UINT64_MAX);
}

/* The descriptor stands for one address space, so it shows an exec and outlasts the reuse of a pid. */
static struct followed_process *follow(struct followed_processes *processes, uint32_t pid, uint64_t time_ns)
{
        struct followed_process *process = processes->all.count < PROCESSES_MAX ? malloc(sizeof(*process)) : NULL;

        if (!process || array_append(&processes->all, process) < 0) {
                processes->is_full = true;
                free(process);
                return NULL;
        }

        uint64_t initial_bytes = u64map_remove(&processes->initial_bytes, pid);
        *process = (struct followed_process){
                .pid = pid,
                .first_ns = time_ns,
                .predates_capture = initial_bytes > 0,
                .initial_bytes = initial_bytes ?: newborn_size_bytes(processes->root_fd, pid),
        };
        process->pagemap_fd = openat(processes->root_fd, PATH_FORMAT("proc/%u/pagemap", pid), O_RDONLY | O_CLOEXEC);
        if (process->pagemap_fd < 0 && errno != ENOENT && errno != ESRCH &&
            read_size_bytes(processes->root_fd, pid) > 0) {
                process->is_unreadable = true;
                processes->n_unreadable++;
        }
        processes->is_full |= u64map_put_pointer(&processes->by_pid, pid, process) < 0;
        return process;
}

void followed_processes_add(struct followed_processes *processes, const struct accesses *accesses)
{
        ARRAY_FOREACH(access, accesses) {
                struct followed_process *process = u64map_get_pointer(&processes->by_pid, access->pid);
                bool counts = access->time_ns < processes->end_ns && !processes->is_full;

                /* The stream lags, so it still has faults of a process whose end has been noticed. */
                if (!process || (process->ended_ns > 0 && access->time_ns > process->ended_ns))
                        process = counts ? follow(processes, access->pid, access->time_ns) : NULL;
                if (!process || process->is_unreadable)
                        continue;
                if (counts)
                        pages_add(&process->pages, access);
                else if (access->kind == ACCESS_FAULT)
                        pages_forget(&process->pages, access);
        }
}

static void read_process(const struct followed_processes *processes, struct followed_process *process,
                         uint64_t now_ns)
{
        uint64_t n_bytes = read_size_bytes(processes->root_fd, process->pid);

        if (n_bytes == 0 || pages_read(&process->pages, process->pagemap_fd, now_ns) < 0) {
                process->ended_ns = clock_now_ns();
                closep(&process->pagemap_fd);
                return;
        }
        /* After the end, the least leaves out both further growth and what comes and goes. */
        process->resident_bytes = process->has_final_size ? MIN(process->resident_bytes, n_bytes) : n_bytes;
        process->has_final_size = now_ns >= processes->end_ns;
}

/* Or else each compiler of a build would outweigh a leak. */
static bool counts_after_its_end(const struct followed_processes *processes, const struct followed_process *process,
                                 uint64_t now_ns)
{
        uint64_t lived_ns = saturating_sub(process->pages.read_ns, process->first_ns);

        return process->predates_capture || process->is_killed ||
               2 * lived_ns >= saturating_sub(MIN(now_ns, processes->end_ns), processes->start_ns);
}

void followed_processes_read(struct followed_processes *processes, uint64_t now_ns)
{
        size_t n_kept = 0, held_bytes = 0;

        ARRAY_FOREACH(process, &processes->all)
                if ((*process)->ended_ns == 0 && !(*process)->is_unreadable)
                        read_process(processes, *process, now_ns);
        if (oom_killer_has_struck(processes))
                processes->oom_kill_ns = now_ns;

        ARRAY_FOREACH(slot, &processes->all) {
                struct followed_process *process = *slot;

                process->is_killed |= process->ended_ns >= now_ns && now_ns < processes->oom_kill_ns + OOM_KILL_NS;
                if (process->ended_ns == 0 || counts_after_its_end(processes, process, now_ns)) {
                        held_bytes += pages_held_bytes(&process->pages);
                        processes->all.items[n_kept++] = process;
                        continue;
                }
                processes->n_short_lived += process->pages.read_ns > 0;
                if (u64map_get_pointer(&processes->by_pid, process->pid) == process)
                        u64map_remove(&processes->by_pid, process->pid);
                process_free(process);
        }
        processes->all.count = n_kept;
        processes->is_full |= held_bytes > HELD_MAX_BYTES;
}
