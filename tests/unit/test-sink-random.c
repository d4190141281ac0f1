/* Seeded random histories go through the task table and the sink. After each sample, the model of perf must name
 * the task and resolve the addresses as the table does. */
#include "sink-rig.h"

#include <perfrec/tasks.h>
#include <sys/mman.h>

/* Few ids and pages, so that they are reused all the time. */
#define N_IDS 12U
#define N_PAGES 24U
#define PAGE_BYTES 0x1000U

struct world {
        struct rig rig;
        struct task_table *table;
        struct buffer record;
        struct binary *pending;     /* the last one mapped without an id */
        uint32_t pid_of[N_IDS + 1]; /* 0 while the id is free */
        bool was_leader[N_IDS + 1];
        struct view views[2]; /* by CPU, as a recording keeps them */
        uint64_t ips[2];
        uint64_t seed;
        bool side_band;
};

static uint32_t pick(struct world *world, uint32_t limit)
{
        world->seed = world->seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        return (uint32_t)(world->seed >> 33) % limit;
}

static uint64_t pick_page(struct world *world, uint64_t base)
{
        return base + (1 + pick(world, N_PAGES)) * PAGE_BYTES;
}

static void apply(struct world *world, uint32_t tid, const void *head, size_t head_bytes, const char *text,
                  struct binary *binary)
{
        uint64_t time_ns = world->rig.now_ns += pick(world, 3) * 40;
        struct perf_event_header *record = rig_build(&world->record, head, head_bytes, text, time_ns);
        struct view view;

        assert_ok(task_table_apply(world->table, record, time_ns, binary));
        if (world->side_band) {
                task_table_view(world->table, world->pid_of[tid], tid, 0, time_ns, &view);
                sink_side_band(world->rig.sink, record, &view);
        }
}

static void sample(struct world *world, uint32_t tid)
{
        struct rig *rig = &world->rig;
        struct rig_sample given = {
                .ip = pick_page(world, 0),
                .frames = { PERF_CONTEXT_KERNEL, pick_page(world, RIG_KERNEL_CODE), RIG_KERNEL_TEXT,
                            PERF_CONTEXT_USER, pick_page(world, 0) },
                .user_stack = pick(world, 8) == 0,
        };
        bool kernel_only = pick(world, 3) == 0;
        struct view view;
        char name[COMM_BYTES];

        if (kernel_only)
                given = (struct rig_sample){ .ip = RIG_KERNEL_TEXT };
        task_table_view(world->table, world->pid_of[tid], tid, 0, rig->now_ns, &view);
        rig_sample(rig, &view, given);
        rig_take(rig);

        const struct model_thread *thread = model_thread(&rig->model, view.pid, tid);
        snprintf(name, sizeof(name), ":%u", tid);
        assert_int_equal(thread->pid, view.pid);
        assert_string_equal(thread->name, view_name(&view)[0] ? view_name(&view) : name);
        if (kernel_only)
                return;

        rig_assert_resolves(thread->space, &view.user, given.ip);
        rig_assert_resolves(thread->space, &view.user, given.frames[4]);
        rig_assert_resolves(&rig->model.kernel, &view.kernel, given.frames[1]);
        rig_assert_resolves(&rig->model.kernel, &view.kernel, given.frames[2]);
        for (uint64_t page = 0; given.user_stack && page < 2 * N_PAGES; page++)
                rig_assert_resolves(thread->space, &view.user, page * PAGE_BYTES);
}

/* A tracepoint's sample: mostly the same thread at the same place as the CPU's last, and with no call chain. */
static void sample_again(struct world *world, uint32_t other_tid)
{
        struct rig *rig = &world->rig;
        uint32_t cpu = pick(world, 2), tid = world->views[cpu].tid;
        struct view *view = &world->views[cpu], fresh;

        if (world->pid_of[tid] == 0 || pick(world, 16) == 0)
                tid = other_tid;
        if (pick(world, 8) == 0)
                world->ips[cpu] = pick_page(world, pick(world, 4) ? 0 : RIG_KERNEL_CODE);
        task_table_renew_view(world->table, world->pid_of[tid], tid, 0, rig->now_ns, view);
        rig_sample(rig, view, (struct rig_sample){ .ip = world->ips[cpu], .cpu = cpu });
        rig_take(rig);

        const struct model_thread *thread = model_thread(&rig->model, view->pid, tid);
        task_table_view(world->table, world->pid_of[tid], tid, 0, rig->now_ns, &fresh);
        if (view_name(&fresh)[0])
                assert_string_equal(thread->name, view_name(&fresh));
        if (world->ips[cpu] >= RIG_KERNEL_CODE)
                rig_assert_resolves(&rig->model.kernel, &fresh.kernel, world->ips[cpu]);
        else
                rig_assert_resolves(thread->space, &fresh.user, world->ips[cpu]);
}

static void spawn(struct world *world, uint32_t tid)
{
        uint32_t parent = 1 + pick(world, N_IDS);

        if (world->pid_of[parent] == 0)
                parent = 1;
        world->pid_of[tid] = pick(world, 2) ? tid : world->pid_of[parent];

        world->was_leader[tid] |= world->pid_of[tid] == tid;

        struct record_task fork = {
                { .type = PERF_RECORD_FORK }, world->pid_of[tid], world->pid_of[parent], tid, parent, 0
        };
        apply(world, tid, &fork, sizeof(fork), NULL, NULL);
}

static void end_thread(struct world *world, uint32_t tid)
{
        struct record_task record = { { .type = PERF_RECORD_EXIT }, world->pid_of[tid], 1, tid, 1, 0 };

        apply(world, tid, &record, sizeof(record), NULL, NULL);
        if (pick(world, 2))
                sample(world, tid);
        world->pid_of[tid] = 0;
}

