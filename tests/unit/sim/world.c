#include "sim.h"
#include <perfrec/tasks.h>

/* Several files share a path, as after an upgrade. */
char *file_path(uint32_t file, char path[static 32])
{
        snprintf(path, 32, "/usr/lib/lib%u.so", file % 17);
        return path;
}

char *cgroup_path(uint32_t cgroup, char path[static 32])
{
        snprintf(path, 32, "/system.slice/unit%u", cgroup);
        return path;
}

struct build_id file_id(uint32_t file)
{
        static const size_t sizes[] = { 8, 16, 20 };
        uint8_t bytes[BUILD_ID_MAX_BYTES];

        memset(bytes, (int)file, sizeof(bytes));
        return build_id_make(bytes, sizes[file % ELEMENTSOF(sizes)]);
}

enum answer file_answer(uint32_t file)
{
        return (enum answer)MIN(file % 20, (uint32_t)ANSWER_EARLY);
}

static struct task *process_of(const struct actor *actor)
{
        return task_of(actor->sim, actor->pid);
}

static void emit(const struct actor *actor, struct perf_event_header *record)
{
        bool seen = false;

        DESCRIPTOR_FOREACH(event, actor->sim)
        if (event_is_live(event, actor->cpu) && event->attr.mmap2) {
                record_trailer(record)->id = event->id;
                kernel_emit(actor, event, record);
                seen = true;
        }
        actor->sim->tally->of[MET_UNSEEN_CHANGE] += !seen && actor->sim->cpus[actor->cpu].came_ns > 0;
}

static struct record_trailer stamp_change(const struct actor *actor)
{
        process_of(actor)->changed_ns = take_instant(actor->sim);
        return (struct record_trailer){
                .pid = actor->pid, .tid = actor->tid, .time_ns = process_of(actor)->changed_ns, .cpu = actor->cpu
        };
}

/* No record tells of the move, only of a new cgroup. */
static void change_cgroup(const struct actor *actor)
{
        struct sim *sim = actor->sim;
        union fake_record room;

        if (sim->n_cgroups < CGROUPS_PER_SEED && one_in(sim, 2)) {
                uint32_t id = ++sim->n_cgroups;
                emit(actor, fake_cgroup(&room, stamp_change(actor), id, CGROUP_PATH(id)));
        }
        process_of(actor)->cgroup = 1 + roll(sim, sim->n_cgroups);
}

/* Nothing is mapped the same way twice. The daemon could not tell that from no change, if a gap hid all of it. */
static void map_file(const struct actor *actor)
{
        struct sim *sim = actor->sim;
        uint32_t first = roll(sim, N_PAGES), n_pages = 1 + roll(sim, N_PAGES - first);
        uint32_t file = 1 + roll(sim, N_FILES), index = ++sim->n_mappings * N_PAGES;
        union fake_record room;

        for (uint32_t i = 0; i < n_pages; i++)
                process_of(actor)->pages[first + i] = (struct page){ file, index + i };
        fake_mmap2(&room, stamp_change(actor), USER_START + first * PAGE_BYTES, n_pages * PAGE_BYTES, file,
                   FILE_PATH(file));
        ((struct record_mmap2 *)&room)->file_offset = index * PAGE_BYTES;
        emit(actor, &room.header);
}

/* No record tells of this. A page with a neighbour is taken, so that one is always left. */
static void unmap_page(const struct actor *actor)
{
        struct page *page = &process_of(actor)->pages[roll(actor->sim, N_PAGES - 1)];

        if (page[1].file != 0)
                page->file = 0;
        stamp_change(actor);
}

static void place_vdso(struct sim *sim, struct task *process)
{
        process->vdso_start = USER_START + (N_PAGES + ++sim->n_mappings) * PAGE_BYTES;
}

static void set_name(const struct actor *actor, bool exec)
{
        char *name = task_of(actor->sim, actor->tid)->name;
        union fake_record room;

        snprintf(name, COMM_BYTES, "task%u", ++actor->sim->n_names);
        emit(actor, fake_comm(&room, stamp_change(actor), name, exec));
}

static void clone_task(const struct actor *actor, bool thread)
{
        uint32_t tid = FIRST_TID + roll(actor->sim, N_TIDS);
        struct task *child = task_of(actor->sim, tid);
        union fake_record room;
        if (child->pid != 0)
                return;

        struct record_trailer who = stamp_change(actor);
        *child = *process_of(actor);
        memcpy(child->name, task_of(actor->sim, actor->tid)->name, COMM_BYTES);
        child->pid = thread ? actor->pid : tid;
        child->dead = false;
        child->parent_pid = actor->pid;
        child->start_ns = child->forked_ns = who.time_ns;
        emit(actor, fake_fork(&room, who, child->pid, tid));
}

static bool is_alive(struct sim *sim, uint32_t tid)
{
        return task_of(sim, tid)->pid != 0 && !task_of(sim, tid)->dead;
}

static void exit_thread(const struct actor *actor)
{
        struct sim *sim = actor->sim;
        union fake_record room;
        bool last = true;

        emit(actor, fake_exit(&room, stamp_change(actor), process_of(actor)->parent_pid));
        /* A task is still sampled on its way out. */
        hit(actor);
        stamp_change(actor);

        task_of(sim, actor->tid)->dead = true;
        if (actor->tid != actor->pid)
                task_of(sim, actor->tid)->pid = 0;
        TID_FOREACH(tid)
                last &= task_of(sim, tid)->pid != actor->pid || !is_alive(sim, tid);
        if (last)
                process_of(actor)->pid = 0;
}

