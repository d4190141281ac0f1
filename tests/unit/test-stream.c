/* The real drain threads, merge queue, merge thread and pipeline. This file stands in for the kernel, the recorder
 * and the scanner, so the linker leaves the daemon's own out. */
#include "fake-ring.h"
#include "fixture.h"
#include "rings/drain.h"
#include "stream/recorder.h"
#include "stream/stream.h"
#include "work/thread.h"
#include <perfrec/quantity.h>
#include <poll.h>
#include <sys/eventfd.h>

#define CPUS 4U
#define RECORDING 1U
#define SAMPLE_ID 7
#define SIDE_BAND_ID 8
#define FIRST_PID 100U
#define SAMPLES_PER_CPU 20000U
#define SAMPLES_PER_NAME 100U
#define PATIENCE_NS NS_PER_MINUTE

/* A sample's address is its number on its CPU. Only the merge thread writes here, until the hand-back. */
struct recorder {
        uint64_t next_number[CPUS];
        struct account_row accounts[CPUS];
        uint64_t time_ns, n_files, n_out_of_order, n_restamped, n_misnamed;
        bool ended;
        atomic_bool handed_back;
};

struct scanner {
        struct scanner_client client;
};

struct cpu {
        struct drain *drain;
        struct fake_ring samples, side_band;
        struct ring *sample_ring, *side_band_ring;
        pthread_t producer;
        uint32_t burst; /* so many samples are written without a look at the reader */
        uint64_t stamp_ns;
        uint64_t n_slow; /* records that took longer to publish than the kernel may */
};

struct scene {
        struct merge_queue *queue;
        struct stream *stream;
        struct share *share, *side_band_share;
        struct scanner scanner;
        struct recorder recorder;
        struct cpu cpus[CPUS];
        int notify_fd;
};

static void name_at(uint64_t number, char name[static COMM_BYTES])
{
        snprintf(name, COMM_BYTES, "name %u", (unsigned)(number / SAMPLES_PER_NAME));
}

static void take_sample(struct recorder *recorder, const struct item *item)
{
        const struct sample *sample = &item->sample;
        char name[COMM_BYTES];

        name_at(sample->ip, name);
        recorder->n_misnamed += strcmp(view_name(&item->view), name) != 0;
        recorder->n_restamped += batch_record_time_ns(sample->record) != sample->time_ns;
        recorder->n_out_of_order += sample->ip < recorder->next_number[sample->cpu] || recorder->n_files == 0;
        recorder->next_number[sample->cpu] = sample->ip + 1;
        recorder->accounts[sample->cpu].of[ACCOUNT_WRITTEN]++;
}

void recorder_deliver(struct recorder *recorder, const struct item *item)
{
        recorder->n_out_of_order += item->sample.time_ns < recorder->time_ns || recorder->ended;
        recorder->time_ns = item->sample.time_ns;
        recorder->n_files += item->kind == ITEM_CUT;
        recorder->ended |= item->kind == ITEM_END;
        if (item->kind == ITEM_SAMPLE)
                take_sample(recorder, item);
        if (item->kind == ITEM_COUNT)
                recorder->accounts[item->sample.cpu].of[item->account] += item->count;
}

#define UNUSED _unused_

void recorder_flush(UNUSED struct recorder *recorder)
{
}

void recorder_set_jit(UNUSED struct recorder *recorder, UNUSED struct jit_client client)
{
}

bool recorder_wants_cut(UNUSED const struct recorder *recorder)
{
        return false;
}

bool recorder_admit_cut(UNUSED struct recorder *recorder, UNUSED bool forced)
{
        return true;
}

bool recorder_has_ended(const struct recorder *recorder)
{
        return recorder->ended;
}

void recorder_hand_back(struct recorder *recorder)
{
        recorder->handed_back = true;
}

void scanner_request_process(struct scanner *scanner, uint32_t pid)
{
        struct snapshot *snapshot = snapshot_new(SNAPSHOT_PROCESS, clock_now_ns());
        struct snapshot_thread leader = { .tid = pid, .name = "scanned" };

        if (!snapshot || array_append(&snapshot->threads, leader) < 0)
                abort();
        snapshot->pid = pid;
        snapshot->end_ns = clock_now_ns();
        scanner->client.deliver(scanner->client.context, snapshot);
}