static void end_other_threads(struct world *world, uint32_t pid)
{
        for (uint32_t tid = 1; tid <= N_IDS; tid++)
                if (tid != pid && world->pid_of[tid] == pid)
                        end_thread(world, tid);
}

static void rename_thread(struct world *world, uint32_t tid, bool exec)
{
        struct record_comm comm = { { PERF_RECORD_COMM, exec ? PERF_RECORD_MISC_COMM_EXEC : 0, 0 },
                                    world->pid_of[tid],
                                    tid };

        if (exec)
                end_other_threads(world, tid);
        apply(world, tid, &comm, sizeof(comm), &"abcdefghijklmno"[pick(world, 15)], NULL);
}

static void settle_pending(struct world *world)
{
        struct build_id id = build_id_make(&"abcd"[pick(world, 4)], 1);

        if (world->pending)
                binary_settle(world->pending, pick(world, 4) ? &id : NULL);
        binary_unref(TAKE_PTR(world->pending));
}

static void map_code(struct world *world, uint32_t tid)
{
        static const char *const paths[] = { "/bin/a", "/lib/libb.so", "/c", "//anon" };
        _cleanup_(binary_unrefp) struct binary *binary =
                binary_from_user_path(paths[pick(world, 4)], world->rig.now_ns);
        struct record_mmap2 mmap = {
                .header = { PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, 0 },
                .pid = world->pid_of[tid],
                .tid = tid,
                .start = pick_page(world, 0),
                .length = (1 + pick(world, 6)) * PAGE_BYTES,
                .file_offset = pick(world, 3) * PAGE_BYTES,
                .prot = PROT_EXEC,
        };

        settle_pending(world);
        if (binary->kind == BINARY_FILE)
                world->pending = binary_ref(binary);
        apply(world, tid, &mmap, sizeof(mmap), binary->path, binary);
}

static void change_kernel(struct world *world)
{
        struct record_ksymbol symbol = {
                .header.type = PERF_RECORD_KSYMBOL,
                .start = pick_page(world, RIG_KERNEL_CODE),
                .length = (1 + pick(world, 2)) * PAGE_BYTES,
                .type = PERF_RECORD_KSYMBOL_TYPE_BPF,
                .flags = pick(world, 2) ? PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER : 0,
        };

        apply(world, 1, &symbol, sizeof(symbol), &"bpf_prog_x"[pick(world, 9)], NULL);
}

static void synthesize(void *context, const struct view *view)
{
        struct rig *rig = context;

        sink_synthesize(rig->sink, view, rig->now_ns);
}

/* Tracepoints name tasks that have no sample of their own. */
static void assert_all_are_named(void *context, const struct view *view)
{
        struct world *world = context;

        /* perf discards a thread that has the id of an orphan's late parent, when that orphan is synthesized. */
        if (view->tid != view->pid && world->was_leader[view->tid])
                return;
        if (view_name(view)[0])
                assert_string_equal(model_thread(&world->rig.model, view->pid, view->tid)->name, view_name(view));
}

static void rotate(struct world *world)
{
        rig_take(&world->rig);
        if (world->side_band)
                task_table_visit(world->table, assert_all_are_named, world);
        rig_rotate(&world->rig);
        if (world->side_band)
                task_table_visit(world->table, synthesize, &world->rig);
}

static void step(struct world *world)
{
        uint32_t tid = 1 + pick(world, N_IDS), dice = pick(world, 200);
        bool leader = world->pid_of[tid] == tid;

        while (world->pid_of[tid] != 0 && pick(world, 4) > 0)
                sample_again(world, tid);
        if (world->pid_of[tid] == 0)
                spawn(world, tid);
        else if (dice < 100)
                sample(world, tid);
        else if (dice < 150)
                map_code(world, tid);
        else if (dice < 165)
                rename_thread(world, tid, leader && dice < 158);
        else if (dice < 175)
                change_kernel(world);
        else if (dice < 185)
                settle_pending(world);
        else if (dice < 199 && tid != 1) {
                end_other_threads(world, tid);
                end_thread(world, tid);
        } else if (dice == 199)
                rotate(world);
}

static void run(uint64_t seed, bool side_band)
{
        struct world world = { .rig = rig_new(PERF_SAMPLE_STACK_USER),
                               .table = task_table_new(NULL, 0),
                               .pid_of[1] = 1,
                               .seed = seed,
                               .side_band = side_band };
        struct record_mmap2 text = {
                .header = { PERF_RECORD_MMAP2, PERF_RECORD_MISC_KERNEL, 0 },
                .pid = KERNEL_PID,
                .start = RIG_KERNEL_TEXT,
                .length = PAGE_BYTES,
                .file_offset = RIG_KERNEL_TEXT,
        };

        apply(&world, 1, &text, sizeof(text), KERNEL_NAME "_text", NULL);
        for (int i = 0; i < 5000; i++)
                step(&world);

        assert_true(sink_totals(world.rig.sink).of[ACCOUNT_WRITTEN] > 1000);
        settle_pending(&world);
        buffer_done(&world.record);
        rig_done(&world.rig);
        task_table_free(world.table);
}

TEST(synthesizing_on_need)
{
        for (uint64_t seed = 1; seed <= 40; seed++)
                run(seed, false);
}

TEST(passing_all_side_band_on)
{
        for (uint64_t seed = 1; seed <= 40; seed++)
                run(seed, true);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(synthesizing_on_need),
                cmocka_unit_test(passing_all_side_band_on),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
