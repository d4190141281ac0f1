#include <inttypes.h>
#include <perfrec/feature-parse.h>
#include <perfrec/file.h>
#include <perfrec/own-record.h>
#include <perfrec/quantity.h>
#include <perfrec/reader.h>
#include <perfrec/store.h>
#include <perfrec/vital-entry.h>
#include <perfrec/writer.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <systemd/sd-id128.h>

/* What the writer would have known at the file's end. */
struct findings {
        struct file_summary summary;
        struct buffer vitals;
        sd_id128_t boot_id;
        bool ended;
};

static void findings_done(struct findings *findings)
{
        build_id_list_done(&findings->summary.build_ids);
        buffer_done(&findings->vitals);
}

static int findings_add_facts(struct findings *findings, const struct own_record *record)
{
        _cleanup_(strings_done) struct strings facts = { 0 };
        uint64_t start_ns;

        int r = own_record_read_facts(record, &facts);
        if (r < 0)
                return r;

        const char *start = strings_value(&facts, FACT_START_NS), *boot_id = strings_value(&facts, FACT_BOOT_ID);
        if (start && parse_u64(start, 10, &start_ns) >= 0)
                findings->summary.end_ns = MAX(findings->summary.end_ns, start_ns);
        if (boot_id)
                (void)sd_id128_from_string(boot_id, &findings->boot_id);
        findings->ended |= strings_value(&facts, FACT_END_NS) != NULL;
        return 0;
}

static int findings_add_mapping(struct findings *findings, const struct record_mmap2 *mapping)
{
        struct build_id id = build_id_make(mapping->id, mapping->id_size);
        bool kernel = record_in_kernel(&mapping->header);

        /* The kernel's mapping has the name of a symbol appended. */
        return build_id_list_add(&findings->summary.build_ids, &id, kernel,
                                 kernel && startswith(mapping->path, KERNEL_NAME) ? KERNEL_NAME : mapping->path);
}

static int findings_add(struct findings *findings, const struct file_events *events,
                        const struct reader_record *record)
{
        const struct perf_event_header *header = record->header;
        const struct own_record *facts = own_record_cast(header, OWN_FACTS);
        struct file_summary *summary = &findings->summary;

        /* The end is the first instant that a file does not cover. */
        if (record->time_ns > 0)
                summary->end_ns = MAX(summary->end_ns, saturating_add(record->time_ns, 1));

        if (header->type == PERF_RECORD_SAMPLE && !events->items[record->event].is_unlisted) {
                if (summary->first_sample_ns == 0)
                        summary->first_sample_ns = record->time_ns;
                summary->last_sample_ns = record->time_ns;
        }
        if (header->type == PERF_RECORD_MMAP2 && (header->misc & PERF_RECORD_MISC_MMAP_BUILD_ID))
                return findings_add_mapping(findings, (const struct record_mmap2 *)header);
        vital_payloads_add(&findings->vitals, header);
        return facts ? findings_add_facts(findings, facts) : 0;
}

static int findings_read(struct findings *findings, struct reader *reader, struct error *error)
{
        struct reader_record record;

        int r = feature_parse_build_ids(&reader_file(reader)->features, &findings->summary.build_ids);
        if (r < 0 && r != -ENODATA)
                return error_set(error, r, "cannot read its build-ids: %m");

        while ((r = reader_next(reader, &record, error)) > 0) {
                r = findings_add(findings, &reader_file(reader)->events, &record);
                if (r < 0)
                        return error_set(error, r, "record at offset %" PRIu64 ": %m", record.offset);
        }

        /* Where nothing ran, they are all that shows how long the recording went on. */
        struct vital_counts vitals;
        (void)vital_entries_count(&findings->vitals, &vitals);
        findings->summary.end_ns = MAX(findings->summary.end_ns, vitals.end_ns + 1);
        return r;
}

static bool is_current_boot(int root_fd, sd_id128_t boot_id)
{
        char text[SD_ID128_UUID_STRING_MAX];
        sd_id128_t current;

        return file_read_text(root_fd, "proc/sys/kernel/random/boot_id", text, sizeof(text)) >= 0 &&
               sd_id128_from_string(text, &current) >= 0 && sd_id128_equal(current, boot_id);
}

