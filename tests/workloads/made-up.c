/* Writes a made-up recording with the project's writer. Built for s390x, it gives a real big-endian file. */
#include <fcntl.h>
#include <perfrec/accounts.h>
#include <perfrec/writer.h>

#define EVENT_ID 7
#define PID 4242
#define START_NS 1000000
#define N_SAMPLES 300
#define N_LOST 5

static const struct build_id binary_id = { 20, { 1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
                                                 11, 12, 13, 14, 15, 16, 17, 18, 19, 20 } };

static struct description *describe(char **facts, struct error *error)
{
        const struct perf_event_attr attr = {
                .type = PERF_TYPE_SOFTWARE,
                .size = ATTR_BYTES,
                .config = PERF_COUNT_SW_CPU_CLOCK,
                .sample_period = 1000,
                .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                               PERF_SAMPLE_CPU,
                .sample_id_all = 1,
                .use_clockid = 1,
                .clockid = CLOCK_MONOTONIC,
        };
        _cleanup_(description_unrefp) struct description *description = description_new();
        _cleanup_close_ int root_fd = open("/", O_PATH | O_CLOEXEC);

        struct file_event *event = description ? file_events_add(&description->events, &attr, "cpu-clock") : NULL;
        if (!event || array_append(&event->ids, EVENT_ID) < 0)
                return NULL;
        for (; *facts; facts++)
                if (strings_add(&description->facts, *facts) < 0)
                        return NULL;

        description->n_cpus = (uint32_t)sysconf(_SC_NPROCESSORS_CONF);
        const struct feature_input input = {
                .root_fd = root_fd,
                .n_cpus = description->n_cpus,
                .events = &description->events,
                .command_line = &(struct strings){ 0 },
        };
        if (feature_set_build(&description->features, FEATURES_OF_HOST | FEATURES_OF_HARDWARE, &input, error) < 0)
                return NULL;
        return TAKE_PTR(description);
}

static void append_record(struct buffer *records, struct perf_event_header *head, size_t head_bytes,
                          const char *text)
{
        const struct record_trailer trailer = { .pid = PID, .tid = PID, .time_ns = START_NS, .id = EVENT_ID };
        size_t text_bytes = *text ? ALIGN_TO(strlen(text) + 1, 8) : 0;

        head->size = (uint16_t)(head_bytes + text_bytes + sizeof(trailer));
        buffer_append(records, head, head_bytes);
        buffer_append(records, text, strlen(text));
        buffer_append_zeroes(records, text_bytes - strlen(text));
        buffer_append(records, &trailer, sizeof(trailer));
}

static int make_records(struct buffer *records)
{
        _cleanup_(accounts_done) struct accounts accounts = { 0 };
        struct record_comm comm = { .header.type = PERF_RECORD_COMM, .pid = PID, .tid = PID };
        struct record_lost lost = { .header.type = PERF_RECORD_LOST, .id = EVENT_ID, .count = N_LOST };
        struct record_lost_samples lost_samples = { .header.type = PERF_RECORD_LOST_SAMPLES, .count = N_LOST };
        struct record_mmap2 mapping = {
                .header = { .type = PERF_RECORD_MMAP2,
                            .misc = PERF_RECORD_MISC_USER | PERF_RECORD_MISC_MMAP_BUILD_ID },
                .pid = PID,
                .tid = PID,
                .start = 0x10000,
                .length = 0x1000,
                .id_size = binary_id.size,
                .prot = 5,
        };

        memcpy(mapping.id, binary_id.bytes, sizeof(mapping.id));
        append_record(records, &comm.header, sizeof(comm), "made-up");
        append_record(records, &mapping.header, sizeof(mapping), "/made/up");
        append_record(records, &lost.header, sizeof(lost), "");
        append_record(records, &lost_samples.header, sizeof(lost_samples), "");
        for (uint64_t i = 0; i < N_SAMPLES; i++) {
                const struct sample_head sample = {
                        .header = { PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, sizeof(sample) },
                        .id = EVENT_ID,
                        .ip = mapping.start + i,
                        .pid = PID,
                        .tid = PID,
                        .time_ns = START_NS + 1 + i,
                };
                buffer_append(records, &sample, sizeof(sample));
        }
        if (accounts_add(&accounts, 0, ACCOUNT_WRITTEN, N_SAMPLES) < 0 ||
            accounts_add(&accounts, 0, ACCOUNT_DROPPED_DISK, N_LOST) < 0)
                return -ENOMEM;
        accounts_append_records(&accounts, records);
        return buffer_status(records);
}

static int write_file(int fd, char **facts, struct error *error)
{
        _cleanup_(description_unrefp) struct description *description = describe(facts, error);
        _cleanup_(writer_freep) struct writer *writer = writer_new();
        _cleanup_(buffer_done) struct buffer records = { 0 };
        _cleanup_(build_id_list_done) struct build_id_list build_ids = { 0 };
        const struct clock_pair start = { UINT64_C(1798218252123456789), START_NS };

        if (!description || !writer || make_records(&records) < 0 ||
            build_id_list_add(&build_ids, &binary_id, false, "/made/up") < 0)
                return -ENOMEM;

        const struct file_summary summary = { build_ids, START_NS + 1, START_NS + N_SAMPLES, START_NS + NS_PER_S };
        return writer_begin(writer, fd, description, start, error) ?: writer_commit(writer, records.data, records.size) ?: writer_end(writer, &summary, error);
}

int main(int argc, char **argv)
{
        struct error error = { "usage: made-up FILE [KEY=VALUE]..." };

        _cleanup_close_ int fd = argc > 1 ? open(argv[1], O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
        if (fd >= 0 && write_file(fd, argv + 2, &error) >= 0)
                return EXIT_SUCCESS;
        fprintf(stderr, "%s\n", error.text);
        return EXIT_FAILURE;
}
