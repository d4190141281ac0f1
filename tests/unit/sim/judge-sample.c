#include "binaries/unwind-tables.h"
#include "perf-model.h"
#include "sim.h"
#include <perfrec/unwind.h>

/* What a kill may cost, and how long a sample waits for a table. */
#define AT_RISK_NS NS_PER_S
#define STACK_WAIT_NS (900 * NS_PER_MS)
#define MARGIN_NS (100 * NS_PER_MS)

/* The wait for an id is counted from the mapping, so a slow drain can use it up. */
static bool id_is_owed(const struct sim *sim, const struct truth *truth, uint32_t file)
{
        return truth->owed && file_answer(file) == ANSWER_EARLY && !sim->troubles.slow_threads;
}

/* It came while the sample could still wait for it. None waits for a table that is long overdue. */
static bool table_is_owed(const struct sim *sim, const struct truth *truth, uint32_t file)
{
        const struct table_times *times = &sim->tables[file];
        bool was_awaited = times->compiled_ns + MARGIN_NS < times->ordered_ns + TABLE_WAIT_NS;

        return file_has_table(file) && times->compiled_ns > 0 &&
               times->compiled_ns + MARGIN_NS < truth->time_ns + (was_awaited ? STACK_WAIT_NS : 0);
}

bool stack_is_owed(const struct sim *sim, const struct truth *truth)
{
        /* Without trouble, there is time to ask for the ids and for one table after the other. */
        bool has_time = !sim->troubles.slow_tables && truth->answered_ns == 0 && sim->gap_ns == 0;

        for (const struct page *page = truth->pages; page < truth->pages + N_ADDRESSES; page++)
                if (!id_is_owed(sim, truth, page->file) ||
                    !(has_time ? file_has_table(page->file) : table_is_owed(sim, truth, page->file)))
                        return false;
        return true;
}

/* A writer that is behind gets no blocks. */
void judge_delay(const struct sim *sim, const struct truth *truth)
{
        if (!sim->troubles.slow_threads && !sim->troubles.small_queues)
                REQUIRE(truth, sim->now_ns < truth->published_ns + AT_RISK_NS);
}

static void judge_address(const struct sim *sim, const struct truth *truth, uint32_t i,
                          const struct model_space *space, struct telling *telling)
{
        const struct model_map *map = model_find(space, truth->addresses[i]);
        struct page page = truth->pages[i];
        struct build_id id = file_id(page.file);

        REQUIRE(truth, map || !truth->owed);
        if (!map)
                return;

        uint64_t file_offset = truth->addresses[i] - map->start + map->file_offset;
        REQUIRE(truth, streq(map->path, FILE_PATH(page.file)));
        REQUIRE(truth, file_offset == page.index * PAGE_BYTES + truth->addresses[i] % PAGE_BYTES);

        telling->mapped[i] = true;
        telling->identified[i] = !build_id_is_placeholder(&map->id);
        if (telling->identified[i])
                REQUIRE(truth, memcmp(&map->id, &id, sizeof(id)) == 0);
        else
                REQUIRE(truth, !id_is_owed(sim, truth, page.file));
}

struct telling judge_sample(const struct sim *sim, const struct truth *truth, const struct sample *sample,
                            struct model *model, const char *cgroup)
{
        const struct model_thread *thread = model_thread(model, truth->pid, truth->tid);
        bool is_truncated = sample->frames[sample->n_frames - 1] == CHAIN_TRUNCATED;
        struct telling telling = { .time_ns = sample->time_ns,
                                   .n_frames = sample->n_frames - 1 - is_truncated,
                                   .named = thread->name[0] && thread->name[0] != ':',
                                   .has_cgroup = cgroup };

        REQUIRE(truth, sample->pid == truth->pid && sample->tid == truth->tid && sample->cpu == truth->cpu);
        /* Making room for a synthesized record may cost a few nanoseconds. */
        REQUIRE(truth, sample->time_ns >= truth->time_ns && sample->time_ns < truth->published_ns + NS_PER_US);
        REQUIRE(truth, telling.n_frames <= N_ADDRESSES && telling.n_frames >= (truth->unwound ? 1 : N_ADDRESSES));
        REQUIRE(truth, !is_truncated || truth->unwound);
        REQUIRE(truth, memcmp(sample->frames + 1, truth->addresses, telling.n_frames * sizeof(uint64_t)) == 0);

        REQUIRE(truth, thread->pid == truth->pid);
        REQUIRE(truth, telling.named || !truth->owed);
        REQUIRE(truth, !telling.named || streq(thread->name, truth->name));
        REQUIRE(truth, cgroup || sim->troubles.slow_proc || sim->troubles.slow_threads);
        REQUIRE(truth, !cgroup || streq(cgroup, CGROUP_PATH(truth->cgroup)));
        for (uint32_t i = 0; i < telling.n_frames; i++)
                judge_address(sim, truth, i, thread->space, &telling);
        return telling;
}
