/* Parses any bytes as vital signs. What can be read must be written and read again with the same sums, and give a
 * timeline whose points are in order. */
#include "fuzz.h"

#include "../../common/timeline/vital-sums.h"

#define N_SECONDS 1000U

struct copy {
        struct vital_writer writer;
        struct buffer payloads;
        uint64_t sum;
};

static int copy_entry(void *context, const struct vital_entry *entry)
{
        struct copy *copy = context;

        require(entry->since_ns <= entry->until_ns && entry->vital < VITAL_COUNT);
        copy->sum += vital_is_level(entry->vital) ? 0 : entry->value;
        return vital_writer_append(&copy->writer, entry, &copy->payloads);
}

static void copy_done(struct copy *copy)
{
        vital_writer_done(&copy->writer);
        buffer_done(&copy->payloads);
}

static void check_timeline(const uint8_t *data, size_t n_bytes)
{
        static const struct selection selection = { .since_ns = NS_PER_S / 3 };
        const struct input input = { .host = (char[]){ "" }, .ours = true, .end_ns = TIME_NEVER };
        _cleanup_(timeline_done) struct timeline timeline = { .n_seconds = N_SECONDS };
        atomic_size_t n_used_bytes = 0;
        _cleanup_(vital_sums_done) struct vital_sums sums = { .shared_bytes = &n_used_bytes,
                                                              .is_coarse = n_bytes % 2 };

        require(vital_sums_add(&sums, &input, &selection,
                               &(struct summary){ .vitals = data, .vitals_bytes = n_bytes }, true) >= 0);
        require(vital_sums_join(&timeline, &selection, &(struct vital_sums *){ &sums }, 1) >= 0);
        ARRAY_FOREACH(series, &timeline.vitals) {
                uint32_t end = 0;

                ARRAY_FOREACH(point, &series->points) {
                        require(point->second >= end && point->n_seconds > 0);
                        end = point->second + point->n_seconds;
                }
                require(end > 0 && end <= N_SECONDS);
        }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_(copy_done) struct copy first = { 0 }, second = { 0 };

        int r = vital_entries_parse(data, n_bytes, copy_entry, &first);
        require(r == 0 || r == -EBADMSG);
        require(vital_entries_parse(first.payloads.data, first.payloads.size, copy_entry, &second) == 0);
        require(first.sum == second.sum && first.payloads.size == second.payloads.size);
        check_timeline(data, n_bytes);
        return 0;
}
