/* One file, as far as its head and its last record tell. */
#include "input.h"

#include <perfrec/feature-parse.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <sys/file.h>
#include <sys/stat.h>

#define FACTS_MAX 4096U

static void read_time_fact(const struct strings *facts, const char *key, uint64_t *time_ns)
{
        const char *text = strings_value(facts, key);

        if (text)
                (void)parse_u64(text, 10, time_ns);
}

void record_read_end_fact(const struct perf_event_header *record, uint64_t *end_ns)
{
        const struct own_record *own = own_record_cast(record, OWN_FACTS);
        _cleanup_(strings_done) struct strings facts = { 0 };

        if (own && own_record_read_facts(own, &facts) >= 0)
                read_time_fact(&facts, FACT_END_NS, end_ns);
}

bool fact_read_pair(const char *fact, const char *key, uint64_t *ret_first, uint64_t *ret_second)
{
        const char *value = startswith(fact, key);
        char *rest;

        if (!value || *value != '=')
                return false;
        *ret_first = strtoull(value + 1, &rest, 10);
        return *rest == ' ' && parse_u64(rest + 1, 10, ret_second) >= 0;
}

/* Damage is left for the replay to report. */
static int read_first_facts(struct reader *reader, struct strings *facts)
{
        const struct own_record *own;
        struct reader_record record;
        struct error ignored;

        while (reader_next(reader, &record, &ignored) > 0 && (own = own_record_cast(record.header, OWN_FACTS))) {
                if (own_record_read_facts(own, facts) == -ENOMEM)
                        return -ENOMEM;
                if (facts->count > FACTS_MAX)
                        return -E2BIG;
        }
        return 0;
}

/* The last facts of a closed file fit into a record of the least size. */
static void read_end(struct input *input, int fd, const struct reader_file *file)
{
        union {
                struct perf_event_header header;
                uint64_t words[OWN_RECORD_MIN_BYTES / sizeof(uint64_t)];
        } last;
        _cleanup_(strings_done) struct strings facts = { 0 };
        uint64_t data_end = file->data_offset + file->data_bytes;

        if (file->data_bytes < sizeof(last) ||
            file_pread_all(fd, &last, sizeof(last), data_end - sizeof(last)) < 0 ||
            last.header.size != sizeof(last))
                return;

        const struct own_record *own = own_record_cast(&last.header, OWN_FACTS);
        if (own && own_record_read_facts(own, &facts) >= 0) {
                read_time_fact(&facts, FACT_END_NS, &input->end_ns);
                input->summary = summary_find(&facts, data_end);
        }
}

static uint64_t hash_feature(uint64_t seed, const struct feature_set *features, enum feature feature)
{
        const char *text = "";

        (void)feature_parse_string(features, feature, &text);
        return hash_text(seed, text);
}

/* perf notes no boot id. Its files are taken to be of one boot if the host, the kernel and the clock are the same.
 */
static uint64_t identify_boot(const struct input *input, const struct reader_file *file)
{
        const struct perf_event_attr *attr = &file->events.items[0].attr;
        const char *boot_id = strings_value(&input->facts, FACT_BOOT_ID);
        int32_t clock = attr->use_clockid ? attr->clockid : -1;
        uint64_t hash = hash_bytes(0, &clock, sizeof(clock));

        if (boot_id)
                return hash_text(hash, boot_id);
        hash = hash_feature(hash, &file->features, FEATURE_HOSTNAME);
        hash = hash_feature(hash, &file->features, FEATURE_OSRELEASE);
        return hash_feature(hash, &file->features, FEATURE_ARCH);
}

