#include "perf-model.h"
#include "sim.h"
#include <inttypes.h>
#include <perfrec/quantity.h>
#include <perfrec/reader.h>

struct reading {
        struct sim *sim;
        struct recording *recording;
        enum ending ending;
        struct model model;
        struct strings facts;
        struct accounts accounts;
        uint64_t n_samples[N_CPUS], n_lost[N_CPUS];
        uint64_t n_moved, first_ns, last_ns;
};

#define REQUIRE(truth, condition)                                                                                  \
        do {                                                                                                       \
                if (!(condition))                                                                                  \
                        fail_msg("sample of %u/%u (%s) at %" PRIu64 " in recording %u: not %s", (truth)->pid,      \
                                 (truth)->tid, (truth)->name, (truth)->time_ns, (truth)->recording, #condition);   \
        } while (0)

static void judge_address(const struct sim *sim, const struct truth *truth, uint32_t i,
                          const struct model_space *space)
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

        /* The wait for an id is counted from the mapping, so a slow drain can use it up. */
        bool id_owed = file_answer(page.file) == ANSWER_EARLY && !sim->troubles.slow_drains;
        if (build_id_is_placeholder(&map->id))
                REQUIRE(truth, !(truth->owed && id_owed));
        else
                REQUIRE(truth, memcmp(&map->id, &id, sizeof(id)) == 0);
}

static void judge_task(struct reading *reading, const struct truth *truth)
{
        const struct model_thread *thread = model_thread(&reading->model, truth->pid, truth->tid);
        bool named = thread->name[0] && thread->name[0] != ':';

        REQUIRE(truth, thread->pid == truth->pid);
        REQUIRE(truth, named || !truth->owed);
        REQUIRE(truth, !named || streq(thread->name, truth->name));
        for (uint32_t i = 0; i < N_ADDRESSES; i++)
                judge_address(reading->sim, truth, i, thread->space);
        reading->sim->tally->n_unknown += !named && reading->ending != FILE_CRASHED;
}

static void judge_sample(struct reading *reading, const struct sample *sample)
{
        assert_true(sample->period < reading->sim->truths.count);
        struct truth *truth = &reading->sim->truths.items[sample->period];

        REQUIRE(truth, !truth->seen && truth->recording == reading->recording->number);
        REQUIRE(truth, sample->pid == truth->pid && sample->tid == truth->tid && sample->cpu == truth->cpu);
        REQUIRE(truth, sample->n_frames == 1 + N_ADDRESSES &&
                               memcmp(sample->frames + 1, truth->addresses, sizeof(truth->addresses)) == 0);
        /* Making room for an announcement may cost a few nanoseconds. */
        REQUIRE(truth, sample->time_ns >= truth->time_ns && sample->time_ns < truth->published_ns + NS_PER_US);
        judge_task(reading, truth);

        reading->n_samples[truth->cpu]++;
        reading->n_moved += sample->time_ns != truth->time_ns;
        reading->first_ns = MIN(reading->first_ns, sample->time_ns);
        reading->last_ns = sample->time_ns;
        if (reading->ending != FILE_CRASHED) {
                truth->seen = true;
                reading->sim->tally->n_owed += truth->owed;
        }
}

static void judge_record(struct reading *reading, const struct reader_record *record)
{
        const struct own_record *own;

        model_apply(&reading->model, record->header);
        if (record->header->type == PERF_RECORD_SAMPLE)
                judge_sample(reading, &record->sample);
        else if (record->header->type == PERF_RECORD_LOST)
                reading->n_lost[record->trailer.cpu] += ((const struct record_lost *)record->header)->count;
        else if ((own = own_record_cast(record->header, OWN_FACTS)))
                assert_ok(own_record_read_facts(own, &reading->facts));
        else if ((own = own_record_cast(record->header, OWN_ACCOUNTS)))
                assert_ok(accounts_add_record(&reading->accounts, own));
}

static struct account_row row_of(const struct accounts *accounts, uint32_t cpu)
{
        return cpu < accounts->cpus.count ? accounts->cpus.items[cpu] : (struct account_row){ 0 };
}

static uint64_t time_fact(const struct reading *reading, const char *key)
{
        const char *text = strings_value(&reading->facts, key);
        uint64_t time_ns = 0;

        assert_non_null(text);
        assert_ok(parse_u64(text, 10, &time_ns));
        return time_ns;
}

/* Files follow one another, and hold only samples of their own time. */
static void judge_span(const struct reading *reading)
{
        struct recording *recording = reading->recording;
        uint64_t start_ns = time_fact(reading, FACT_START_NS);
        uint64_t end_ns =
                reading->ending == FILE_CLOSED ? time_fact(reading, FACT_END_NS) : MAX(start_ns, reading->last_ns);

        assert_in_range(start_ns + NS_PER_US, recording->covered_ns, end_ns + NS_PER_US);
        assert_true(reading->first_ns >= start_ns && reading->last_ns <= end_ns);
        /* A cut waits for a disk that is behind. */
        if (!reading->sim->troubles.slow_disk)
                assert_in_range(end_ns - start_ns, 0, recording->rotate_ns + NS_PER_US);
        recording->covered_ns = end_ns;
}

static void count_file(const struct reading *reading)
{
        struct tally *tally = reading->sim->tally;

        if (reading->ending == FILE_CRASHED) {
                tally->n_crashes++;
                return;
        }
        judge_span(reading);
        assert_ok(accounts_add_all(&reading->recording->accounts, &reading->accounts));
        tally->n_files++;
        tally->n_failed_files += reading->ending == FILE_GIVEN_UP;
}

uint64_t judge_file(struct sim *sim, struct recording *recording, int fd, enum ending ending)
{
        struct reading reading = { .sim = sim, .recording = recording, .ending = ending, .first_ns = TIME_NEVER };
        _cleanup_(reader_freep) struct reader *reader = NULL;
        struct reader_record record;
        struct error error;

        int r = reader_open_fd(fd, READER_FILE_ORDER, &reader, &error);
        while (r >= 0 && (r = reader_next(reader, &record, &error)) > 0)
                judge_record(&reading, &record);
        if (r < 0)
                fail_msg("a file of recording %u: %s", recording->number, error.text);

        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++) {
                struct account_row row = row_of(&reading.accounts, cpu);

                assert_int_equal(row.of[ACCOUNT_WRITTEN], reading.n_samples[cpu]);
                assert_int_equal(account_row_lost(&row), reading.n_lost[cpu]);
        }
        struct account_row total = accounts_total(&reading.accounts);
        assert_true(total.of[ACCOUNT_LATE] >= reading.n_moved);
        count_file(&reading);

        model_done(&reading.model);
        strings_done(&reading.facts);
        accounts_done(&reading.accounts);
        return total.of[ACCOUNT_WRITTEN];
}

void judge_accounts(struct sim *sim, const struct recording *recording)
{
        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++) {
                struct account_row row = row_of(&recording->accounts, cpu);

                assert_int_equal(row.of[ACCOUNT_WRITTEN] + account_row_lost(&row), recording->n_produced[cpu]);
                assert_int_equal(row.of[ACCOUNT_LOST_IN_KERNEL], recording->rings[cpu].fake.n_lost);
                assert_true(row.of[ACCOUNT_DROPPED_QUEUE] == 0 || sim->troubles.small_shares);
                assert_true(row.of[ACCOUNT_DROPPED_DISK] == 0 || sim->troubles.slow_disk || sim->troubles.bad_disk);
                for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                        sim->tally->accounts.of[account] += row.of[account];
        }
}
