/* Stalls, which a file keeps in own records. */
#include "timeline-rig.h"

#include <perfrec/feature-parse.h>
#include <perfrec/off-cpu.h>
#include <sys/mman.h>

#define N_STALLS 50U
#define STALL_EVENT 2U

struct counts {
        uint64_t n_samples, n_stalls, stalled_ns, n_written;
        size_t n_described;
};

/* Returns the time of its stalls. */
static uint64_t record_stalls(struct rig *rig, uint64_t seed)
{
        rig_boot(rig, seed, RIG_WALL_NS);

        struct file_events *events = &rig->description->events;
        struct perf_event_attr attr = events->items[1].attr;
        struct file_event *event = file_events_add(events, &attr, STALL_EVENT_NAME);
        for (uint32_t cpu = 0; cpu < rig->description->n_cpus; cpu++)
                assert_ok(array_append(&event->ids, 1000 + cpu));

        rig->period_ns = NS_PER_S / 99;
        rig_begin(rig);
        for (uint32_t i = 0; i < N_STALLS; i++) {
                rig_run(rig, 100 * NS_PER_MS);
                rig_sample(rig, STALL_EVENT, RIG_FIRST_PID, RIG_FIRST_PID, 2);
                rig->now_ns++;
        }
        rig_end(rig, seed % 2);
        return N_STALLS * rig->period_ns;
}

static struct counts count(int fd, enum reader_order order)
{
        _cleanup_(reader_freep) struct reader *reader = NULL;
        _cleanup_(file_events_done) struct file_events described = { 0 };
        _cleanup_(accounts_done) struct accounts accounts = { 0 };
        struct counts counts = { 0 };
        struct reader_record record;
        struct error error;
        int r;

        assert_ok(reader_open_fd(fd, order, &reader, &error));
        while ((r = reader_next(reader, &record, &error)) > 0) {
                const struct own_record *own = own_record_cast(record.header, OWN_ACCOUNTS);

                if (own)
                        assert_ok(accounts_add_record(&accounts, own));
                if (record.header->type != PERF_RECORD_SAMPLE)
                        continue;

                const struct file_event *event = &reader_file(reader)->events.items[record.event];
                *(event->is_unlisted ? &counts.n_stalls : &counts.n_samples) += 1;
                counts.stalled_ns += streq(event->name, STALL_EVENT_NAME) ? record.sample.period : 0;
        }
        assert_int_equal(r, 0);
        assert_ok(feature_parse_event_desc(&reader_file(reader)->features, &described));
        counts.n_described = described.count;
        counts.n_written = accounts_total(&accounts).of[ACCOUNT_WRITTEN];
        return counts;
}

static struct counts count_cut(const struct rig *rig, const struct selection *selection)
{
        _cleanup_close_ int fd = memfd_create("cut", MFD_CLOEXEC);
        _cleanup_(cut_result_done) struct cut_result result = { 0 };
        const struct replay_part part = { rig->inputs.items, rig->inputs.count, selection };
        struct error error;

        assert_ok(cut_write(&(struct cut){ .parts = &part, .n_parts = 1 }, fd, &result, &error));

        struct counts counts = count(fd, READER_FILE_ORDER);
        assert_int_equal(result.n_samples, counts.n_samples);
        assert_int_equal(result.n_stalls, counts.n_stalls);
        return counts;
}

static void stalls_come_back_but_are_neither_listed_nor_written(_unused_ void **state)
{
        for (uint64_t seed = 1; seed <= 8; seed++) {
                _cleanup_(rig_done) struct rig rig = { 0 };
                uint64_t stalled_ns = record_stalls(&rig, seed);
                const struct counts all[] = { count(rig.inputs.items[0].fd, READER_FILE_ORDER),
                                              count(rig.inputs.items[0].fd, READER_TIME_ORDER),
                                              count_cut(&rig, &(struct selection){ 0 }) };

                for (const struct counts *counts = all; counts < all + ELEMENTSOF(all); counts++) {
                        assert_int_equal(counts->n_stalls, N_STALLS);
                        assert_int_equal(counts->stalled_ns, stalled_ns);
                        assert_int_equal(counts->n_described, STALL_EVENT);
                        assert_int_equal(counts->n_samples, all[0].n_written);
                        assert_int_equal(counts->n_written, all[0].n_written);
                }
        }
}

static void a_cut_of_stalls_alone_lists_them(_unused_ void **state)
{
        _cleanup_(rig_done) struct rig rig = { 0 };
        _cleanup_(selection_done) struct selection selection = { 0 };
        uint64_t stalled_ns = record_stalls(&rig, 1);

        assert_ok(strings_add(&selection.events, STALL_EVENT_NAME));

        struct counts counts = count_cut(&rig, &selection);
        assert_int_equal(counts.n_described, 1);
        assert_int_equal(counts.n_samples, N_STALLS);
        assert_int_equal(counts.n_written, N_STALLS);
        assert_int_equal(counts.stalled_ns, stalled_ns);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(stalls_come_back_but_are_neither_listed_nor_written),
                cmocka_unit_test(a_cut_of_stalls_alone_lists_them),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