static int complete_features(const struct feature_set *open, const struct findings *findings, int root_fd,
                             struct feature_set *features, struct error *error)
{
        struct feature_cpus cpus = { 0 };
        bool same_hardware = feature_parse_nrcpus(open, &cpus) >= 0 && is_current_boot(root_fd, findings->boot_id);
        /* Without a clock no CLOCK_DATA is built, so the file keeps its own. */
        const struct feature_input input = {
                .root_fd = root_fd,
                .n_cpus = cpus.n_available,
                .build_ids = &findings->summary.build_ids,
                .first_sample_ns = findings->summary.first_sample_ns,
                .last_sample_ns = findings->summary.last_sample_ns,
        };

        int r = feature_set_build(features, FEATURES_OF_FILE | (same_hardware ? FEATURES_OF_HARDWARE : 0), &input,
                                  error);
        if (r < 0)
                return r;
        return feature_set_fill(features, open) < 0 ? error_no_memory(error) : 0;
}

static int end_file(int fd, int root_fd, struct error *error)
{
        _cleanup_(reader_freep) struct reader *reader = NULL;
        _cleanup_(findings_done) struct findings findings = { 0 };
        _cleanup_(feature_set_done) struct feature_set features = { 0 };
        _cleanup_(strings_done) struct strings facts = { 0 };

        int r = reader_open_fd(fd, READER_FILE_ORDER, &reader, error);
        if (r < 0)
                return r;
        r = findings_read(&findings, reader, error);
        if (r < 0 || findings.ended)
                return r;

        r = complete_features(&reader_file(reader)->features, &findings, root_fd, &features, error);
        if (r < 0)
                return r;
        if (strings_add(&facts, FACT_RECOVERED "=1") < 0 ||
            strings_addf(&facts, FACT_END_NS "=%" PRIu64, findings.summary.end_ns) < 0)
                return error_no_memory(error);

        r = writer_end_abandoned(fd, &facts, &features);
        if (r == -EBADMSG)
                return error_set(error, r, "its data does not end as that of an open file does");
        return r < 0 ? error_set(error, r, "%m") : 0;
}

/* Whether it can be read to its end, and the machine has had no power cut since it was written. */
static bool seems_sound(int fd)
{
        _cleanup_(reader_freep) struct reader *reader = NULL;
        _cleanup_(findings_done) struct findings findings = { 0 };
        struct error error;
        sd_id128_t boot_id;

        return reader_open_fd(fd, READER_FILE_ORDER, &reader, &error) >= 0 &&
               findings_read(&findings, reader, &error) >= 0 && sd_id128_get_boot(&boot_id) >= 0 &&
               sd_id128_equal(boot_id, findings.boot_id);
}

int store_recover(int folder_fd, struct store_file *file, int root_fd, struct error *error)
{
        _cleanup_close_ int fd = openat(folder_fd, STORE_NAME(*file), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd < 0)
                return error_set(error, -errno, "%m");
        if (flock(fd, LOCK_EX | LOCK_NB) < 0)
                return errno == EWOULDBLOCK ? error_set(error, -EBUSY, "it is still being written")
                                            : error_set(error, -errno, "cannot lock it: %m");

        int was_cut = writer_repair(fd, seems_sound(fd));
        if (was_cut < 0)
                return error_set(error, was_cut, "cannot check its commits: %m");
        int r = end_file(fd, root_fd, error);
        if (r < 0)
                return r == -ENODATA ? -EBADMSG : r;

        /* Only the newest closed files are checked at the next start, and this may be an old one. */
        if (fsync(fd) < 0)
                return error_set(error, -errno, "cannot sync it: %m");

        r = store_advance(folder_fd, file, STORE_CLOSED);
        return r < 0 ? error_set(error, r, "cannot rename it: %m") : was_cut;
}

bool store_is_torn(int folder_fd, struct store_file file)
{
        _cleanup_close_ int fd =
                openat(folder_fd, STORE_NAME(file), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        struct stat status;

        if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
                return false;
        return status.st_size == 0 ||
               (writer_find_tear(fd, false) > 0 && writer_find_tear(fd, seems_sound(fd)) > 0);
}