/* The caller is the only thread left, and takes the leader's tid. */
static void exec_program(struct actor *actor)
{
        struct sim *sim = actor->sim;
        union fake_record room;

        TID_FOREACH(tid)
                if (tid != actor->tid && task_of(sim, tid)->pid == actor->pid && is_alive(sim, tid))
                        exit_thread(&(struct actor){ sim, actor->cpu, actor->pid, tid, false });

        struct task image = { .pid = actor->pid,
                              .parent_pid = process_of(actor)->parent_pid,
                              .cgroup = process_of(actor)->cgroup,
                              .forked_ns = process_of(actor)->forked_ns,
                              .start_ns = sim->now_ns,
                              .told = true };
        task_of(sim, actor->tid)->pid = 0;
        actor->tid = actor->pid;
        *process_of(actor) = image;
        set_name(actor, true);
        place_vdso(sim, process_of(actor));
        emit(actor,
             fake_mmap2(&room, stamp_change(actor), process_of(actor)->vdso_start, PAGE_BYTES, 0, VDSO_NAME));
        for (uint32_t i = 0; i < 3; i++)
                map_file(actor);
}

static void act_once(const struct actor *actor)
{
        uint32_t choice = roll(actor->sim, 16);

        if (choice == 0)
                set_name(actor, false);
        else if (choice == 1)
                map_file(actor);
        else
                hit(actor);
}

static void act(struct actor *actor)
{
        struct sim *sim = actor->sim;
        uint32_t choice = roll(sim, 1000);

        if (actor->pid == BYSTANDER_PID)
                hit(actor);
        else if (choice < 80)
                clone_task(actor, choice < 40);
        else if (choice < 110 && actor->tid != FIRST_TID && actor->pid != FIRST_TID)
                exit_thread(actor);
        else if (choice < 120)
                exec_program(actor);
        else if (choice < 130)
                unmap_page(actor);
        else if (choice >= 990)
                change_cgroup(actor);
        else if (choice < 133)
                for (uint32_t n = roll(sim, 200); n > 0; n--)
                        hit(actor);
        else if (choice < 135 && sim->troubles.storms)
                for (uint32_t n = roll(sim, 150); n > 0; n--)
                        map_file(actor);
        else {
                actor->stalls = sim->troubles.stalls && sim->stall.pid == 0 && one_in(sim, 20);
                act_once(actor);
        }
}

void world_step(struct sim *sim)
{
        struct actor actor = { .sim = sim };

        actor.cpu = roll(sim, N_CPUS);
        actor.tid = FIRST_TID + roll(sim, N_TIDS);
        actor.pid = task_of(sim, actor.tid)->pid;
        bool held = sim->stall.pid != 0 && (sim->stall.cpu == actor.cpu || sim->stall.pid == actor.pid);
        if (sim->cpus[actor.cpu].online && is_alive(sim, actor.tid) && !held)
                act(&actor);
}

/* These predate the daemon. The first never exits. */
void world_start(struct sim *sim)
{
        for (uint32_t tid = FIRST_TID; tid < FIRST_TID + N_TIDS / 2; tid++) {
                struct task *task = task_of(sim, tid);
                uint32_t file = 1 + roll(sim, N_FILES);

                *task = (struct task){ .pid = tid % 3 == 0 ? tid - 1 : tid,
                                       .parent_pid = 1,
                                       .cgroup = 1 + tid % 4 };
                snprintf(task->name, COMM_BYTES, "task%u", ++sim->n_names);
                place_vdso(sim, task);
                for (uint32_t i = 0; i < N_PAGES; i++)
                        task->pages[i] = (struct page){ file, i };
        }
        sim->n_cgroups = 4;
}

void world_note_gap(struct sim *sim, uint64_t from_ns)
{
        bool can_confirm = !sim->troubles.slow_proc && !sim->troubles.slow_threads &&
                           task_of(sim, BYSTANDER_PID)->told_ns < from_ns;

        sim->gap_ns = sim->now_ns;
        TID_FOREACH(tid)
                task_of(sim, tid)->told &= can_confirm && tid == BYSTANDER_PID;
        ARRAY_FOREACH(truth, &sim->truths)
                if (MAX(truth->published_ns, truth->answered_ns) >= from_ns) {
                        truth->owed &= can_confirm && truth->pid == BYSTANDER_PID && truth->answered_ns == 0;
                        sim->tally->of[MET_CONFIRMED] += truth->owed;
                }
}

/* The daemon may doubt all from where its merge is, but only with cause. If it doubts too late, it is wrong. */
STAND_IN(task_table_lose);
void __wrap_task_table_lose(struct task_table *table, uint64_t until_ns)
{
        struct sim *sim = the_sim;

        assert_true(sim->troubles.storms || sim->troubles.small_queues || sim->troubles.hotplug);
        __real_task_table_lose(table, until_ns);
        world_note_gap(sim, stream_time_ns(sim->host.stream));
        sim->tally->of[MET_GAP]++;
}

void world_note_snapshot(struct sim *sim, const struct snapshot *snapshot)
{
        struct task *process = task_of(sim, snapshot->pid);
        uint64_t steady_ns = MAX(process->changed_ns, sim->gap_ns);
        bool first = process->scanned_ns <= process->start_ns && sim->gap_ns == 0;

        process->scanned_ns = sim->now_ns;
        if (process->pid != snapshot->pid || process->told || snapshot->begin_ns <= steady_ns)
                return;
        process->told = true;
        process->told_ns = sim->now_ns;

        /* A prompt first answer also serves the samples that have been waiting for it. */
        if (!first || sim->troubles.slow_threads || sim->now_ns - process->start_ns > 200 * NS_PER_MS)
                return;
        ARRAY_FOREACH(truth, &sim->truths)
                if (truth->pid == snapshot->pid && truth->time_ns > steady_ns) {
                        truth->owed = true;
                        truth->answered_ns = sim->now_ns;
                }
}