int input_read_head(struct input *input, int fd, struct error *error)
{
        _cleanup_(reader_freep) struct reader *reader = NULL;
        const char *host = "";
        struct stat status;
        uint64_t last_ns;
        clockid_t clock;

        if (fstat(fd, &status) < 0)
                return error_set(error, -errno, "%m");
        if (!S_ISREG(status.st_mode))
                return error_set(error, -ESPIPE, "not a regular file");
        int r = reader_open_fd(fd, READER_FILE_ORDER, &reader, error);
        if (r < 0)
                return r;

        const struct reader_file *file = reader_file(reader);
        r = read_first_facts(reader, &input->facts);
        if (r < 0)
                return error_set(error, r, "cannot read its facts: %m");

        (void)feature_parse_string(&file->features, FEATURE_HOSTNAME, &host);
        (void)feature_parse_clock_data(&file->features, &clock, &input->clock);
        input->host = strdup(host);
        input->identity = file_identity_of(&status);
        input->boot = identify_boot(input, file);
        input->ours = strings_value(&input->facts, FACT_START_NS);
        input->end_ns = TIME_NEVER;
        if (input->ours) {
                read_time_fact(&input->facts, FACT_START_NS, &input->start_ns);
                read_end(input, fd, file);
        } else if (feature_parse_sample_time(&file->features, &input->start_ns, &last_ns) >= 0 && last_ns > 0) {
                input->end_ns = saturating_add(last_ns, 1);
        }
        return input->host ? 0 : error_no_memory(error);
}

void input_take_part(struct input *input, uint32_t n_steps)
{
        struct clock_pair step;
        uint32_t n_taken = 0;

        ARRAY_FOREACH(fact, &input->facts) {
                if (!fact_read_pair(*fact, FACT_CLOCK_STEP, &step.sample_ns, &step.wall_ns) ||
                    step.sample_ns <= input->start_ns || step.sample_ns >= input->end_ns ||
                    n_taken == CLOCK_STEPS_MAX)
                        continue;
                if (n_taken++ == n_steps) {
                        input->part.until_ns = input->end_ns = step.sample_ns;
                        return;
                }
                input->part.since_ns = input->start_ns = step.sample_ns;
                input->clock = step;
        }
}

void input_done(struct input *input)
{
        free(input->path);
        free(input->host);
        closep(&input->fd);
        strings_done(&input->facts);
}

static uint64_t sample_time_of(struct clock_pair clock, uint64_t wall_ns)
{
        return wall_ns >= clock.wall_ns ? saturating_add(clock.sample_ns, wall_ns - clock.wall_ns)
                                        : saturating_sub(clock.sample_ns, clock.wall_ns - wall_ns);
}

struct time_span input_window(const struct input *input, const struct selection *selection)
{
        struct time_span window = { MAX(selection->since_ns, input->part.since_ns),
                                    MIN(selection->until_ns ?: TIME_NEVER, input->part.until_ns ?: TIME_NEVER) };

        if (selection->since_wall_ns > 0)
                window.since_ns = MAX(window.since_ns, sample_time_of(input->clock, selection->since_wall_ns));
        if (selection->until_wall_ns > 0)
                window.until_ns = MIN(window.until_ns, sample_time_of(input->clock, selection->until_wall_ns));
        return window;
}

struct time_span input_overlap(const struct input *input, const struct selection *selection)
{
        struct time_span window = input_window(input, selection);

        return (struct time_span){ MAX(window.since_ns, input->start_ns), MIN(window.until_ns, input->end_ns) };
}

int input_open(const struct input *input)
{
        const int flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
        const char *suffix = endswith(input->path, ".open");

        int fd = input->fd >= 0 ? fcntl(input->fd, F_DUPFD_CLOEXEC, 3) : open(input->path, flags);
        if (fd < 0 && errno == ENOENT && suffix)
                fd = open(PATH_FORMAT("%.*s", (int)(suffix - input->path), input->path), flags);
        return fd < 0 ? -errno : fd;
}

/* One that a crash left is not locked. */
bool input_is_being_written(const struct input *input, struct stat *ret_status)
{
        _cleanup_close_ int fd = input->end_ns == TIME_NEVER ? input_open(input) : -1;

        if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) < 0)
                return fd >= 0 && fstat(fd, ret_status) >= 0;
        (void)flock(fd, LOCK_UN);
        return false;
}

int input_open_reader(const struct input *input, int *ret_fd, struct reader **ret, struct error *error)
{
        _cleanup_close_ int fd = input_open(input);
        if (fd == -ENOENT)
                return 0;
        if (fd < 0)
                return error_set(error, fd, "%s: %m", input->path);

        int r = reader_open_fd(fd, input->ours ? READER_FILE_ORDER : READER_TIME_ORDER, ret, error);
        if (r < 0)
                return error_prefix(error, r, "%s", input->path);
        *ret_fd = TAKE_FD(fd);
        return 1;
}
