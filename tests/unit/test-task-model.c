/* A model machine whose records get lost and whose snapshots come late. A view may lack a fact but never be wrong.
 */
#include "tasks-rig.h"

#define N_PIDS 6U
#define N_PAGES 8U
#define N_STEPS 400U

struct model_process {
        unsigned name; /* 0 if the pid is free */
        unsigned pages[N_PAGES];
        unsigned offsets[N_PAGES];
        uint64_t forked_ns;
        unsigned vdso; /* its page, beyond the others */
};

struct model {
        struct rig *rig;
        unsigned seed, last_label, loss_odds;
        struct model_process processes[N_PIDS + 1];
        struct snapshot *reading[N_PIDS + 1];
        ARRAY(struct model_process) truths; /* one for each of the rig's held views */
};

struct label {
        char text[COMM_BYTES];
};

/* The table takes its tasks, binaries and backfills from calloc(), which the linker sends here. */
static unsigned *failure_seed;

void *__real_calloc(size_t count, size_t n_bytes);
void *__wrap_calloc(size_t count, size_t n_bytes);
void *__wrap_calloc(size_t count, size_t n_bytes)
{
        return failure_seed && rand_r(failure_seed) % 30 == 0 ? NULL : __real_calloc(count, n_bytes);
}

static struct label label(unsigned number)
{
        struct label result = { "" };

        if (number != 0)
                snprintf(result.text, sizeof(result.text), "%u", number);
        return result;
}

static unsigned draw(struct model *model, unsigned limit)
{
        return (unsigned)rand_r(&model->seed) % limit;
}

static bool is_recorded(struct model *model)
{
        if (draw(model, model->loss_odds) != 0)
                return true;

        model->rig->now_ns += NS_PER_US;
        task_table_lose(model->rig->table, model->rig->now_ns + draw(model, 5) * NS_PER_US);
        return false;
}

static void act(struct model *model, uint32_t pid)
{
        struct model_process *process = &model->processes[pid];
        unsigned fresh = ++model->last_label, page = draw(model, N_PAGES), choice = draw(model, 10);
        uint32_t child = 1 + draw(model, N_PIDS);
        struct rig *rig = model->rig;

        if (choice < 3 && model->processes[child].name == 0) {
                model->processes[child] = *process;
                model->processes[child].forked_ns = rig->now_ns + 1;
                if (is_recorded(model))
                        rig_fork(rig, child, child, pid, pid);
        } else if (choice == 3 && pid != 1) {
                *process = (struct model_process){ 0 };
                if (is_recorded(model))
                        rig_exit(rig, pid, pid);
        } else if (choice == 4) {
                *process = (struct model_process){ .name = fresh,
                                                   .forked_ns = process->forked_ns,
                                                   .vdso = N_PAGES + fresh };
                if (is_recorded(model))
                        rig_exec(rig, pid, label(fresh).text);
                if (is_recorded(model))
                        rig_map(rig, pid, process->vdso, process->vdso + 1, VDSO_NAME);
        } else if (choice == 5) {
                process->name = fresh;
                if (is_recorded(model))
                        rig_rename(rig, pid, pid, label(fresh).text);
        } else {
                unsigned end = page + 1 + draw(model, N_PAGES - page);

                for (unsigned i = page; i < end; i++) {
                        process->pages[i] = fresh;
                        process->offsets[i] = i - page;
                }
                if (is_recorded(model))
                        rig_map(rig, pid, page, end, label(fresh).text);
        }
}

static void read_process(const struct model_process *process, struct snapshot *snapshot)
{
        if (process->name == 0)
                return;
        snapshot->forked_ns = process->forked_ns;
        show_thread(snapshot, snapshot->pid, label(process->name).text);
        show_mapping(snapshot, BINARY_FILE, process->vdso, process->vdso + 1, VDSO_NAME);
        for (unsigned i = 0; i < N_PAGES; i++)
                if (process->pages[i] != 0) {
                        show_mapping(snapshot, BINARY_FILE, i, i + 1, label(process->pages[i]).text);
                        snapshot->mappings.items[snapshot->mappings.count - 1].file_offset = process->offsets[i];
                }
}

/* A snapshot is begun, read and delivered in separate steps. */
static void advance_snapshot(struct model *model, uint32_t pid)
{
        struct snapshot **snapshot = &model->reading[pid];

        if (!*snapshot) {
                *snapshot = rig_begin_process(model->rig, pid, NULL);
        } else if ((*snapshot)->parent_pid == 0) {
                (*snapshot)->parent_pid = 1;
                unsigned *seed = TAKE_PTR(failure_seed);
                read_process(&model->processes[pid], *snapshot);
                failure_seed = seed;
        } else {
                rig_deliver(model->rig, TAKE_PTR(*snapshot));
        }
}

static void take_sample(struct model *model, uint32_t pid)
{
        rig_view(model->rig, pid, pid);
        assert_ok(array_append(&model->truths, model->processes[pid]));
}

static void assert_fact(const char *known, unsigned truth, bool may_lack)
{
        if (known[0] || !may_lack)
                assert_string_equal(known, label(truth).text);
}

static void assert_view(const struct view *view, const struct model_process *truth, bool may_lack)
{
        assert_fact(view_name(view), truth->name, may_lack);
        assert_fact(view_leader_name(view), truth->name, may_lack);
        for (unsigned i = 0; i < N_PAGES; i++)
                assert_fact(path_at(&view->user, i), truth->pages[i], may_lack);
}

static void run(unsigned seed, bool short_of_memory)
{
        RIG(rig);
        struct model model = { .rig = rig,
                               .seed = seed,
                               .last_label = 2,
                               .loss_odds = seed % 2 ? 100 : 5,
                               .processes[1] = { 1, { 2, 2, 2, 2 }, .vdso = N_PAGES } };

        rig->short_of_memory = short_of_memory;
        failure_seed = short_of_memory ? &model.seed : NULL;
        for (unsigned i = 0; i < N_STEPS; i++) {
                uint32_t pid = 1 + draw(&model, N_PIDS);
                unsigned choice = draw(&model, 40);

                if (choice == 0)
                        rig_wait(rig, 2 * NS_PER_S);
                else if (choice == 1)
                        task_table_ask_for_doubted(rig->table);
                else if (choice < 12)
                        advance_snapshot(&model, pid);
                else if (model.processes[pid].name != 0)
                        (choice < 24 ? take_sample : act)(&model, pid);
        }
        failure_seed = NULL;
        for (size_t i = 0; i < model.truths.count; i++)
                assert_view(rig->held.items[i], &model.truths.items[i], true);

        /* One quiet scan leaves nothing unknown, and nobody alive who is not. */
        size_t n_living = 0;
        rig_wait(rig, NS_PER_MS);
        for (uint32_t pid = 1; pid <= N_PIDS; pid++) {
                snapshot_free(TAKE_PTR(model.reading[pid]));
                for (unsigned i = 0; i < 3; i++)
                        advance_snapshot(&model, pid);
                if (model.processes[pid].name != 0) {
                        assert_view(rig_view(rig, pid, pid), &model.processes[pid], false);
                        n_living++;
                }
        }
        assert_int_equal(rig_count_living(rig), n_living);
        array_done(&model.truths);
}

TEST(views_are_right_or_unknown)
{
        for (unsigned seed = 1; seed <= 4000; seed++)
                run(seed, false);
}

TEST(lack_of_memory_makes_no_view_wrong)
{
        for (unsigned seed = 1; seed <= 4000; seed++)
                run(seed, true);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(views_are_right_or_unknown),
                cmocka_unit_test(lack_of_memory_makes_no_view_wrong),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
