#include "memory/fault-log.h"
#include <perfrec/clock.h>
#include <perfrec/quantity.h>
#include <perfrec/u64map.h>
#include <perfrec/unwind.h>
#include <pthread.h>
#include <stdatomic.h>

#define ACCESSES_MAX (32 * MIB / sizeof(struct access))
#define THREAD_SLOTS 509U
#define CURSORS_MAX 4096U
/* A loop that fills memory lies in one or two such lines of code. */
#define CODE_LINE_BYTES 64U
/* Its stores are this near to the register that runs through the memory. */
#define CURSOR_REACH_BYTES 512U
#define HUGE_PAGE_BYTES (2 * MIB)
/* Clearing a huge page takes between these times. */
#define SLOW_FAULT_MIN_NS (20 * NS_PER_US)
#define SLOW_FAULT_MAX_NS (5 * NS_PER_MS)

struct fault_record {
        struct perf_event_header header;
        uint64_t id, ip;
        uint32_t pid, tid;
        uint64_t time_ns, address;
        uint32_t cpu, reserved;
        uint64_t page_bytes; /* of what was mapped there before the fault, or 0 */
};

struct last_fault {
        uint32_t tid;
        bool was_absent, has_sample;
        uint64_t ip, address, time_ns;
};

struct fault_log {
        struct last_fault threads[THREAD_SLOTS];
        struct u64map cursors; /* by line of code, the register that had the address of its fault, plus one */
        uint32_t n_tags;

        pthread_mutex_t mutex;
        struct accesses accesses;
        _Atomic(uint64_t) n_faults, n_unused_samples;
};

struct fault_log *fault_log_new(void)
{
        struct fault_log *log = calloc(1, sizeof(*log));

        if (log)
                pthread_mutex_init(&log->mutex, NULL);
        return log;
}

void fault_log_free(struct fault_log *log)
{
        if (!log)
                return;
        u64map_done(&log->cursors);
        array_done(&log->accesses);
        pthread_mutex_destroy(&log->mutex);
        free(log);
}

static int append(struct fault_log *log, struct access access)
{
        pthread_mutex_lock(&log->mutex);
        bool has_room = log->accesses.count < ACCESSES_MAX && array_append(&log->accesses, access) >= 0;
        pthread_mutex_unlock(&log->mutex);
        return has_room ? 0 : -ENOBUFS;
}

struct accesses fault_log_take(struct fault_log *log)
{
        pthread_mutex_lock(&log->mutex);
        struct accesses accesses = TAKE_STRUCT(log->accesses);
        pthread_mutex_unlock(&log->mutex);
        return accesses;
}

struct fault_log_work fault_log_take_work(struct fault_log *log)
{
        return (struct fault_log_work){ atomic_exchange(&log->n_faults, 0),
                                        atomic_exchange(&log->n_unused_samples, 0) };
}

/* A fault at a page that is there adds nothing: it is a copy on write, or a hint for NUMA balancing. */
int fault_log_add_fault(struct fault_log *log, const struct perf_event_header *record)
{
        const struct fault_record *fault = (const void *)record;

        if (record->size < sizeof(*fault))
                return 0;
        log->n_faults++;
        log->threads[fault->tid % THREAD_SLOTS] = (struct last_fault){ .tid = fault->tid,
                                                                       .was_absent = fault->page_bytes == 0,
                                                                       .ip = fault->ip,
                                                                       .address = fault->address,
                                                                       .time_ns = fault->time_ns };
        return fault->page_bytes > 0 ? 0
                                     : append(log, (struct access){ ACCESS_FAULT, fault->pid, fault->address,
                                                                    fault->time_ns, 0 });
}

/* NULL if the sample has none. */
static const uint64_t *user_registers(const struct sample *sample)
{
        const uint64_t *abi = (const uint64_t *)((const uint8_t *)sample->record + sample->unwind_offset);

        return sample->unwind_offset > 0 && *abi == PERF_SAMPLE_REGS_ABI_64 ? abi + 1 : NULL;
}

