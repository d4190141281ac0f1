#include "timeline-rig.h"

#include <sys/mman.h>

#define N_CPUS 2U
#define RATE_HZ 99U

const char *const rig_names[] = { "shop", "worker", "a name of 15 ch", "\xff\n" };
const char *const rig_cgroups[] = { "/", "/system.slice/shop.service", "/system.slice/db.service/sub", NULL };

uint64_t rig_roll(struct rig *rig, uint64_t n_sides)
{
        rig->random = hash_bytes(rig->random, &n_sides, sizeof(n_sides));
        return rig->random % n_sides;
}

static void shut_down(struct rig *rig)
{
        sink_free(rig->sink);
        writer_free(rig->writer);
        task_table_free(rig->tasks);
        description_unref(rig->description);
}

void rig_done(struct rig *rig)
{
        shut_down(rig);
        inputs_done(&rig->inputs);
}

static void add_event(struct rig *rig, struct perf_event_attr attr, const char *name)
{
        attr.sample_id_all = 1;
        attr.sample_type = SAMPLE_HEAD_FIELDS | PERF_SAMPLE_PERIOD |
                           (rig->description->compression_level == COMPRESSION_NONE ? 0 : PERF_SAMPLE_CGROUP);

        struct file_event *event = file_events_add(&rig->description->events, &attr, name);
        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++)
                assert_ok(array_append(&event->ids, rig->description->events.count * N_CPUS + cpu));
}

static void apply(struct rig *rig, const void *head, size_t head_bytes, const char *text, uint32_t pid,
                  uint32_t tid)
{
        _cleanup_(buffer_done) struct buffer bytes = { 0 };
        struct view view;

        buffer_append(&bytes, head, head_bytes);
        if (text)
                buffer_append_string(&bytes, text);
        buffer_append_zeroes(&bytes, -bytes.size % 8);
        buffer_append(&bytes, &(struct record_trailer){ pid, tid, rig->now_ns, 0, 0, 0 },
                      sizeof(struct record_trailer));

        struct perf_event_header *record = (void *)bytes.data;
        record->size = (uint16_t)bytes.size;
        task_table_expire(rig->tasks, rig->now_ns);
        assert_ok(task_table_apply(rig->tasks, record, rig->now_ns, NULL));
        if (rig->all_side_band && record->type != PERF_RECORD_CGROUP) {
                task_table_view(rig->tasks, pid, tid, 0, rig->now_ns, &view);
                sink_side_band(rig->sink, record, &view);
        }
}

void rig_boot(struct rig *rig, uint64_t seed, uint64_t wall_ns)
{
        shut_down(rig);
        rig->random = seed;
        rig->description = description_new();
        rig->tasks = task_table_new(NULL, 0);
        rig->sink = sink_new();
        rig->writer = writer_new();
        rig->all_side_band = rig_roll(rig, 2);
        rig->now_ns = NS_PER_S + rig_roll(rig, NS_PER_DAY);
        rig->clock = (struct clock_pair){ wall_ns, rig->now_ns };
        rig->description->n_cpus = N_CPUS;
        rig->description->compression_level = (int32_t)rig_roll(rig, 2);
        assert_ok(strings_addf(&rig->description->facts, FACT_BOOT_ID "=%ju", (uintmax_t)seed));

        bool has_cycles = rig_roll(rig, 3) == 0;
        struct perf_event_attr timer = { .type = has_cycles ? PERF_TYPE_HARDWARE : PERF_TYPE_SOFTWARE,
                                         .freq = 1,
                                         .sample_freq = RATE_HZ };
        rig->period_ns = has_cycles || rig_roll(rig, 2) ? NS_PER_S / RATE_HZ : 0;
        add_event(rig, timer, has_cycles ? "cycles" : "cpu-clock");
        add_event(rig,
                  (struct perf_event_attr){
                          .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS, .sample_period = 1 },
                  "page-faults");
        for (uint64_t i = 0; rig_cgroups[i]; i++)
                apply(rig, &(struct record_cgroup){ .header.type = PERF_RECORD_CGROUP, .id = i + 1 },
                      sizeof(struct record_cgroup), rig_cgroups[i], 0, 0);
}

void rig_begin(struct rig *rig)
{
        struct clock_pair start = { rig->clock.wall_ns > 0 ? clock_pair_to_wall(rig->clock, rig->now_ns) : 0,
                                    rig->now_ns };
        struct error error;

        rig->fd = memfd_create("perf.data", MFD_CLOEXEC);
        assert_ok(sink_begin(rig->sink, rig->description, rig->now_ns));
        assert_ok(writer_begin(rig->writer, rig->fd, rig->description, start, &error));
}

