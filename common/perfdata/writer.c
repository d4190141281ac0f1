#include "compressor.h"
#include "features/table.h"
#include "layout.h"

#include <inttypes.h>
#include <perfrec/own-record.h>
#include <perfrec/summary.h>
#include <perfrec/writer.h>

#define OWN_STAGES (FEATURES_OF_EVENTS | FEATURES_OF_FILE)

struct writer {
        struct layout layout;
        struct compressor compressor;
        struct feature_set features;     /* of OWN_STAGES */
        struct description *description; /* NULL unless a file takes records */
        struct summarizer *summarizer;   /* NULL if the file gets no summary */
        struct clock_pair start;
        uint64_t content_bytes, packed_bytes;
};

struct writer *writer_new(void)
{
        return calloc(1, sizeof(struct writer));
}

static void writer_drop_file(struct writer *writer)
{
        summarizer_free(TAKE_PTR(writer->summarizer));
        description_unref(TAKE_PTR(writer->description));
}

void writer_free(struct writer *writer)
{
        if (!writer)
                return;

        layout_done(&writer->layout);
        compressor_done(&writer->compressor);
        feature_set_done(&writer->features);
        writer_drop_file(writer);
        free(writer);
}

/* Passes the result of a step on. After a failure the file takes nothing more. */
static int writer_check(struct writer *writer, int result)
{
        if (result < 0) {
                (void)layout_roll_back(&writer->layout);
                writer_drop_file(writer);
        }
        return result;
}

static void append_start_fact(struct buffer *records, uint64_t time_ns)
{
        char fact[64];
        int length = snprintf(fact, sizeof(fact), FACT_START_NS "=%" PRIu64, time_ns);

        own_record_append(records, OWN_FACTS, fact, (size_t)length + 1);
}

static clockid_t events_clock(const struct file_events *events)
{
        ARRAY_FOREACH(event, events)
                if (event->attr.use_clockid)
                        return event->attr.clockid;
        return CLOCK_MONOTONIC;
}

static uint32_t features_of_stages(unsigned stages)
{
        uint32_t bits = 0;

        for (enum feature feature = 0; feature < FEATURE_COUNT; feature++)
                if (feature_types[feature].stage & stages)
                        bits |= 1U << feature;
        return bits;
}

/* Builds our sections, and takes those of the given stages from the description. */
static int writer_gather_sections(struct writer *writer, const struct file_summary *summary, unsigned stages,
                                  struct layout_sections *ret, struct error *error)
{
        const struct description *description = writer->description;
        const struct feature_input input = {
                .root_fd = -1,
                .n_cpus = description->n_cpus,
                .events = &description->events,
                .compressed = description->compression_level != COMPRESSION_NONE,
                .compression_level = description->compression_level,
                .frame_content_max_bytes = WRITER_FRAME_MAX_BYTES,
                .compression_ratio = writer->packed_bytes > 0
                                             ? (uint32_t)((writer->content_bytes + writer->packed_bytes / 2) /
                                                          writer->packed_bytes)
                                             : 1,
                .build_ids = &summary->build_ids,
                .first_sample_ns = summary->first_sample_ns,
                .last_sample_ns = summary->last_sample_ns,
                .clock = writer->start,
                .clock_id = events_clock(&description->events),
        };

        int r = feature_set_build(&writer->features, OWN_STAGES, &input, error);
        if (r < 0)
                return r;

        *ret = (struct layout_sections){ 0 };
        layout_sections_add(ret, &description->features, features_of_stages(stages));
        layout_sections_add(ret, &writer->features, features_of_stages(OWN_STAGES));
        return 0;
}

static int writer_create(struct writer *writer, int fd, struct error *error)
{
        const struct description *description = writer->description;
        _cleanup_(buffer_done) struct buffer facts = { 0 };
        struct layout_sections sections;

        int r = writer_gather_sections(writer, &(struct file_summary){ .build_ids = description->build_ids },
                                       FEATURES_OF_HOST, &sections, error);
        if (r < 0)
                return r;

        own_record_append_facts(&facts, &description->facts);
        append_start_fact(&facts, writer->start.sample_ns);
        r = layout_create(&writer->layout, fd, &description->events, &sections, &facts);
        return r < 0 ? error_set(error, r, "%m") : 0;
}

int writer_begin(struct writer *writer, int fd, struct description *description, struct clock_pair start,
                 struct error *error)
{
        description_ref(description);
        writer_drop_file(writer);
        writer->description = description;
        writer->summarizer = summarizer_new(&description->events, &description->facts, start);
        writer->start = start;
        writer->content_bytes = writer->packed_bytes = 0;

