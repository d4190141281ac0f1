/* Memory is read some time after the sample. By then a class or an nmethod may have been freed, and another of just
 * the same shape may have taken its place, so that no check of its structure could tell. Nothing in the VM has a
 * date. What is seen for the first time is therefore taken for what a sample met only if nothing has been freed
 * since that sample. What was seen before the sample, and is still there, needs no such proof. */
#include "hotspot.h"

#include <perfrec/clock.h>

#define PERF_MEMORY_MAX_BYTES (128U * 1024)
/* Signs of freeing that are no further apart than this are taken to go on. */
#define FREEING_NS (2 * NS_PER_S)
/* An id is given when a method is queued. After this long it is taken to have been compiled. */
#define COMPILE_QUEUE_NS (10 * NS_PER_S)

/* The counters that jstat reads, in version 2 of their format. */
struct perf_prologue {
        uint32_t magic;
        uint8_t byte_order, major, minor, is_accessible;
        uint32_t used_bytes, overflow_bytes;
        uint64_t modified;
        uint32_t first_entry, n_entries;
};

struct perf_entry {
        uint32_t n_bytes, name_offset, vector_length;
        uint8_t type, flags, units, variability;
        uint32_t data_offset;
};

/* What follows CodeHeap::_log2_segment_size. The VM's tables leave it out. */
struct heap_tail {
        uint64_t segment_shift, next_segment, free_list;
        uint64_t free_segments[2]; /* since JDK 11.0.8, a pointer comes first */
};

static const char *const counter_names[COUNTERS] = {
        [COUNTER_UNLOADED_CLASSES] = "java.cls.unloadedClasses",
        [COUNTER_COMPILATIONS] = "sun.ci.totalCompiles",
        [COUNTER_COMPILED_BYTES] = "sun.ci.nmethodCodeSize",
};

/* The VM adds them as it starts. With -XX:-UsePerfData it has none. */
static void find_counters(struct vm *vm)
{
        struct history *history = &vm->history;
        uint64_t start = field_read(&vm->layout, vm->target, PERF_MEMORY, 0);
        struct perf_prologue prologue;
        struct perf_entry entry;

        if (start == 0 || target_read(vm->target, start, &prologue, sizeof(prologue)) < 0 || prologue.major != 2 ||
            prologue.n_entries == history->n_counters_seen || prologue.used_bytes > PERF_MEMORY_MAX_BYTES)
                return;

        _cleanup_free_ char *bytes = calloc(1, prologue.used_bytes + 1);
        if (!bytes || target_read(vm->target, start, bytes, prologue.used_bytes) < 0)
                return;
        history->n_counters_seen = prologue.n_entries;
        for (size_t at = prologue.first_entry; at + sizeof(entry) <= prologue.used_bytes; at += entry.n_bytes) {
                memcpy(&entry, bytes + at, sizeof(entry));
                if (entry.n_bytes < sizeof(entry) || entry.name_offset >= prologue.used_bytes - at)
                        break;
                for (size_t i = 0; i < COUNTERS; i++)
                        if (streq(bytes + at + entry.name_offset, counter_names[i]))
                                history->counters[i] = start + at + entry.data_offset;
        }
}

static bool read_counter(struct vm *vm, enum counter counter, uint64_t *ret)
{
        uint64_t address = vm->history.counters[counter];

        return address != 0 && target_read(vm->target, address, ret, sizeof(*ret)) == 0;
}

static void watch_classes(struct vm *vm)
{
        struct history *history = &vm->history;
        uint64_t n_unloaded = history->n_unloaded;

        if (!read_counter(vm, COUNTER_UNLOADED_CLASSES, &n_unloaded) || n_unloaded != history->n_unloaded)
                history->unloaded_ns = target_now_ns(vm->target);
        history->n_unloaded = n_unloaded;
}

static bool add_heap_usage(struct vm *vm, size_t index, struct code_usage *usage)
{
        const struct code_heap *heap = &vm->layout.heaps[index];
        uint64_t address = heap->address + vm->layout.places[HEAP_SEGMENT_SHIFT].at;
        struct heap_tail tail;

        if (target_read(vm->target, address, &tail, sizeof(tail)) < 0)
                return false;

        bool has_pointer = tail.free_segments[0] == 0 || range_has(heap->range, tail.free_segments[0]);
        uint64_t n_free = tail.free_list == 0 ? 0 : tail.free_segments[has_pointer];
        usage->free_bytes[index] = n_free << heap->segment_shift;
        if (heap->has_nmethods)
                usage->used_bytes += (tail.next_segment - n_free) << heap->segment_shift;
        return n_free <= tail.next_segment && (tail.free_list == 0 || range_has(heap->range, tail.free_list)) &&
               tail.next_segment <= (heap->range.end - heap->range.start) >> heap->segment_shift;
}

