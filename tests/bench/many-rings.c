/* Feeds fake rings through the real rings, merge queue, merge, sink and writer into a store, and prints the CPU
 * time that the merge thread took. The main thread plays the kernel and the drains, in turns with it. */
#include "../workloads/workload.h"
#include "fake-ring.h"
#include "rings/merge-queue.h"
#include "stream/merge.h"
#include "stream/pipeline.h"
#include "stream/recorder.h"
#include "work/thread.h"
#include <inttypes.h>
#include <malloc.h>
#include <perfrec/quantity.h>

#define RECORDING 1U
#define RING_BYTES (512 * KIB)
/* For each ring. It is then nearly a quarter full, which wakes a drain. */
#define ROUND_EVENTS 1400U
#define RINGS_MAX 1024U
#define FIRST_PID 1000U
#define CODE_START 0x400000U
#define CODE_BYTES 0x100000U
#define CGROUP_ID 1U

/* A system call's tracepoint has one address and 88 bytes. A timer's samples are scattered, and have 64. */
static struct perf_event_attr event_attr(bool is_timer)
{
        return (struct perf_event_attr){
                .type = PERF_TYPE_SOFTWARE,
                .sample_period = 1,
                .sample_type = SAMPLE_HEAD_FIELDS | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CGROUP |
                               (is_timer ? 0 : PERF_SAMPLE_RAW),
                .sample_id_all = 1,
        };
}

struct cpu {
        struct fake_ring fake;
        struct ring *ring;
        uint64_t time_ns;
};

struct rig {
        struct merge_queue *queue;
        struct pipeline *pipeline;
        struct merge merge;
        struct output *output;
        struct recorder *recorder;
        pthread_barrier_t turn;
        bool is_timer;
        uint64_t n_rounds, time_ns, merge_cpu_ns;
        uint32_t n_cpus;
        struct cpu cpus[RINGS_MAX];
};

static void check(bool succeeded, const char *step)
{
        if (!succeeded)
                errx(1, "cannot %s", step);
}

static struct record_trailer task_on(uint32_t cpu, uint64_t time_ns)
{
        return (struct record_trailer){
                .pid = FIRST_PID + cpu, .tid = FIRST_PID + cpu, .time_ns = time_ns, .cpu = cpu, .id = cpu + 1
        };
}

static void ignore(_unused_ void *context)
{
}

static void start_task(struct rig *rig, uint32_t cpu)
{
        struct record_trailer task = task_on(cpu, rig->time_ns);
        struct ring side_band = { .recording = SIDE_BAND, .id = task.id };
        union fake_record room;

        pipeline_records(rig->pipeline, &(struct pick){ &side_band, fake_cgroup(&room, task, CGROUP_ID, "/flood") },
                         1);
        pipeline_records(rig->pipeline, &(struct pick){ &side_band, fake_comm(&room, task, "flood", true) }, 1);
        pipeline_records(rig->pipeline,
                         &(struct pick){ &side_band, fake_mmap2(&room, task, CODE_START, CODE_BYTES, 0, "//anon") },
                         1);
}

static void command(struct rig *rig, enum command_kind kind, struct plan *plan)
{
        pipeline_command(rig->pipeline, &(struct command){ .kind = kind,
                                                           .time_ns = rig->time_ns,
                                                           .recording = RECORDING,
                                                           .recorder = rig->recorder,
                                                           .plan = plan });
}

static void start_recording(struct rig *rig, struct share *share)
{
        struct perf_event_attr attr = event_attr(rig->is_timer);
        _cleanup_(description_unrefp) struct description *description = description_new();
        struct file_event *event = description ? file_events_add(&description->events, &attr, "cpu-clock") : NULL;
        struct plan *plan = event ? plan_new(description) : NULL;

        check(plan && array_append(&plan->events, (struct plan_event){ .attr = attr }) >= 0, "make a plan");
        description->n_cpus = rig->n_cpus;
        description->compression_level = 1;
        plan->rotate_bytes = 64 * MIB;
        for (uint32_t cpu = 0; cpu < rig->n_cpus; cpu++) {
                uint64_t id = task_on(cpu, 0).id;

                check(array_append(&event->ids, id) >= 0 && u64map_put(&plan->routes, id, 1) >= 0, "add a CPU");
                rig->cpus[cpu].ring =
                        fake_ring_new(&rig->cpus[cpu].fake, RING_BYTES, id, cpu, RECORDING, -1, share);
                start_task(rig, cpu);
        }
        command(rig, COMMAND_PLAN, plan);
}

static void deliver(void *context, struct batch *batch)
{
        merge_queue_push(context, batch);
}