void scanner_request_process_cgroup(UNUSED struct scanner *scanner, UNUSED uint32_t pid)
{
}

void scanner_request_all(UNUSED struct scanner *scanner)
{
}

void scanner_request_kernel(UNUSED struct scanner *scanner)
{
}

void scanner_request_cgroups(UNUSED struct scanner *scanner)
{
}

/* No two records of a CPU get the same time, however coarse the clock. */
static struct record_trailer stamp(struct cpu *cpu, uint64_t id)
{
        uint32_t number = cpu->sample_ring->cpu;

        for (uint64_t last_ns = cpu->stamp_ns; cpu->stamp_ns <= last_ns;)
                cpu->stamp_ns = clock_now_ns();
        return (struct record_trailer){ .pid = FIRST_PID + number,
                                        .tid = FIRST_PID + number,
                                        .time_ns = cpu->stamp_ns,
                                        .cpu = number,
                                        .id = id };
}

static void publish(struct cpu *cpu, struct fake_ring *ring, struct perf_event_header *record)
{
        fake_ring_write(ring, record);
        cpu->n_slow += clock_now_ns() - cpu->stamp_ns >= SLACK_NS;
}

static void wait_until_drained(struct cpu *cpu)
{
        const struct perf_event_mmap_page *control = cpu->samples.control;
        eventfd_t count;

        eventfd_write(cpu->sample_ring->fd, 1);
        while (__atomic_load_n(&control->data_tail, __ATOMIC_RELAXED) != control->data_head)
                sched_yield();
        eventfd_read(cpu->sample_ring->fd, &count);
}

static void *produce(void *argument)
{
        struct cpu *cpu = argument;
        union fake_record room;
        char name[COMM_BYTES];

        for (uint32_t i = 0; i < SAMPLES_PER_CPU; i++) {
                if (i > 0 && i % cpu->burst == 0)
                        wait_until_drained(cpu);
                if (i % SAMPLES_PER_NAME == 0) {
                        name_at(i, name);
                        publish(cpu, &cpu->side_band, fake_comm(&room, stamp(cpu, SIDE_BAND_ID), name, false));
                }
                publish(cpu, &cpu->samples, fake_sample(&room, stamp(cpu, SAMPLE_ID), i, NULL, 0));
        }
        return NULL;
}

static void post(struct scene *scene, struct command command)
{
        command.recording = RECORDING;
        command.recorder = &scene->recorder;
        assert_ok(stream_post(scene->stream, command));
}

static void scene_start(struct scene *scene, size_t share_bytes)
{
        *scene = (struct scene){ .share = share_new(share_bytes),
                                 .side_band_share = share_new(SIZE_MAX),
                                 .notify_fd = eventfd(0, EFD_CLOEXEC) };
        assert_ok(merge_queue_new(CPUS, &scene->queue));
        assert_ok(stream_new(scene->queue, scene->notify_fd, &scene->stream));
        scene->scanner.client = stream_scanner_client(scene->stream);
        assert_ok(stream_start(scene->stream, &scene->scanner));

        _cleanup_(description_unrefp) struct description *description = description_new();
        struct plan *plan = plan_new(description);
        struct plan_event event = { .attr.sample_type = FAKE_SAMPLE_TYPE };
        assert_ok(array_append(&plan->events, event));
        assert_ok(u64map_put(&plan->routes, SAMPLE_ID, 1));
        post(scene, (struct command){ .kind = COMMAND_PLAN, .plan = plan });
}

/* Its ring holds 1365 samples. It joins while the others are at work. */
static void start_cpu(struct scene *scene, uint32_t number, uint32_t burst)
{
        struct cpu *cpu = &scene->cpus[number];

        cpu->burst = burst;
        cpu->stamp_ns = clock_now_ns();
        cpu->sample_ring = fake_ring_new(&cpu->samples, 64 * KIB, SAMPLE_ID, number, RECORDING,
                                         eventfd(0, EFD_CLOEXEC), scene->share);
        cpu->side_band_ring = fake_ring_new(&cpu->side_band, 64 * KIB, SIDE_BAND_ID, number, SIDE_BAND, -1,
                                            scene->side_band_share);
        assert_ok(drain_start(scene->queue, NULL, NULL, number, &cpu->drain));
        assert_ok(drain_add(cpu->drain, cpu->side_band_ring));
        assert_ok(drain_add(cpu->drain, cpu->sample_ring));
        assert_ok(thread_start(&cpu->producer, "producer", produce, cpu));
}

