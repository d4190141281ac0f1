/* Anyone may have written what is read here. */
#include "cursor.h"
#include "sections.h"

#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/summary.h>
#include <zstd.h>

static int read_tasks(struct summary *summary, struct cursor *numbers, struct cursor *texts)
{
        for (uint32_t pid = 0; numbers->n_left > 0 && !texts->failed;) {
                pid += (uint32_t)take_number(numbers);

                uint64_t n_threads = take_number(numbers);
                if (n_threads == 0 || n_threads > SUMMARY_MAX_THREADS - summary->threads.count)
                        return -EBADMSG;

                struct summary_task task = { .pid = pid,
                                             .first_thread = (uint32_t)summary->threads.count,
                                             .n_threads = (uint32_t)n_threads };
                task.cgroup = take_text(texts, PATH_MAX);
                task.process = take_text(texts, COMM_BYTES);
                for (uint32_t i = 0, tid = pid; i < n_threads; i++) {
                        tid += (uint32_t)take_number(numbers);
                        if (array_append(&summary->threads,
                                         (struct summary_thread){ tid, take_text(texts, COMM_BYTES) }) < 0)
                                return -ENOMEM;
                }
                if (array_append(&summary->tasks, task) < 0)
                        return -ENOMEM;
        }
        return 0;
}

static int read_cells(struct summary *summary, struct cursor *sections)
{
        uint64_t second = 0, task = 0, period_ns = 0, n_tasks = summary->tasks.count;

        for (; sections[SECTION_CELLS].n_left > 0; task++) {
                uint64_t samples = take_number(&sections[SECTION_SAMPLES]);
                uint64_t cpu_ns = take_number(&sections[SECTION_TIMES]);

                if (n_tasks == 0 || samples == 0 || summary->cells.count == SUMMARY_MAX_CELLS)
                        return -EBADMSG;
                task = saturating_add(task, take_number(&sections[SECTION_CELLS]));
                if (task >= n_tasks) {
                        second = saturating_add(second, task / n_tasks);
                        task %= n_tasks;
                }
                if (second > UINT32_MAX)
                        return -EBADMSG;
                if (cpu_ns > 0)
                        period_ns = cpu_ns / samples;
                if (array_append(&summary->cells, (struct summary_cell){ (uint32_t)second, (uint32_t)task, samples,
                                                                         cpu_ns ?: samples * period_ns }) < 0)
                        return -ENOMEM;
        }
        return 0;
}

static int read_losses(struct summary *summary, struct cursor *cursor)
{
        for (uint64_t second = 0; cursor->n_left > 0; second++) {
                second = saturating_add(second, take_number(cursor));
                if (second > UINT32_MAX || summary->losses.count == SUMMARY_MAX_CELLS)
                        return -EBADMSG;
                if (array_append(&summary->losses, (struct summary_loss){ second, take_number(cursor) }) < 0)
                        return -ENOMEM;
        }
        return 0;
}

static int read_content(struct summary *summary)
{
        struct cursor all = { summary->content.data, summary->content.size, false };
        struct cursor sections[SECTION_COUNT] = { 0 };

        while (all.n_left > 0) {
                uint64_t number = take_number(&all), n_bytes = take_number(&all);
                const uint8_t *bytes = all.failed ? NULL : take_bytes(&all, n_bytes);

                if (!bytes)
                        return -EBADMSG;
                if (number < SECTION_COUNT)
                        sections[number] = (struct cursor){ bytes, (size_t)n_bytes, false };
        }
        if (!sections[SECTION_CELLS].next)
                return -EOPNOTSUPP;

        summary->start_ns = take_number(&sections[SECTION_START]);
        summary->lacks_vitals = sections[SECTION_LACKS_VITALS].next && take_number(&sections[SECTION_LACKS_VITALS]);
        summary->vitals_bytes = sections[SECTION_VITALS].n_left;
        summary->vitals = TAKE_STRUCT(sections[SECTION_VITALS]).next;
        int r = read_tasks(summary, &sections[SECTION_TASKS], &sections[SECTION_TEXTS])
                        ?: read_cells(summary, sections) ?: read_losses(summary, &sections[SECTION_LOSSES]);
        for (size_t i = 0; r >= 0 && i < SECTION_COUNT; i++)
                if (sections[i].failed || sections[i].n_left > 0)
                        return -EBADMSG;
        return r;
}

