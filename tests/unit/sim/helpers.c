#include "sim.h"

static void answer_lookups(struct sim *sim)
{
        struct helpers *helpers = &sim->helpers;

        for (size_t i = helpers->lookups.count; i-- > 0;) {
                struct lookup *lookup = &helpers->lookups.items[i];
                if (lookup->due_ns > sim->now_ns)
                        continue;

                uint32_t file = (uint32_t)lookup->binary->inode;
                struct build_id id = file_id(file);
                binary_settle(lookup->binary, file_answer(file) == ANSWER_NO_ID ? NULL : &id);
                binary_unref(lookup->binary);
                merge_queue_wake(sim->host.queue);
                *lookup = helpers->lookups.items[--helpers->lookups.count];
        }
}

STAND_IN(binaries_request_id);
void __wrap_binaries_request_id(UNUSED void *context, UNUSED const struct view *view, const struct mapping *mapping,
                                UNUSED uint64_t time_ns)
{
        enum answer answer = file_answer((uint32_t)mapping->binary->inode);

        if (mapping->binary->n_requests++ == 0 && answer != ANSWER_NEVER)
                assert_ok(array_append(&the_sim->helpers.lookups,
                                       (struct lookup){ binary_ref(mapping->binary),
                                                        within_ms(the_sim, answer == ANSWER_LATE ? 900 : 60) }));
}

STAND_IN(scanner_new);
int __wrap_scanner_new(UNUSED int root_fd, UNUSED struct pool *pool, struct scanner_client client,
                       UNUSED struct code_identifier identifier, UNUSED struct scanner **ret,
                       UNUSED struct error *error)
{
        the_sim->helpers.client = client;
        return 0;
}

STAND_IN(scanner_request_kernel);
void __wrap_scanner_request_kernel(UNUSED struct scanner *scanner)
{
        the_sim->helpers.kernel_wanted = true;
}

STAND_IN(scanner_request_cgroups);
void __wrap_scanner_request_cgroups(UNUSED struct scanner *scanner)
{
        the_sim->helpers.cgroups_wanted = true;
}

STAND_IN(scanner_request_process);
void __wrap_scanner_request_process(UNUSED struct scanner *scanner, uint32_t pid)
{
        if (pid >= FIRST_TID)
                the_sim->helpers.wanted[pid - FIRST_TID] = true;
}

STAND_IN(scanner_request_all);
void __wrap_scanner_request_all(UNUSED struct scanner *scanner)
{
        struct helpers *helpers = &the_sim->helpers;

        helpers->scanning_all = helpers->kernel_wanted = helpers->cgroups_wanted = true;
        TID_FOREACH(tid)
                helpers->listed[tid - FIRST_TID] |= task_of(the_sim, tid)->pid == tid;
}

static void read_cgroups(const struct sim *sim, struct snapshot *snapshot)
{
        for (uint32_t id = 1; id <= sim->n_cgroups; id++)
                assert_ok(
                        array_append(&snapshot->cgroups, (struct snapshot_cgroup){ id, strdup(CGROUP_PATH(id)) }));
}

static void read_kernel(struct snapshot *snapshot)
{
        struct mapping text = { .start = KERNEL_START,
                                .end = KERNEL_START + PAGE_BYTES,
                                .file_offset = KERNEL_START,
                                .binary = binary_new(BINARY_KERNEL, KERNEL_NAME, snapshot->begin_ns) };

        assert_ok(array_append(&snapshot->mappings, text));
}

static void read_mappings(struct sim *sim, struct snapshot *snapshot, const struct page *pages)
{
        for (uint32_t first = 0, end = 1; first < N_PAGES; first = end++) {
                struct page page = pages[first];
                if (page.file == 0)
                        continue;
                while (end < N_PAGES && pages[end].file == page.file &&
                       pages[end].index == page.index + end - first)
                        end++;

                struct mapping mapping = { .start = USER_START + first * PAGE_BYTES,
                                           .end = USER_START + end * PAGE_BYTES,
                                           .file_offset = page.index * PAGE_BYTES,
                                           .binary = binary_from_user_path(FILE_PATH(page.file), sim->now_ns) };
                mapping.binary->inode = page.file;
                assert_ok(array_append(&snapshot->mappings, mapping));
        }
}