/* A free list has grown, or the compilers have made more than the heaps have grown by. Without the counters for
 * that, any free block is a sign. */
static bool shows_freeing(const struct vm *vm, const struct code_usage *usage, bool has_counters)
{
        const struct history *history = &vm->history;
        const struct code_usage *before = &history->usage_before;

        for (size_t i = 0; i < vm->layout.n_heaps; i++)
                if (vm->layout.heaps[i].has_nmethods &&
                    usage->free_bytes[i] > (has_counters ? history->usage.free_bytes[i] : 0))
                        return true;
        return usage->compiled_bytes > before->compiled_bytes &&
               usage->used_bytes + before->compiled_bytes < before->used_bytes + usage->compiled_bytes;
}

/* Freeing shows only where it outweighs the allocations beside it, so constant freeing has gaps in its signs. */
static void note_freeing(struct vm *vm)
{
        struct history *history = &vm->history;
        bool goes_on = history->sign_ns < history->batch_ns && history->batch_ns - history->sign_ns <= FREEING_NS;

        history->freed_ns = MAX(history->freed_ns, target_now_ns(vm->target) + (goes_on ? FREEING_NS / 2 : 0));
        history->sign_ns = history->batch_ns;
}

void history_note_gone(struct vm *vm, uint64_t seen_ns)
{
        if (seen_ns >= vm->history.sign_ns)
                note_freeing(vm);
}

static void watch_code(struct vm *vm)
{
        struct history *history = &vm->history;
        struct code_usage usage = { 0 };
        bool has_counters = read_counter(vm, COUNTER_COMPILATIONS, &usage.n_compilations) &&
                            read_counter(vm, COUNTER_COMPILED_BYTES, &usage.compiled_bytes);
        bool has_heaps = true;

        for (size_t i = 0; i < vm->layout.n_heaps; i++)
                has_heaps = has_heaps && add_heap_usage(vm, i, &usage);

        bool has_changed = !has_heaps || memcmp(&usage, &history->usage, sizeof(usage)) != 0;
        if (!has_heaps || ((has_changed || !has_counters) && shows_freeing(vm, &usage, has_counters)))
                note_freeing(vm);
        if (has_changed)
                history->code_epoch++;
        if (has_heaps)
                history->usage = usage;
        history->highest_id = MAX(history->highest_id, usage.n_compilations);
}

void history_begin_sample(struct vm *vm)
{
        struct history *history = &vm->history;

        if (history->batch_ns == target_batch_ns(vm->target))
                return;
        history->batch_ns = target_batch_ns(vm->target);
        history->usage_before = history->usage;

        if (history->counters[COUNTER_COMPILED_BYTES] == 0) {
                find_counters(vm);
                history->code_epoch++;
        }
        watch_classes(vm);
        watch_code(vm);
        if (history->batch_ns - history->marks[1].time_ns >= COMPILE_QUEUE_NS) {
                history->marks[0] = history->marks[1];
                history->marks[1] = (struct compile_mark){ history->highest_id, history->batch_ns };
        }
}

uint64_t history_class_since_ns(struct vm *vm)
{
        watch_classes(vm);
        return vm->history.unloaded_ns;
}

uint64_t history_code_since_ns(struct vm *vm, uint64_t compile_id)
{
        struct history *history = &vm->history;
        uint64_t seen_ns = target_now_ns(vm->target);

        /* It may have come since the batch began. */
        watch_code(vm);
        history->highest_id = MAX(history->highest_id, compile_id);

        uint64_t since_ns = history->freed_ns;
        /* The code of an unloaded class is freed with it. */
        if (history->counters[COUNTER_UNLOADED_CLASSES] != 0) {
                watch_classes(vm);
                since_ns = MAX(since_ns, history->unloaded_ns);
        }
        if (compile_id > 0 && compile_id <= history->marks[0].id)
                since_ns = MIN(since_ns, history->marks[0].time_ns + COMPILE_QUEUE_NS);
        return MIN(since_ns, seen_ns);
}