/* Each CPU has an event at a random instant of every microsecond, so that no order of the rings repeats. */
static void fill_and_drain_rings(struct rig *rig)
{
        for (uint32_t cpu = 0; cpu < rig->n_cpus; cpu++) {
                for (uint64_t i = 0; i < ROUND_EVENTS; i++) {
                        uint64_t chance = hash_bytes(cpu, &(uint64_t){ rig->time_ns + i }, sizeof(uint64_t));
                        uint64_t time_ns = rig->time_ns + i * NS_PER_US + (chance >> 32) % NS_PER_US;
                        const uint64_t of_timer[] = { 1, CGROUP_ID };
                        const uint32_t of_call[] = { 1, 0, 20, 0, FIRST_PID + cpu, 110, 0, 0, CGROUP_ID, 0 };
                        struct record_trailer task = task_on(cpu, time_ns);
                        union fake_record room;

                        if (rig->is_timer)
                                fake_sample(&room, task, CODE_START + chance % CODE_BYTES, of_timer, 2);
                        else
                                fake_sample(&room, task, CODE_START, (const void *)of_call, 5);
                        fake_ring_write(&rig->cpus[cpu].fake, &room.header);
                }
                ring_drain(rig->cpus[cpu].ring, &(struct ring_client){ .deliver = deliver, .context = rig->queue });
        }
        rig->time_ns += ROUND_EVENTS * NS_PER_US;
}

static void merge_round(struct rig *rig)
{
        bool backlog;

        for (struct batch *batch = merge_queue_take(rig->queue, &backlog), *next; batch; batch = next) {
                next = batch->next;
                check(merge_add(&rig->merge, batch) >= 0, "merge a batch");
        }
        merge_run(&rig->merge, rig->time_ns, pipeline_records, rig->pipeline);
        pipeline_advance(rig->pipeline, rig->time_ns, false);
}

static void *run_merge(void *argument)
{
        struct rig *rig = argument;

        for (uint64_t i = 0; i < rig->n_rounds; i++) {
                pthread_barrier_wait(&rig->turn);
                uint64_t start_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
                merge_round(rig);
                rig->merge_cpu_ns += clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
                pthread_barrier_wait(&rig->turn);
        }
        return NULL;
}

static void run_rounds(struct rig *rig)
{
        pthread_t thread;

        check(pthread_barrier_init(&rig->turn, NULL, 2) == 0 && thread_start(&thread, "merge", run_merge, rig) >= 0,
              "start a thread");
        for (uint64_t i = 0; i < rig->n_rounds; i++) {
                fill_and_drain_rings(rig);
                /* The writer is the slower one, and no sample is to be dropped. */
                while (output_queued_bytes(rig->output) > MIB)
                        sleep_until(clock_now_ns() + NS_PER_MS);
                pthread_barrier_wait(&rig->turn);
                pthread_barrier_wait(&rig->turn);
        }
        pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
        static struct rig rig = { .time_ns = NS_PER_S };
        struct store *store;
        struct error error;
        uint64_t n_unwritten;

        if (argc != 5 || !(streq(argv[4], "tracepoint") || streq(argv[4], "timer")))
                errx(2, "usage: many-rings STORE RINGS EVENTS tracepoint|timer");
        rig.n_cpus = (uint32_t)MIN(MAX(number_or_exit(argv[2]), 1), RINGS_MAX);
        rig.n_rounds = number_or_exit(argv[3]) / rig.n_cpus / ROUND_EVENTS + 1;
        rig.is_timer = streq(argv[4], "timer");

        /* As the daemon does. */
        mallopt(M_MMAP_THRESHOLD, MIB);
        mallopt(M_TRIM_THRESHOLD, 8 * MIB);
        if (store_start(argv[1], &store, &error) < 0 || output_start(store, "default", &rig.output, &error) < 0)
                errx(1, "%s", error.text);

        struct share *share = share_new(SIZE_MAX);
        rig.recorder = recorder_new(rig.output, SIZE_MAX);
        rig.pipeline = pipeline_new(&(struct pipeline_client){ .request_rescan = ignore, .notify = ignore }, 0);
        check(share && rig.recorder && rig.pipeline && merge_queue_new(rig.n_cpus, &rig.queue) >= 0, "start");
        pipeline_set_now(rig.pipeline, NS_PER_HOUR, 0);

        start_recording(&rig, share);
        run_rounds(&rig);
        command(&rig, COMMAND_END, NULL);
        check(output_stop(rig.output, clock_now_ns() + NS_PER_HOUR, &n_unwritten) >= 0, "write the files");
        store_stop(store, clock_now_ns() + NS_PER_HOUR);

        check(recorder_totals(rig.recorder).accounts.of[ACCOUNT_LATE] == 0, "keep the order of time");
        printf("%" PRIu64 " %" PRIu64 "\n", rig.n_rounds * rig.n_cpus * ROUND_EVENTS, rig.merge_cpu_ns);
        return 0;
}