static void commit(struct rig *rig)
{
        struct buffer *records = sink_flush(rig->sink);

        assert_ok(writer_commit(rig->writer, records->data, records->size));
        buffer_clear(records);
}

void rig_sample(struct rig *rig, uint32_t event, uint32_t pid, uint32_t tid, uint64_t cgroup_id)
{
        struct perf_event_attr attr = rig->description->events.items[event].attr;
        uint64_t cpu_ns = rig->period_ns ?: 1 + rig_roll(rig, 20 * NS_PER_MS);
        struct {
                struct sample_head head;
                uint64_t period, cgroup_id;
        } record = {
                .head = { .header = { PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, sizeof(record) },
                          .pid = pid,
                          .tid = tid,
                          .time_ns = rig->now_ns,
                          .cpu = (uint32_t)rig_roll(rig, N_CPUS) },
                .period = attr.type == PERF_TYPE_HARDWARE ? rig_roll(rig, UINT32_MAX) : cpu_ns,
                .cgroup_id = cgroup_id,
        };
        struct sample sample;
        struct view view;

        attr.sample_type |= PERF_SAMPLE_CGROUP;
        assert_ok(sample_parse(&attr, &record.head.header, &sample));
        task_table_view(rig->tasks, pid, tid, cgroup_id, rig->now_ns, &view);
        assert_ok(sink_sample(rig->sink, event, &sample, &view));
        rig->n_samples += event == 0;
        rig->cpu_ns += event == 0 ? cpu_ns : 0;
}

static void take_step(struct rig *rig)
{
        uint32_t pid = RIG_PID((uint32_t)rig_roll(rig, RIG_PIDS));
        uint32_t tid = pid + (pid % 2 == 0 ? 0 : (uint32_t)rig_roll(rig, RIG_TIDS));
        uint32_t parent = tid == pid ? RIG_PID((uint32_t)rig_roll(rig, RIG_PIDS)) : pid;
        uint64_t cgroup_id = rig_roll(rig, 8) == 0 ? rig_roll(rig, RIG_CGROUPS + 1) : 1 + pid % RIG_CGROUPS;
        uint64_t choice = rig_roll(rig, 40);
        const struct record_task task = {
                { .type = choice == 0 ? PERF_RECORD_FORK : PERF_RECORD_EXIT }, pid, parent, tid, parent, rig->now_ns
        };
        const struct record_comm comm = {
                { PERF_RECORD_COMM, choice == 2 && tid == pid ? PERF_RECORD_MISC_COMM_EXEC : 0, 0 }, pid, tid
        };

        if (choice < 2) {
                apply(rig, &task, sizeof(task), NULL, pid, tid);
        } else if (choice < 5) {
                apply(rig, &comm, sizeof(comm), rig_names[rig_roll(rig, RIG_NAMES)], pid, tid);
        } else if (choice == 5) {
                rig->n_lost += tid;
                sink_count(rig->sink, pid % N_CPUS, (enum account)(1 + rig_roll(rig, 3)), tid, rig->now_ns);
        } else if (choice < 8) {
                commit(rig);
        } else if (choice == 8) {
                /* The idle task, a reaped process, and a reaped thread. */
                rig_sample(rig, 0, 0, 0, cgroup_id);
                rig_sample(rig, 0, UINT32_MAX, UINT32_MAX, cgroup_id);
                rig_sample(rig, 0, pid, UINT32_MAX, cgroup_id);
        } else {
                rig_sample(rig, choice < 12, pid, tid, cgroup_id);
        }
}

void rig_run(struct rig *rig, uint64_t duration_ns)
{
        for (uint64_t end_ns = rig->now_ns + duration_ns; rig->now_ns < end_ns; rig->now_ns += NS_PER_US) {
                uint64_t into_second_ns = summary_clock_ns(rig->clock, rig->now_ns) % NS_PER_S;

                /* Some steps fall on the last instant of a second, and some on the first. */
                rig->now_ns += rig_roll(rig, 30) == 0 ? NS_PER_S - into_second_ns - rig_roll(rig, 2)
                                                      : rig_roll(rig, 60 * NS_PER_MS);
                take_step(rig);
        }
}

void rig_end(struct rig *rig, bool closes)
{
        struct file_summary summary;
        struct error error;

        commit(rig);
        sink_end(rig->sink, rig->now_ns, &summary);
        if (closes)
                assert_ok(writer_end(rig->writer, &summary, &error));
        build_id_list_done(&summary.build_ids);
        assert_ok(inputs_add_fd(&rig->inputs, rig->fd, "made up", &(struct selection){ 0 }, &error));
        closep(&rig->fd);
}
