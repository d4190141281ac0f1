#include "sim.h"

/* Several files share a path, as after an upgrade. */
char *file_path(uint32_t file, char path[static 32])
{
        snprintf(path, 32, "/usr/lib/lib%u.so", file % 17);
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

/* A thread on a CPU. */
struct actor {
        struct sim *sim;
        uint32_t cpu, pid, tid;
        bool stalls; /* over its next record, which must be its last */
};

static struct task *process_of(const struct actor *actor)
{
        return task_of(actor->sim, actor->pid);
}

static struct record_trailer stamp(const struct actor *actor, const struct sim_ring *ring)
{
        actor->sim->now_ns += NS_PER_US;
        return (struct record_trailer){ .pid = actor->pid,
                                        .tid = actor->tid,
                                        .time_ns = actor->sim->now_ns,
                                        .cpu = actor->cpu,
                                        .id = ring->fake.id };
}

static void publish(struct sim *sim, struct sim_ring *ring, struct perf_event_header *record)
{
        if (record->type == PERF_RECORD_SAMPLE)
                sim->truths.items[*(const uint64_t *)((const struct sample_head *)record + 1)].published_ns =
                        sim->now_ns;
        fake_ring_write(&ring->fake, record);
}

static void emit(const struct actor *actor, struct sim_ring *ring, struct perf_event_header *record)
{
        struct stall *stall = &actor->sim->stall;

        if (!actor->stalls) {
                publish(actor->sim, ring, record);
                return;
        }
        stall->ring = ring;
        stall->pid = actor->pid;
        stall->until_ns = within_ms(actor->sim, 40);
        memcpy(&stall->record, record, record->size);
}

void world_end_stall(struct sim *sim)
{
        if (sim->stall.ring)
                publish(sim, TAKE_PTR(sim->stall.ring), &sim->stall.record.header);
}

static struct sim_ring *side_band(const struct actor *actor)
{
        return &actor->sim->cpus[actor->cpu].side_band;
}

static struct record_trailer stamp_change(const struct actor *actor)
{
        struct record_trailer who = stamp(actor, side_band(actor));

        process_of(actor)->changed_ns = who.time_ns;
        return who;
}

static void take_sample(const struct actor *actor)
{
        struct sim *sim = actor->sim;
        struct recording *recording = &sim->recordings[roll(sim, N_RECORDINGS)];
        const struct task *process = process_of(actor);
        if (recording->state != RECORDING_RUNNING)
                return;

        struct sim_ring *ring = &recording->rings[actor->cpu];
        struct record_trailer who = stamp(actor, ring);
        struct truth truth = { .recording = recording->number,
                               .cpu = who.cpu,
                               .pid = who.pid,
                               .tid = who.tid,
                               .time_ns = who.time_ns,
                               .published_ns = TIME_NEVER,
                               .owed = process->told };
        uint64_t words[3 + N_ADDRESSES] = { sim->truths.count, 1 + N_ADDRESSES, PERF_CONTEXT_USER };
        union fake_record room;

        memcpy(truth.name, task_of(sim, actor->tid)->name, COMM_BYTES);
        for (uint32_t i = 0; i < N_ADDRESSES; i++) {
                uint32_t page = roll(sim, N_PAGES);

                while (process->pages[page].file == 0)
                        page = (page + 1) % N_PAGES;
                truth.pages[i] = process->pages[page];
                truth.addresses[i] = words[3 + i] = USER_START + page * PAGE_BYTES + roll(sim, PAGE_BYTES);
        }
        assert_ok(array_append(&sim->truths, truth));
        recording->n_produced[actor->cpu]++;

        bool in_kernel = one_in(sim, 8);
        fake_sample(&room, who, in_kernel ? KERNEL_START : truth.addresses[0], words, ELEMENTSOF(words));
        if (in_kernel)
                room.header.misc = PERF_RECORD_MISC_KERNEL;
        emit(actor, ring, &room.header);
}

static void map_file(const struct actor *actor)
{
        struct sim *sim = actor->sim;
        uint32_t first = roll(sim, N_PAGES), n_pages = 1 + roll(sim, N_PAGES - first);
        uint32_t file = 1 + roll(sim, N_FILES), index = roll(sim, 8);
        union fake_record room;

        for (uint32_t i = 0; i < n_pages; i++)
                process_of(actor)->pages[first + i] = (struct page){ file, index + i };
        fake_mmap2(&room, stamp_change(actor), USER_START + first * PAGE_BYTES, n_pages * PAGE_BYTES, file,
                   FILE_PATH(file));
        ((struct record_mmap2 *)&room)->file_offset = index * PAGE_BYTES;
        emit(actor, side_band(actor), &room.header);
}

/* No record tells of this. A page with a neighbour is taken, so that one is always left. */
static void unmap_page(const struct actor *actor)
{
        struct page *page = &process_of(actor)->pages[roll(actor->sim, N_PAGES - 1)];

        if (page[1].file != 0)
                page->file = 0;
        stamp_change(actor);
}

static void set_name(const struct actor *actor, bool exec)
{
        char *name = task_of(actor->sim, actor->tid)->name;
        union fake_record room;

        snprintf(name, COMM_BYTES, "task%u", ++actor->sim->n_names);
        emit(actor, side_band(actor), fake_comm(&room, stamp_change(actor), name, exec));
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
        child->start_ns = who.time_ns;
        emit(actor, side_band(actor), fake_fork(&room, who, child->pid, tid));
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

        emit(actor, side_band(actor), fake_exit(&room, stamp_change(actor), process_of(actor)->parent_pid));
        /* A task is still sampled on its way out. */
        take_sample(actor);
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

        TID_FOREACH(tid)
                if (tid != actor->tid && task_of(sim, tid)->pid == actor->pid && is_alive(sim, tid))
                        exit_thread(&(struct actor){ sim, actor->cpu, actor->pid, tid, false });

        struct task image = { .pid = actor->pid,
                              .parent_pid = process_of(actor)->parent_pid,
                              .start_ns = sim->now_ns,
                              .told = true };
        task_of(sim, actor->tid)->pid = 0;
        actor->tid = actor->pid;
        *process_of(actor) = image;
        set_name(actor, true);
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
                take_sample(actor);
}

static void act(struct actor *actor)
{
        struct sim *sim = actor->sim;
        uint32_t choice = roll(sim, 1000);

        if (choice < 80)
                clone_task(actor, choice < 40);
        else if (choice < 110 && actor->tid != FIRST_TID && actor->pid != FIRST_TID)
                exit_thread(actor);
        else if (choice < 120)
                exec_program(actor);
        else if (choice < 130)
                unmap_page(actor);
        else if (choice < 133)
                for (uint32_t n = roll(sim, 200); n > 0; n--)
                        take_sample(actor);
        else if (choice < 135 && sim->troubles.storms)
                for (uint32_t n = roll(sim, 150); n > 0; n--)
                        map_file(actor);
        else {
                actor->stalls = sim->troubles.stalls && !sim->stall.ring && one_in(sim, 20);
                act_once(actor);
        }
}

void world_step(struct sim *sim)
{
        struct actor actor = { .sim = sim };

        if (sim->now_ns >= sim->stall.until_ns)
                world_end_stall(sim);

        actor.cpu = roll(sim, N_CPUS);
        actor.tid = FIRST_TID + roll(sim, N_TIDS);
        actor.pid = task_of(sim, actor.tid)->pid;
        if (is_alive(sim, actor.tid) &&
            !(sim->stall.ring && (sim->stall.ring->tap->cpu == actor.cpu || sim->stall.pid == actor.pid)))
                act(&actor);
}

/* These predate the daemon. The first never exits. */
void world_start(struct sim *sim)
{
        for (uint32_t tid = FIRST_TID; tid < FIRST_TID + N_TIDS / 2; tid++) {
                struct task *task = task_of(sim, tid);
                uint32_t file = 1 + roll(sim, N_FILES);

                *task = (struct task){ .pid = tid % 3 == 0 ? tid - 1 : tid, .parent_pid = 1 };
                snprintf(task->name, COMM_BYTES, "task%u", ++sim->n_names);
                for (uint32_t i = 0; i < N_PAGES; i++)
                        task->pages[i] = (struct page){ file, i };
        }
        sim->gap_ns = sim->now_ns;
}

void world_note_gap(struct sim *sim, uint64_t from_ns)
{
        sim->gap_ns = sim->now_ns;
        TID_FOREACH(tid)
                task_of(sim, tid)->told = false;
        ARRAY_FOREACH(truth, &sim->truths)
                truth->owed &= MAX(truth->published_ns, truth->answered_ns) < from_ns;
}

void world_note_snapshot(struct sim *sim, const struct snapshot *snapshot)
{
        struct task *process = task_of(sim, snapshot->pid);
        uint64_t steady_ns = MAX(process->changed_ns, sim->gap_ns);
        uint64_t unknown_since_ns = MAX(process->start_ns, sim->gap_ns);
        bool first = process->scanned_ns <= unknown_since_ns;

        process->scanned_ns = sim->now_ns;
        if (process->pid != snapshot->pid || process->told || snapshot->begin_ns <= steady_ns)
                return;
        process->told = true;

        /* A prompt first answer also serves the samples that have been waiting for it. */
        if (!first || sim->troubles.slow_drains || sim->now_ns - unknown_since_ns > 500 * NS_PER_MS)
                return;
        ARRAY_FOREACH(truth, &sim->truths)
                if (truth->pid == snapshot->pid && truth->time_ns > steady_ns) {
                        truth->owed = true;
                        truth->answered_ns = sim->now_ns;
                }
}