static void read_process(struct sim *sim, struct snapshot *snapshot)
{
        const struct task *process = task_of(sim, snapshot->pid);
        if (process->pid != snapshot->pid)
                return;

        snapshot->parent_pid = process->parent_pid;
        TID_FOREACH(tid)
                if (task_of(sim, tid)->pid == snapshot->pid) {
                        struct snapshot_thread thread = { .tid = tid };

                        memcpy(thread.name, task_of(sim, tid)->name, COMM_BYTES);
                        assert_ok(array_append(&snapshot->threads, thread));
                }
        read_mappings(sim, snapshot, process->pages);

        struct mapping vdso = { .start = process->vdso_start,
                                .end = process->vdso_start + PAGE_BYTES,
                                .binary = binary_from_user_path(VDSO_NAME, sim->now_ns) };
        binary_settle(vdso.binary, NULL);
        assert_ok(array_append(&snapshot->mappings, vdso));
        snapshot->randomized = true;
        snapshot->forked_ns = process->forked_ns;
}

static struct snapshot *begin_snapshot(struct sim *sim)
{
        struct helpers *helpers = &sim->helpers;

        if (TAKE_STRUCT(helpers->kernel_wanted))
                return snapshot_new(SNAPSHOT_KERNEL, sim->now_ns);
        if (TAKE_STRUCT(helpers->cgroups_wanted))
                return snapshot_new(SNAPSHOT_CGROUPS, sim->now_ns);
        for (uint32_t i = 0, first = roll(sim, N_TIDS); i < 2 * N_TIDS; i++) {
                uint32_t slot = (first + i) % N_TIDS;

                if (TAKE_STRUCT((i < N_TIDS ? helpers->wanted : helpers->listed)[slot])) {
                        struct snapshot *snapshot = snapshot_new(SNAPSHOT_PROCESS, sim->now_ns);
                        snapshot->pid = FIRST_TID + slot;
                        return snapshot;
                }
        }
        return NULL;
}

/* A snapshot is begun, read and delivered in three steps, and the world moves on between them. */
static void scan(struct sim *sim)
{
        struct helpers *helpers = &sim->helpers;
        struct snapshot *snapshot = helpers->snapshot;

        if (!snapshot) {
                helpers->snapshot = begin_snapshot(sim);
                if (!helpers->snapshot && TAKE_STRUCT(helpers->scanning_all))
                        helpers->client.scanned(helpers->client.context);
        } else if (TAKE_STRUCT(helpers->was_read)) {
                snapshot->end_ns = sim->now_ns;
                if (snapshot->kind == SNAPSHOT_PROCESS)
                        world_note_snapshot(sim, snapshot);
                helpers->client.deliver(helpers->client.context, TAKE_PTR(helpers->snapshot));
        } else if (snapshot->kind == SNAPSHOT_CGROUPS) {
                read_cgroups(sim, snapshot);
                helpers->was_read = true;
        } else if (snapshot->kind == SNAPSHOT_KERNEL) {
                read_kernel(snapshot);
                helpers->was_read = true;
        } else if (sim->stall.pid != snapshot->pid) {
                /* A stalled process holds the lock that its reader needs. */
                read_process(sim, snapshot);
                helpers->was_read = true;
        }
}

void helpers_step(struct sim *sim)
{
        answer_lookups(sim);
        for (struct table_times *table = sim->tables; table < sim->tables + ELEMENTSOF(sim->tables); table++)
                if (table->due_ns > 0 && table->due_ns <= sim->now_ns && table->compiled_ns == 0) {
                        table->compiled_ns = sim->now_ns;
                        merge_queue_wake(sim->host.queue);
                }
        if (sim->helpers.client.deliver && sim->now_ns >= sim->helpers.next_ns) {
                scan(sim);
                sim->helpers.next_ns = within_ms(sim, sim->troubles.slow_proc ? 80 : 2);
        }
}

void helpers_done(struct helpers *helpers)
{
        ARRAY_FOREACH(lookup, &helpers->lookups)
                binary_unref(lookup->binary);
        array_done(&helpers->lookups);
        snapshot_free(helpers->snapshot);
}
