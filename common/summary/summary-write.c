#include "sections.h"

#include <perfrec/summary.h>
#include <zstd.h>

#define COMPRESSION_LEVEL 3

DEFINE_CLEANUP(ZSTD_CCtx *, ZSTD_freeCCtx)

static void write_tasks(const struct summary *summary, struct buffer *numbers, struct buffer *texts)
{
        uint32_t pid = 0;

        ARRAY_FOREACH(task, &summary->tasks) {
                uint32_t tid = task->pid;

                buffer_append_uleb128(numbers, task->pid - pid);
                buffer_append_uleb128(numbers, task->n_threads);
                buffer_append_string(texts, task->cgroup);
                buffer_append_string(texts, task->process);
                pid = task->pid;
                for (uint32_t i = 0; i < task->n_threads; i++) {
                        const struct summary_thread *thread = &summary->threads.items[task->first_thread + i];

                        buffer_append_uleb128(numbers, thread->tid - tid);
                        buffer_append_string(texts, thread->name);
                        tid = thread->tid;
                }
        }
}

static void write_cells(const struct summary *summary, struct buffer *sections)
{
        uint64_t next_place = 0, period_ns = 0;

        ARRAY_FOREACH(cell, &summary->cells) {
                uint64_t place = (uint64_t)cell->second * summary->tasks.count + cell->task;

                buffer_append_uleb128(&sections[SECTION_CELLS], place - next_place);
                buffer_append_uleb128(&sections[SECTION_SAMPLES], cell->samples);
                next_place = place + 1;

                /* As a rule all samples weigh the same, and then all but the first of these are 0. */
                bool as_before = cell->cpu_ns == cell->samples * period_ns;
                buffer_append_uleb128(&sections[SECTION_TIMES], as_before ? 0 : cell->cpu_ns);
                if (!as_before)
                        period_ns = cell->cpu_ns / cell->samples;
        }
}

static void write_content(const struct summary *summary, struct buffer *content)
{
        struct buffer sections[SECTION_COUNT] = { 0 };
        uint64_t next_second = 0;

        buffer_append_uleb128(&sections[SECTION_START], summary->start_ns);
        write_tasks(summary, &sections[SECTION_TASKS], &sections[SECTION_TEXTS]);
        write_cells(summary, sections);
        ARRAY_FOREACH(loss, &summary->losses) {
                buffer_append_uleb128(&sections[SECTION_LOSSES], loss->second - next_second);
                buffer_append_uleb128(&sections[SECTION_LOSSES], loss->samples);
                next_second = loss->second + 1;
        }

        buffer_append(&sections[SECTION_VITALS], summary->vitals, summary->vitals_bytes);
        buffer_append_uleb128(&sections[SECTION_LACKS_VITALS], summary->lacks_vitals);

        for (enum summary_section i = 0; i < SECTION_COUNT; i++) {
                buffer_append_uleb128(content, i);
                buffer_append_uleb128(content, sections[i].size);
                buffer_append(content, sections[i].data, sections[i].size);
                content->failed |= sections[i].failed;
                buffer_done(&sections[i]);
        }
}

int summary_append_records(const struct summary *summary, struct buffer *records)
{
        _cleanup_(buffer_done) struct buffer content = { 0 };

        write_content(summary, &content);
        if (content.size > SUMMARY_MAX_BYTES)
                return -E2BIG;

        size_t room_bytes = ZSTD_compressBound(content.size);
        _cleanup_free_ uint8_t *frame = malloc(room_bytes);
        _cleanup_(ZSTD_freeCCtxp) ZSTD_CCtx *zstd = ZSTD_createCCtx();
        if (content.failed || !frame || !zstd)
                return -ENOMEM;

        ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
        ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
        size_t n_bytes = ZSTD_compress2(zstd, frame, room_bytes, content.data, content.size);
        if (ZSTD_isError(n_bytes))
                return -ENOMEM;

        for (size_t done = 0; done < n_bytes; done += OWN_PAYLOAD_MAX_BYTES)
                own_record_append(records, OWN_SUMMARY, frame + done, MIN(n_bytes - done, OWN_PAYLOAD_MAX_BYTES));
        return buffer_status(records);
}
