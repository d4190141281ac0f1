/* The real ring, pipeline, recorder and sink. This file stands in for the writer thread, so the linker leaves the
 * daemon's own out. */
#include "fake-ring.h"
#include "fixture.h"
#include "stream/pipeline.h"
#include "stream/recorder.h"
#include <perfrec/quantity.h>
#include <perfrec/sink.h>

#define RECORDING 1U
#define SAMPLE_ID 7U
#define SIDE_BAND_ID 8U
#define RETIRED_ID 9U
#define PID 100U
#define QUEUE_LIMIT_BYTES MIB
#define MODULE_START UINT64_C(0xffffffffc0000000)

static const struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .sample_period = 1,
        .sample_type = FAKE_SAMPLE_TYPE | PERF_SAMPLE_READ,
        .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID,
        .sample_id_all = 1,
};

struct output {
        size_t queued_bytes;
        int write_error;
        uint64_t n_files, n_samples, last_counter_value;
};

struct scene {
        struct output output;
        struct recorder *recorder;
        struct pipeline *pipeline;
        struct ring side_band, samples;
        uint64_t time_ns, n_rescans;
};

#define UNUSED _unused_

int output_begin_file(struct output *output, UNUSED struct description *description, UNUSED struct clock_pair start)
{
        output->n_files++;
        return 0;
}

int output_write(struct output *output, struct buffer *records)
{
        struct sample sample;

        if (output->write_error < 0)
                return output->write_error;
        RECORD_FOREACH(record, records->data, records->size)
                if (record->type == PERF_RECORD_SAMPLE) {
                        assert_ok(sample_parse(&attr, record, &sample));
                        output->n_samples++;
                        output->last_counter_value = sample.counters.values[0];
                }
        buffer_clear(records);
        return 0;
}

int output_end_file(UNUSED struct output *output, UNUSED struct file_summary *summary)
{
        return 0;
}

uint64_t output_ticket(_unused_ const struct output *output)
{
        return 0;
}

void output_notify_when_served(UNUSED struct output *output)
{
}

bool output_has_served(_unused_ const struct output *output, _unused_ uint64_t ticket)
{
        return true;
}

size_t output_queued_bytes(const struct output *output)
{
        return output->queued_bytes;
}

bool output_take_back(UNUSED struct output *output, UNUSED struct accounts *accounts)
{
        return false;
}

static int table_error;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker picks these names. */
__typeof__(task_table_apply) __real_task_table_apply, __wrap_task_table_apply;