/* A fault shows which register the code writes through, with no need to decode an instruction. */
static void learn_cursor(struct fault_log *log, const struct sample *sample, uint64_t address)
{
        const uint64_t *registers = user_registers(sample);
        uint64_t least_bytes = CURSOR_REACH_BYTES, cursor = 0;

        if (!registers || record_in_kernel(sample->record) || log->cursors.count == CURSORS_MAX)
                return;
        for (int i = 0; i < __builtin_popcountll(unwind_register_mask(UNWIND_ARCH_NATIVE)); i++) {
                uint64_t distance_bytes = MAX(registers[i], address) - MIN(registers[i], address);

                if (distance_bytes < least_bytes) {
                        least_bytes = distance_bytes;
                        cursor = (uint64_t)i + 1;
                }
        }
        /* At a buffer's first page, the register with its start is as near as the one that moves. */
        if (cursor > 0 && address % (uint64_t)getpagesize() < CURSOR_REACH_BYTES)
                (void)u64map_put(&log->cursors, sample->ip / CODE_LINE_BYTES, cursor);
}

static enum access_kind judge_clock_sample(const struct fault_log *log, const struct sample *sample,
                                           const struct last_fault *fault, uint64_t *address)
{
        uint64_t since_fault_ns = saturating_sub(sample->time_ns, fault->time_ns);
        bool follows_fault = since_fault_ns < SLOW_FAULT_MAX_NS;

        /* Faults of huge pages are too few to be sampled among the others, but they take long. */
        if (record_in_kernel(sample->record))
                return follows_fault && since_fault_ns >= SLOW_FAULT_MIN_NS && fault->was_absent &&
                                       !fault->has_sample && sample->frames[1] == fault->ip
                               ? ACCESS_SAMPLE
                               : ACCESS_NONE;

        const uint64_t *registers = user_registers(sample);
        uint64_t cursor = u64map_get(&log->cursors, sample->ip / CODE_LINE_BYTES);
        if (!registers || cursor == 0)
                return ACCESS_NONE;
        *address = registers[cursor - 1];
        return follows_fault && *address / HUGE_PAGE_BYTES == fault->address / HUGE_PAGE_BYTES ? ACCESS_NONE
                                                                                               : ACCESS_WRITE;
}

/* The chain has no kernel frames, so the sample moves to the code that entered the kernel. */
static void tag_sample(struct sample *sample, uint64_t tag)
{
        struct sample_head *head = (struct sample_head *)sample->record;

        head->header.misc = (head->header.misc & (uint16_t)~PERF_RECORD_MISC_CPUMODE_MASK) | PERF_RECORD_MISC_USER;
        head->ip = sample->ip = sample->frames[1];
        *(uint64_t *)(head + 1) = sample->period = tag;
}

int fault_log_add_sample(struct fault_log *log, struct sample *sample, bool is_of_clock)
{
        struct last_fault *fault = &log->threads[sample->tid % THREAD_SLOTS];
        struct access access = { .pid = sample->pid, .address = fault->address, .time_ns = sample->time_ns };
        bool has_user_frame = sample->n_frames >= 2 && sample->frames[0] == PERF_CONTEXT_USER;

        /* A process can grow with no fault at all. */
        if (has_user_frame && fault->tid != sample->tid) {
                *fault = (struct last_fault){ .tid = sample->tid };
                (void)append(log, access);
        }
        if (has_user_frame && is_of_clock) {
                access.kind = judge_clock_sample(log, sample, fault, &access.address);
        } else if (has_user_frame && fault->was_absent && fault->ip == sample->ip) {
                access.kind = ACCESS_SAMPLE;
                learn_cursor(log, sample, fault->address);
        }
        if (access.kind == ACCESS_NONE) {
                log->n_unused_samples++;
                return 0;
        }

        uint64_t period = is_of_clock && access.kind == ACCESS_SAMPLE ? 1 : MIN(sample->period, TAG_IS_WRITE - 1);
        fault->has_sample |= access.kind == ACCESS_SAMPLE;
        access.tag = (uint64_t)++log->n_tags << 32 | (access.kind == ACCESS_WRITE ? TAG_IS_WRITE : 0) | period;
        tag_sample(sample, access.tag);
        return append(log, access) ?: 1;
}
