#include "perf-model.h"
#include "sim.h"
#include <perfrec/reader.h>
#include <perfrec/text.h>

struct reading {
        struct sim *sim;
        const struct course *course; /* NULL for a dump */
        struct telling *tellings;    /* only for a dump */
        bool crashed;

        struct model model;
        struct strings facts;
        struct accounts accounts;
        uint64_t thread_cgroups[N_TIDS];
        char cgroup_paths[1 + CGROUPS_PER_SEED][32];
        uint64_t n_samples[N_CPUS], n_lost[N_CPUS];
        uint64_t n_moved, first_ns, last_ns;
};

static void reading_done(struct reading *reading)
{
        model_done(&reading->model);
        strings_done(&reading->facts);
        accounts_done(&reading->accounts);
}

static void keep_telling(struct reading *reading, struct truth *truth, struct telling telling)
{
        struct tally *tally = reading->sim->tally;
        struct telling *place =
                reading->course ? &truth->told : &reading->tellings[truth - reading->sim->truths.items];

        REQUIRE(truth, place->time_ns == 0);
        if (reading->crashed)
                return;
        *place = telling;
        if (reading->course) {
                tally->of[MET_OWED] += truth->owed;
                tally->of[MET_UNKNOWN] += !telling.named;
                tally->of[MET_CGROUP] += telling.has_cgroup;
        }
}

static void take_sample(struct reading *reading, const struct sample *sample, const struct file_event *event)
{
        assert_true(sample->period < reading->sim->truths.count);
        struct truth *truth = &reading->sim->truths.items[sample->period];
        uint64_t cgroup = sample->cgroup_id ?: reading->thread_cgroups[truth->tid - FIRST_TID];

        REQUIRE(truth, !reading->course || truth->recording == reading->course->number);
        REQUIRE(truth, event->attr.config == truth->kind && streq(event->name, kind_names[truth->kind]));
        REQUIRE(truth, cgroup == truth->cgroup);

        const char *path = reading->cgroup_paths[cgroup];
        keep_telling(reading, truth,
                     judge_sample(reading->sim, truth, sample, &reading->model, *path ? path : NULL));
        reading->n_samples[truth->cpu]++;
        reading->n_moved += sample->time_ns != truth->time_ns;
        reading->first_ns = MIN(reading->first_ns, sample->time_ns);
        reading->last_ns = sample->time_ns;
}

static void name_cgroup(struct reading *reading, uint64_t id, const char *path)
{
        assert_in_range(id, 1, CGROUPS_PER_SEED);
        text_copy(reading->cgroup_paths[id], sizeof(reading->cgroup_paths[id]), path);
}

static void take_own_record(struct reading *reading, const struct perf_event_header *record)
{
        const struct own_record *own;

        if ((own = own_record_cast(record, OWN_FACTS))) {
                assert_ok(own_record_read_facts(own, &reading->facts));
        } else if ((own = own_record_cast(record, OWN_ACCOUNTS))) {
                assert_ok(accounts_add_record(&reading->accounts, own));
        } else if ((own = own_record_cast(record, OWN_THREAD_CGROUP))) {
                const struct own_thread_cgroup *entry = (const void *)own->payload;
                reading->thread_cgroups[entry->tid - FIRST_TID] = entry->cgroup_id;
        } else if ((own = own_record_cast(record, OWN_CGROUP_PATH))) {
                const struct own_cgroup_path *entry = (const void *)own->payload;
                name_cgroup(reading, entry->cgroup_id, entry->path);
        }
}

static void take_record(struct reading *reading, const struct reader_file *file, const struct reader_record *record)
{
        const struct record_cgroup *cgroup = (const void *)record->header;

        model_apply(&reading->model, record->header);
        switch (record->header->type) {
        case PERF_RECORD_SAMPLE:
                take_sample(reading, &record->sample, &file->events.items[record->event]);
                break;
        case PERF_RECORD_LOST:
                reading->n_lost[record->trailer.cpu] += ((const struct record_lost *)record->header)->count;
                break;
        case PERF_RECORD_CGROUP:
                name_cgroup(reading, cgroup->id, cgroup->path);
                break;
        default:
                take_own_record(reading, record->header);
        }
}

/* Returns the file's accounts, which must agree with its records. */
static struct account_row read_file(struct reading *reading, int fd)
{
        _cleanup_(reader_freep) struct reader *reader = NULL;
        struct reader_record record;
        struct error error;

        int r = reader_open_fd(fd, READER_FILE_ORDER, &reader, &error);
        while (r >= 0 && (r = reader_next(reader, &record, &error)) > 0)
                take_record(reading, reader_file(reader), &record);
        if (r < 0)
                fail_msg("a file cannot be read: %s", error.text);

        assert_ok(accounts_add(&reading->accounts, N_CPUS - 1, ACCOUNT_WRITTEN, 0));
        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++) {
                const struct account_row *row = &reading->accounts.cpus.items[cpu];

                assert_int_equal(row->of[ACCOUNT_WRITTEN], reading->n_samples[cpu]);
                assert_int_equal(account_row_lost(row), reading->n_lost[cpu]);
        }
        return accounts_total(&reading->accounts);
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
static void judge_span(const struct reading *reading, struct course *course, bool closed)
{
        uint64_t start_ns = time_fact(reading, FACT_START_NS);
        uint64_t end_ns = closed ? time_fact(reading, FACT_END_NS) : MAX(start_ns, reading->last_ns);

        assert_in_range(start_ns + NS_PER_US, course->covered_ns, end_ns + NS_PER_US);
        assert_true(reading->first_ns >= start_ns && reading->last_ns <= end_ns);
        /* A cut waits for a disk that is behind. */
        if (!reading->sim->troubles.small_queues)
                assert_in_range(end_ns - start_ns, 0, course->longest_rotate_ns + NS_PER_US);
        course->covered_ns = end_ns;
}

uint64_t judge_file(struct sim *sim, struct course *course, int fd, enum ending ending)
{
        _cleanup_(reading_done) struct reading reading = {
                .sim = sim, .course = course, .crashed = ending == FILE_CRASHED, .first_ns = TIME_NEVER
        };
        struct account_row total = read_file(&reading, fd);

        assert_true(total.of[ACCOUNT_LATE] >= reading.n_moved);
        if (!reading.crashed) {
                judge_span(&reading, course, ending == FILE_CLOSED);
                assert_ok(accounts_add_all(&course->accounts, &reading.accounts));
        }
        sim->tally->of[reading.crashed ? MET_CRASH : ending == FILE_CLOSED ? MET_FILE : MET_FAILED_FILE]++;
        return total.of[ACCOUNT_WRITTEN];
}

struct account_row judge_cut_file(struct sim *sim, int fd, struct telling *tellings)
{
        _cleanup_(
                reading_done) struct reading reading = { .sim = sim, .tellings = tellings, .first_ns = TIME_NEVER };
        struct account_row total = read_file(&reading, fd);

        assert_true(reading.first_ns >= time_fact(&reading, FACT_START_NS));
        assert_true(reading.last_ns <= time_fact(&reading, FACT_END_NS));
        return total;
}