/* Leaves the records' payloads in their place, back to back. */
static int join_payloads(struct buffer *records, size_t n_bytes)
{
        for (size_t offset = 0; offset < n_bytes;) {
                const struct perf_event_header *header = (const void *)(records->data + offset);

                if (header->size % 8 != 0 || header->size > n_bytes - offset)
                        return -EBADMSG;

                const struct own_record *own = own_record_cast(header, OWN_SUMMARY);
                if (!own)
                        return -EBADMSG;

                size_t payload_bytes = own->payload_bytes;
                offset += header->size;
                memmove(records->data + records->size, own->payload, payload_bytes);
                records->size += payload_bytes;
        }
        return 0;
}

static int decompress(struct summary *summary)
{
        const struct buffer *frame = &summary->records;
        unsigned long long n_bytes = ZSTD_getFrameContentSize(frame->data, frame->size);

        if (n_bytes == 0 || n_bytes > SUMMARY_MAX_BYTES)
                return -EBADMSG;
        summary->zstd = summary->zstd ?: ZSTD_createDCtx();
        if (!summary->zstd || !buffer_reserve(&summary->content, (size_t)n_bytes))
                return -ENOMEM;
        if (ZSTD_decompressDCtx(summary->zstd, summary->content.data, (size_t)n_bytes, frame->data, frame->size) !=
            n_bytes)
                return -EBADMSG;
        summary->content.size = (size_t)n_bytes;
        return 0;
}

struct summary_place summary_find(const struct strings *facts, uint64_t data_end)
{
        const char *text = strings_value(facts, FACT_SUMMARY_BYTES);
        uint64_t n_bytes, end = saturating_sub(data_end, OWN_RECORD_MIN_BYTES);

        if (!text || parse_u64(text, 10, &n_bytes) < 0)
                return (struct summary_place){ 0 };
        return (struct summary_place){ saturating_sub(end, n_bytes), n_bytes };
}

int summary_read(struct summary *summary, int fd, struct summary_place place)
{
        summary->tasks.count = summary->threads.count = summary->cells.count = summary->losses.count = 0;
        buffer_clear(&summary->records);
        buffer_clear(&summary->content);
        if (place.n_bytes == 0 || place.n_bytes % 8 != 0 || place.n_bytes > UINT64_C(2) * SUMMARY_MAX_BYTES)
                return -EBADMSG;
        if (!buffer_reserve(&summary->records, (size_t)place.n_bytes))
                return -ENOMEM;

        int r = file_pread_all(fd, summary->records.data, (size_t)place.n_bytes, place.offset);
        if (r < 0)
                return r == -ENODATA ? -EBADMSG : r;
        return join_payloads(&summary->records, (size_t)place.n_bytes) ?: decompress(summary) ?: read_content(summary);
}

bool summary_equal(const struct summary *a, const struct summary *b)
{
        bool equal = a->start_ns == b->start_ns && a->tasks.count == b->tasks.count &&
                     a->threads.count == b->threads.count && a->cells.count == b->cells.count &&
                     a->losses.count == b->losses.count && a->vitals_bytes == b->vitals_bytes &&
                     a->lacks_vitals == b->lacks_vitals &&
                     (a->vitals_bytes == 0 || memcmp(a->vitals, b->vitals, a->vitals_bytes) == 0);

        for (size_t i = 0; equal && i < a->tasks.count; i++) {
                const struct summary_task *x = &a->tasks.items[i], *y = &b->tasks.items[i];

                equal = x->pid == y->pid && x->n_threads == y->n_threads && streq(x->process, y->process) &&
                        streq(x->cgroup, y->cgroup);
        }
        for (size_t i = 0; equal && i < a->threads.count; i++)
                equal = a->threads.items[i].tid == b->threads.items[i].tid &&
                        streq(a->threads.items[i].name, b->threads.items[i].name);
        for (size_t i = 0; equal && i < a->cells.count; i++)
                equal = memcmp(&a->cells.items[i], &b->cells.items[i], sizeof(struct summary_cell)) == 0;
        for (size_t i = 0; equal && i < a->losses.count; i++)
                equal = memcmp(&a->losses.items[i], &b->losses.items[i], sizeof(struct summary_loss)) == 0;
        return equal;
}

void summary_done(struct summary *summary)
{
        array_done(&summary->tasks);
        array_done(&summary->threads);
        array_done(&summary->cells);
        array_done(&summary->losses);
        buffer_done(&summary->records);
        buffer_done(&summary->content);
        ZSTD_freeDCtx(TAKE_PTR(summary->zstd));
}