int __wrap_task_table_apply(struct task_table *table, const struct perf_event_header *record, uint64_t time_ns,
                            struct binary *binary)
{
        return table_error < 0 ? table_error : __real_task_table_apply(table, record, time_ns, binary);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void request_rescan(void *context)
{
        ((struct scene *)context)->n_rescans++;
}

static void handed_back(UNUSED void *context)
{
}

static struct record_trailer stamp(struct scene *scene, uint32_t pid, uint64_t id)
{
        return (struct record_trailer){ .pid = pid, .tid = pid, .time_ns = scene->time_ns += NS_PER_MS, .id = id };
}

static void post(struct scene *scene, struct command command)
{
        command.time_ns = scene->time_ns += NS_PER_MS;
        command.recording = RECORDING;
        command.recorder = scene->recorder;
        pipeline_command(scene->pipeline, &command);
        command_done(&command);
}

static void scene_start(struct scene *scene)
{
        *scene = (struct scene){ .side_band = { .recording = SIDE_BAND, .id = SIDE_BAND_ID },
                                 .samples = { .recording = RECORDING, .id = SAMPLE_ID },
                                 .time_ns = NS_PER_S };
        scene->recorder = recorder_new(&scene->output, QUEUE_LIMIT_BYTES);
        scene->pipeline = pipeline_new(&(struct pipeline_client){ .snapshots.context = scene,
                                                                  .request_rescan = request_rescan,
                                                                  .notify = handed_back },
                                       0);
        pipeline_set_now(scene->pipeline, TIME_NEVER, 0); /* so nothing waits */
        table_error = 0;
}

static void scene_done(struct scene *scene)
{
        pipeline_free(scene->pipeline);
        recorder_free(scene->recorder);
}

#define SCENE(name)                                                                                                \
        _cleanup_(scene_done) struct scene name;                                                                   \
        scene_start(&(name))

static void start_recording(struct scene *scene, uint64_t rotate_bytes)
{
        _cleanup_(description_unrefp) struct description *description = description_new();
        struct file_event *event = file_events_add(&description->events, &attr, "cpu-clock");
        struct plan *plan = plan_new(description);

        description->n_cpus = 1;
        assert_ok(array_append(&event->ids, 1));
        assert_ok(
                array_append(&plan->events, (struct plan_event){ .attr = attr, .idle_filter = IDLE_FILTER_LOOP }));
        assert_ok(u64map_put(&plan->routes, SAMPLE_ID, 1));
        plan->rotate_ns = NS_PER_HOUR;
        plan->rotate_bytes = rotate_bytes;
        plan->all_side_band = true;
        post(scene, (struct command){ .kind = COMMAND_PLAN, .plan = plan });
}

static struct account_row flush(struct scene *scene)
{
        pipeline_advance(scene->pipeline, scene->time_ns, true);
        return recorder_totals(scene->recorder).accounts;
}

static void feed_values(struct scene *scene, uint32_t pid, uint64_t value, size_t n_values)
{
        const uint64_t words[] = { n_values, value, SAMPLE_ID, value, SAMPLE_ID + 1 };
        union fake_record room;

        fake_sample(&room, stamp(scene, pid, SAMPLE_ID), 0x1000, words, 1 + 2 * n_values);
        if (pid == 0)
                room.header.misc = PERF_RECORD_MISC_KERNEL;
        pipeline_records(scene->pipeline, &(struct pick){ &scene->samples, &room.header }, 1);
}

static void feed_sample(struct scene *scene, uint32_t pid, uint64_t value)
{
        feed_values(scene, pid, value, 1);
}

static void feed_name(struct scene *scene, uint32_t pid, const char *name)
{
        union fake_record room;

        pipeline_records(
                scene->pipeline,
                &(struct pick){ &scene->side_band, fake_comm(&room, stamp(scene, pid, SIDE_BAND_ID), name, false) },
                1);
}

static void show_module(struct scene *scene, uint8_t id_byte)
{
        struct snapshot *snapshot = snapshot_new(SNAPSHOT_KERNEL, scene->time_ns);
        struct mapping module = { .start = MODULE_START,
                                  .end = MODULE_START + 0x1000,
                                  .binary = binary_new(BINARY_MODULE, "[xfs]", scene->time_ns) };
        struct build_id id = build_id_make(&id_byte, 1);

        binary_settle(module.binary, &id);
        assert_ok(array_append(&snapshot->mappings, module));
        post(scene, (struct command){ .kind = COMMAND_SNAPSHOT, .snapshot = snapshot });
}

TEST(a_replaced_module_ends_the_file_even_on_a_slow_disk)
{
        SCENE(scene);

        start_recording(&scene, UINT64_MAX);
        show_module(&scene, 1);
        show_module(&scene, 1);
        assert_int_equal(scene.output.n_files, 1);

        scene.output.queued_bytes = QUEUE_LIMIT_BYTES;
        show_module(&scene, 2);
        assert_int_equal(scene.output.n_files, 2);
}

TEST(a_new_module_ends_the_file)
{
        SCENE(scene);

        start_recording(&scene, UINT64_MAX);
        post(&scene, (struct command){ .kind = COMMAND_SNAPSHOT,
                                       .snapshot = snapshot_new(SNAPSHOT_KERNEL, scene.time_ns) });
        assert_int_equal(scene.output.n_files, 1);
        show_module(&scene, 1);
        assert_int_equal(scene.output.n_files, 2);
}

static void ignore_request(_unused_ void *context, _unused_ enum snapshot_kind kind, _unused_ uint32_t pid)
{
}

static void feed_sample_that_waits_for_proc(struct scene *scene)
{
        pipeline_free(scene->pipeline);
        scene->pipeline = pipeline_new(&(struct pipeline_client){ .snapshots = { ignore_request, scene },
                                                                  .request_rescan = request_rescan,
                                                                  .notify = handed_back },
                                       0);
        pipeline_set_now(scene->pipeline, NS_PER_MINUTE, 0);
        start_recording(scene, UINT64_MAX);
        feed_sample(scene, PID, 1);
}

TEST(a_stop_does_not_use_up_a_wait)
{
        SCENE(scene);
        uint64_t continued_ns = NS_PER_MINUTE + 2 * NS_PER_S;

        feed_sample_that_waits_for_proc(&scene);
        pipeline_set_now(scene.pipeline, continued_ns + 399 * NS_PER_MS, continued_ns);
        assert_int_equal(flush(&scene).of[ACCOUNT_WRITTEN], 0);

        /* It is then written at once, and not at the next tick. */
        pipeline_set_now(scene.pipeline, continued_ns + 400 * NS_PER_MS, continued_ns);
        pipeline_advance(scene.pipeline, scene.time_ns, false);
        assert_int_equal(scene.output.n_samples, 1);
}

TEST(a_sample_that_is_seen_late_still_waits_for_proc)
{
        SCENE(scene);

        feed_sample_that_waits_for_proc(&scene);
        pipeline_set_now(scene.pipeline, NS_PER_MINUTE + 249 * NS_PER_MS, 0);
        assert_int_equal(flush(&scene).of[ACCOUNT_WRITTEN], 0);
        pipeline_set_now(scene.pipeline, NS_PER_MINUTE + 250 * NS_PER_MS, 0);
        assert_int_equal(flush(&scene).of[ACCOUNT_WRITTEN], 1);
}

TEST(a_full_task_table_is_not_scanned_again)
{
        SCENE(scene);

        table_error = -ENOSPC;
        feed_name(&scene, PID, "name");
        flush(&scene);
        assert_int_equal(scene.n_rescans, 0);
        table_error = -ENOMEM;
        feed_name(&scene, PID, "name");
        flush(&scene);
        assert_int_equal(scene.n_rescans, 1);
}

static void pass_ticks(struct scene *scene, uint64_t duration_ns, bool with_gaps)
{
        for (uint64_t end_ns = scene->time_ns + duration_ns; scene->time_ns < end_ns; flush(scene)) {
                scene->time_ns += 500 * NS_PER_MS;
                if (with_gaps)
                        post(scene, (struct command){ .kind = COMMAND_GAP });
        }
}

TEST(endless_gaps_cost_few_scans_and_one_follows_the_last)
{
        SCENE(scene);

        scene.time_ns = NS_PER_HOUR;
        pass_ticks(&scene, 65 * NS_PER_S, true);
        assert_int_equal(scene.n_rescans, 3 + 6);
        pass_ticks(&scene, NS_PER_MINUTE, false);
        assert_int_equal(scene.n_rescans, 3 + 6 + 1);
}

TEST(idle_time_is_charged_to_nobody)
{
        SCENE(scene);

        start_recording(&scene, UINT64_MAX);
        feed_sample(&scene, PID, 10);
        feed_sample(&scene, 0, 1000);
        feed_sample(&scene, PID, 1005);

        struct account_row totals = flush(&scene);
        assert_int_equal(totals.of[ACCOUNT_WRITTEN], 2);
        assert_int_equal(account_row_lost(&totals), 0);
        assert_int_equal(scene.output.n_samples, 2);
        assert_int_equal(scene.output.last_counter_value, 15);
}

TEST(opening_synthesized_records_do_not_fill_a_file)
{
        SCENE(scene);

        for (uint32_t i = 0; i < 1000; i++)
                feed_name(&scene, PID + i, "name");
        start_recording(&scene, 16 * KIB);

        /* Of 72 bytes each. */
        for (uint32_t i = 0; i < 1000; i++)
                feed_sample(&scene, PID, i);
        assert_int_equal(flush(&scene).of[ACCOUNT_WRITTEN], 1000);
        assert_int_equal(scene.output.n_files, 5);
}

TEST(nor_do_the_modules_that_the_first_sample_brings)
{
        SCENE(scene);
        struct snapshot *snapshot = snapshot_new(SNAPSHOT_KERNEL, scene.time_ns);

        for (uint64_t i = 0; i < 500; i++) {
                struct mapping code = { .start = MODULE_START + i * 0x1000,
                                        .end = MODULE_START + (i + 1) * 0x1000,
                                        .binary = binary_new(i == 0 ? BINARY_KERNEL : BINARY_MODULE, "[code]",
                                                             scene.time_ns) };
                binary_settle(code.binary, NULL);
                assert_ok(array_append(&snapshot->mappings, code));
        }
        post(&scene, (struct command){ .kind = COMMAND_SNAPSHOT, .snapshot = snapshot });
        start_recording(&scene, 16 * KIB);

        for (uint32_t i = 0; i < 10; i++) {
                feed_name(&scene, PID, "name");
                feed_sample(&scene, PID, i);
        }
        assert_int_equal(scene.output.n_files, 1);
}

TEST(side_band_alone_fills_a_file)
{
        SCENE(scene);

        start_recording(&scene, 16 * KIB);

        /* Of 56 bytes each. */
        for (uint32_t i = 0; i < 1000; i++)
                feed_name(&scene, PID, i % 2 ? "odd" : "even");
        assert_int_equal(scene.output.n_files, 4);
}

TEST(only_samples_that_reach_the_writer_count_as_written)
{
        SCENE(scene);

        start_recording(&scene, UINT64_MAX);
        feed_sample(&scene, PID, 1);
        feed_values(&scene, PID, 2, 2); /* more than the file has events */
        flush(&scene);
        scene.output.write_error = -ENOMEM;
        feed_sample(&scene, PID, 3);
        feed_sample(&scene, PID, 4);

        struct account_row totals = flush(&scene);
        assert_int_equal(scene.output.n_samples, 1);
        assert_int_equal(totals.of[ACCOUNT_WRITTEN], 1);
        assert_int_equal(totals.of[ACCOUNT_DROPPED_QUEUE], 1);
        assert_int_equal(totals.of[ACCOUNT_DROPPED_DISK], 2);
}

static void feed_unrouted_sample(struct scene *scene, uint64_t time_ns)
{
        const struct record_trailer who = { .pid = PID, .tid = PID, .time_ns = time_ns, .id = RETIRED_ID };
        const uint64_t words[] = { 1, 1, RETIRED_ID };
        union fake_record room;

        pipeline_records(scene->pipeline,
                         &(struct pick){ &scene->samples, fake_sample(&room, who, 0x1000, words, 3) }, 1);
}

TEST(a_sample_that_comes_after_its_plan_has_gone_counts_as_lost)
{
        SCENE(scene);

        start_recording(&scene, UINT64_MAX);
        feed_unrouted_sample(&scene, scene.time_ns - 1); /* from before the recording */
        start_recording(&scene, UINT64_MAX);
        feed_unrouted_sample(&scene, scene.time_ns + 1); /* its event runs on for a moment */
        assert_int_equal(flush(&scene).of[ACCOUNT_DROPPED_QUEUE], 0);

        feed_unrouted_sample(&scene, scene.time_ns - 1);
        struct account_row totals = flush(&scene);
        assert_int_equal(totals.of[ACCOUNT_DROPPED_QUEUE], 1);
        assert_int_equal(totals.of[ACCOUNT_WRITTEN], 0);
}

static void deliver(void *context, struct batch *batch)
{
        struct scene *scene = context;

        RECORD_FOREACH(record, batch->data, batch->size)
                pipeline_records(scene->pipeline, &(struct pick){ &scene->samples, record }, 1);
        batch_free(batch);
}

/* A record whose body is a count and zeroes. */
static void write_notice(struct scene *scene, struct fake_ring *ring, uint32_t type, size_t n_words, uint64_t count)
{
        union fake_record room = { .words = { 0, count } };

        room.header.type = type;
        room.header.size = (uint16_t)((1 + n_words) * sizeof(uint64_t) + sizeof(struct record_trailer));
        *record_trailer(&room.header) = stamp(scene, PID, SAMPLE_ID);
        assert_true(fake_ring_write(ring, &room.header));
}

TEST(dropped_records_still_tell_of_throttling_and_of_the_pmus_losses)
{
        SCENE(scene);
        struct fake_ring fake;
        struct share *spent = share_new(0);
        struct ring *ring = fake_ring_new(&fake, 4 * KIB, SAMPLE_ID, 0, RECORDING, -1, spent);

        start_recording(&scene, UINT64_MAX);
        assert_false(share_has_room(spent));
        write_notice(&scene, &fake, PERF_RECORD_THROTTLE, 3, 0);
        write_notice(&scene, &fake, PERF_RECORD_UNTHROTTLE, 3, 0);
        write_notice(&scene, &fake, PERF_RECORD_LOST_SAMPLES, 1, 5);
        ring_drain(ring, &(struct ring_client){ .deliver = deliver, .context = &scene });
        ring_unref(ring);
        share_unref(spent);

        struct account_row totals = flush(&scene);
        assert_int_equal(totals.of[ACCOUNT_THROTTLED], 1);
        assert_int_equal(totals.of[ACCOUNT_LOST_IN_KERNEL], 5);
        assert_int_equal(totals.of[ACCOUNT_DROPPED_QUEUE], 0);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_replaced_module_ends_the_file_even_on_a_slow_disk),
                cmocka_unit_test(a_new_module_ends_the_file),
                cmocka_unit_test(a_stop_does_not_use_up_a_wait),
                cmocka_unit_test(a_sample_that_is_seen_late_still_waits_for_proc),
                cmocka_unit_test(a_full_task_table_is_not_scanned_again),
                cmocka_unit_test(endless_gaps_cost_few_scans_and_one_follows_the_last),
                cmocka_unit_test(idle_time_is_charged_to_nobody),
                cmocka_unit_test(opening_synthesized_records_do_not_fill_a_file),
                cmocka_unit_test(nor_do_the_modules_that_the_first_sample_brings),
                cmocka_unit_test(side_band_alone_fills_a_file),
                cmocka_unit_test(a_sample_that_comes_after_its_plan_has_gone_counts_as_lost),
                cmocka_unit_test(only_samples_that_reach_the_writer_count_as_written),
                cmocka_unit_test(dropped_records_still_tell_of_throttling_and_of_the_pmus_losses),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