        int r = writer_create(writer, fd, error);
        if (r < 0)
                writer_drop_file(writer);
        return r;
}

static int writer_append_compressed(struct writer *writer, const uint8_t *records, size_t n_bytes)
{
        struct buffer *staged = &writer->layout.staged;

        for (size_t done_bytes = 0; done_bytes < n_bytes;) {
                size_t size_before = staged->size;
                ssize_t n = compressor_pack(&writer->compressor, writer->description->compression_level,
                                            records + done_bytes, n_bytes - done_bytes, staged);
                if (n < 0)
                        return (int)n;

                done_bytes += (size_t)n;
                writer->content_bytes += (size_t)n;
                writer->packed_bytes += staged->size - size_before;

                int r = layout_spill(&writer->layout);
                if (r < 0)
                        return r;
        }
        return 0;
}

int writer_commit(struct writer *writer, const void *records, size_t n_bytes)
{
        static const struct perf_event_header finished_round = { .type = RECORD_FINISHED_ROUND,
                                                                 .size = sizeof(finished_round) };

        if (!writer->description)
                return -EBADFD;
        if (n_bytes == 0)
                return 0;

        summarizer_add(writer->summarizer, records, n_bytes);

        int r = writer->description->compression_level == COMPRESSION_NONE
                        ? layout_append(&writer->layout, records, n_bytes)
                        : writer_append_compressed(writer, records, n_bytes);
        if (r >= 0) {
                /* Outside the frames, where every reader sees it. */
                buffer_append(&writer->layout.staged, &finished_round, sizeof(finished_round));
                r = layout_commit(&writer->layout);
        }
        return writer_check(writer, r);
}

/* A file can do without its summary. The last facts fit into a record of the least size, where readers look. */
static void writer_stage_end(struct writer *writer, uint64_t end_ns)
{
        const struct summary *summary = summarizer_finish(writer->summarizer, end_ns);
        _cleanup_(buffer_done) struct buffer records = { 0 };
        char facts[OWN_RECORD_MIN_BYTES - sizeof(struct own_record)];

        size_t n_bytes = (size_t)snprintf(facts, sizeof(facts), FACT_END_NS "=%" PRIu64, end_ns) + 1;
        if (summary && summary_append_records(summary, &records) >= 0) {
                buffer_append(&writer->layout.staged, records.data, records.size);
                n_bytes += (size_t)snprintf(facts + n_bytes, sizeof(facts) - n_bytes,
                                            FACT_SUMMARY_BYTES "=%" PRIu32, (uint32_t)records.size) +
                           1;
        }
        own_record_append(&writer->layout.staged, OWN_FACTS, facts, n_bytes);
}

static int writer_close(struct writer *writer, const struct file_summary *summary, struct error *error)
{
        _cleanup_(build_id_list_done) struct build_id_list build_ids = { 0 };
        struct file_summary whole = *summary;
        struct layout_sections sections;

        if (build_id_list_extend(&build_ids, &writer->description->build_ids) < 0 ||
            build_id_list_extend(&build_ids, &summary->build_ids) < 0)
                return error_no_memory(error);
        whole.build_ids = build_ids;

        int r = writer_gather_sections(writer, &whole, FEATURES_OF_HOST | FEATURES_OF_HARDWARE, &sections, error);
        if (r < 0)
                return r;

        writer_stage_end(writer, summary->end_ns);
        r = layout_close(&writer->layout, &sections);
        return r < 0 ? error_set(error, r, "%m") : 0;
}

int writer_end(struct writer *writer, const struct file_summary *summary, struct error *error)
{
        if (!writer->description)
                return error_set(error, -EBADFD, "%m");

        int r = writer_check(writer, writer_close(writer, summary, error));
        writer_drop_file(writer);
        return r;
}

uint64_t writer_file_bytes(const struct writer *writer)
{
        return writer->layout.file_bytes;
}

int writer_end_abandoned(int fd, const struct strings *facts, const struct feature_set *features)
{
        _cleanup_(layout_done) struct layout layout = { 0 };
        struct layout_sections sections = { 0 };

        int r = layout_resume(&layout, fd);
        if (r < 0)
                return r;

        own_record_append_facts(&layout.staged, facts);
        layout_sections_add(&sections, features, features->present);
        r = layout_close(&layout, &sections);
        if (r < 0)
                (void)layout_roll_back(&layout);
        return r;
}