/* The last burst is still in the ring, and no record has told what it lost. */
static void finish_cpu(struct scene *scene, struct cpu *cpu)
{
        assert_int_equal(pthread_join(cpu->producer, NULL), 0);
        drain_remove(cpu->drain, cpu->sample_ring);
        post(scene, (struct command){ .kind = COMMAND_LOST,
                                      .ring = TAKE_PTR(cpu->sample_ring),
                                      .n_lost = cpu->samples.n_lost });
}

static void end_recording(struct scene *scene)
{
        uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
        eventfd_t count;

        post(scene, (struct command){ .kind = COMMAND_END });
        while (!scene->recorder.handed_back) {
                assert_true(clock_now_ns() < deadline_ns);
                assert_int_equal(poll(&(struct pollfd){ .fd = scene->notify_fd, .events = POLLIN }, 1,
                                      PATIENCE_NS / NS_PER_MS),
                                 1);
                eventfd_read(scene->notify_fd, &count);
        }
}

static void scene_stop(struct scene *scene)
{
        stream_stop(scene->stream);
        for (uint32_t i = 0; i < CPUS; i++) {
                drain_stop(scene->cpus[i].drain);
                ring_unref(scene->cpus[i].side_band_ring);
        }
        stream_free(scene->stream);
        merge_queue_free(scene->queue);
        close(scene->notify_fd);

        assert_int_equal(scene->share->used_bytes, 0);
        assert_int_equal(scene->share->references, 1);
        share_unref(scene->share);
        share_unref(scene->side_band_share);
}

/* Checks what holds whatever is lost, and returns the accounts of all CPUs together. */
static struct account_row record(uint32_t burst, size_t share_bytes)
{
        struct scene scene;
        const struct recorder *recorder = &scene.recorder;
        struct account_row total = { 0 };
        uint64_t n_slow = 0;

        scene_start(&scene, share_bytes);
        for (uint32_t i = 0; i < CPUS; i++) {
                start_cpu(&scene, i, burst);
                post(&scene, (struct command){ .kind = COMMAND_CUT });
        }
        for (uint32_t i = 0; i < CPUS; i++)
                finish_cpu(&scene, &scene.cpus[i]);
        end_recording(&scene);
        scene_stop(&scene);

        for (uint32_t i = 0; i < CPUS; i++) {
                const struct account_row *row = &recorder->accounts[i];
                assert_int_equal(row->of[ACCOUNT_WRITTEN] + account_row_lost(row), SAMPLES_PER_CPU);
                assert_int_equal(row->of[ACCOUNT_LOST_IN_KERNEL], scene.cpus[i].samples.n_lost);
                for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                        total.of[account] += row->of[account];
                n_slow += scene.cpus[i].n_slow;
        }
        assert_int_equal(recorder->n_out_of_order, 0);
        assert_int_equal(recorder->n_files, 1 + CPUS);
        assert_int_equal(total.of[ACCOUNT_LATE], recorder->n_restamped);
        /* Unlike the kernel, a producer can be preempted between a stamp and its publication. */
        assert_in_range(recorder->n_restamped, 0, n_slow);
        assert_in_range(recorder->n_misnamed, 0, n_slow);
        return total;
}

TEST(every_sample_arrives_once_and_in_order)
{
        assert_int_equal(record(1000, SIZE_MAX).of[ACCOUNT_WRITTEN], CPUS * SAMPLES_PER_CPU);
}

TEST(what_overflows_a_ring_is_counted_once)
{
        struct account_row total = record(5000, SIZE_MAX);

        assert_true(total.of[ACCOUNT_LOST_IN_KERNEL] > 0);
        assert_int_equal(total.of[ACCOUNT_DROPPED_QUEUE], 0);
}

TEST(what_exceeds_the_share_is_counted_once)
{
        struct account_row total = record(2000, 1);

        assert_true(total.of[ACCOUNT_WRITTEN] > 0);
        assert_true(total.of[ACCOUNT_DROPPED_QUEUE] > 0);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(every_sample_arrives_once_and_in_order),
                cmocka_unit_test(what_overflows_a_ring_is_counted_once),
                cmocka_unit_test(what_exceeds_the_share_is_counted_once),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
