#include "stream/watched.h"

#define CROWD_MIN 128U

static uint64_t thread_key(const struct watched_process *process, uint32_t tid)
{
        return (uint64_t)process->pid << 32 | tid;
}

void watched_init(struct watched *watched)
{
        *watched = (struct watched){ 0 };
        for (enum pace pace = 0; pace < PACES; pace++)
                TAILQ_INIT(&watched->lists[pace]);
}

void watched_done(struct watched *watched)
{
        U64MAP_FOREACH(slot, &watched->by_pid)
                array_done(&((struct watched_process *)u64map_pointer(slot->value))->threads);
        u64map_done_free(&watched->by_pid);
        u64map_done(&watched->n_children);
        u64map_done(&watched->thread_numbers);
}

static uint64_t count_siblings(const struct watched *watched, const struct watched_process *process)
{
        return u64map_get(&watched->n_children, process->parent_pid);
}

struct watched_process *watched_add_process(struct watched *watched, uint32_t pid, uint32_t parent_pid)
{
        struct watched_process *process = u64map_get_pointer(&watched->by_pid, pid);
        clockid_t clock;

        if (process || clock_getcpuclockid((pid_t)pid, &clock) != 0 ||
            !(process = u64map_ensure(&watched->by_pid, pid, sizeof(*process))))
                return process;

        *process = (struct watched_process){ .pid = pid, .parent_pid = parent_pid, .clock = clock };
        TAILQ_INSERT_TAIL(&watched->lists[process->pace], process, link);
        (void)u64map_put(&watched->n_children, parent_pid, count_siblings(watched, process) + 1);
        return process;
}

struct watched_thread *watched_add_thread(struct watched *watched, struct watched_process *process, uint32_t tid)
{
        uint64_t key = thread_key(process, tid), number = u64map_get(&watched->thread_numbers, key);
        const struct watched_thread thread = { .tid = tid, .is_new = true, .least_work_ns = TIME_NEVER };

        if (number > 0)
                return &process->threads.items[number - 1];
        if (array_append(&process->threads, thread) < 0)
                return NULL;
        if (u64map_put(&watched->thread_numbers, key, process->threads.count) < 0) {
                process->threads.count--;
                return NULL;
        }
        process->has_new_threads = true;
        return &process->threads.items[process->threads.count - 1];
}

void watched_remove_process(struct watched *watched, struct watched_process *process)
{
        uint64_t n_siblings = count_siblings(watched, process);

        if (n_siblings > 1)
                (void)u64map_put(&watched->n_children, process->parent_pid, n_siblings - 1);
        else
                u64map_remove(&watched->n_children, process->parent_pid);
        ARRAY_FOREACH(thread, &process->threads)
                u64map_remove(&watched->thread_numbers, thread_key(process, thread->tid));
        TAILQ_REMOVE(&watched->lists[process->pace], process, link);
        u64map_remove(&watched->by_pid, process->pid);
        array_done(&process->threads);
        free(process);
}

void watched_remove_gone_threads(struct watched *watched, struct watched_process *process)
{
        if (!TAKE_STRUCT(process->has_gone_threads))
                return;

        for (size_t i = process->threads.count; i-- > 0;) {
                struct watched_thread *thread = &process->threads.items[i];
                if (!thread->is_gone)
                        continue;

                u64map_remove(&watched->thread_numbers, thread_key(process, thread->tid));
                *thread = process->threads.items[--process->threads.count];
                if (i < process->threads.count)
                        u64map_probe(&watched->thread_numbers, thread_key(process, thread->tid))->value = i + 1;
        }
}

bool watched_is_crowd(const struct watched *watched, const struct watched_process *process)
{
        return process->threads.count >= CROWD_MIN || count_siblings(watched, process) >= CROWD_MIN;
}

void watched_requeue(struct watched *watched, struct watched_process *process, uint32_t round)
{
        TAILQ_REMOVE(&watched->lists[process->pace], process, link);
        if (!process->is_selected && process->selected_round > 0)
                process->pace = PACE_OUTSIDE;
        else if (round < process->active_until_round)
                process->pace = PACE_ACTIVE;
        else if (watched_is_crowd(watched, process))
                process->pace = PACE_CROWD;
        else
                process->pace = PACE_IDLE;
        TAILQ_INSERT_TAIL(&watched->lists[process->pace], process, link);
}
