#include "inspect/census.h"

#include <fcntl.h>
#include <inttypes.h>
#include <perfrec/quantity.h>

int census_open(struct census *census, const char *path, struct error *error)
{
        if (streq(path, "-") && isatty(STDIN_FILENO))
                return error_set(error, -ENOTTY, "standard input is a terminal");

        _cleanup_close_ int fd = streq(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
                                                  : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
        if (fd < 0)
                return error_set(error, -errno, "cannot open: %m");

        int r = reader_open_fd(fd, READER_FILE_ORDER, &census->reader, error);
        if (r < 0)
                return r;
        census->fd = TAKE_FD(fd);

        census->samples_by_event = calloc(reader_file(census->reader)->events.count, sizeof(uint64_t));
        return census->samples_by_event ? 0 : error_no_memory(error);
}

void census_done(struct census *census)
{
        if (census->reader)
                close(census->fd);
        reader_free(census->reader);
        free(census->samples_by_event);
        strings_done(&census->facts);
        accounts_done(&census->accounts);
        buffer_done(&census->vitals);
}

static void count_sample(struct census *census, const struct reader_record *record)
{
        if (census_is_stall(census, record)) {
                census->n_stalls++;
                return;
        }
        census->n_samples++;
        census->samples_by_event[record->event]++;
        if (record->time_ns == 0)
                return;
        census->first_sample_ns = MIN(census->first_sample_ns ?: UINT64_MAX, record->time_ns);
        census->last_sample_ns = MAX(census->last_sample_ns, record->time_ns);
}

static int count_own(struct census *census, const struct reader_record *record, struct error *error)
{
        const struct own_record *facts = own_record_cast(record->header, OWN_FACTS);
        const struct own_record *accounts = own_record_cast(record->header, OWN_ACCOUNTS);

        vital_payloads_add(&census->vitals, record->header);
        if (!facts && !accounts)
                return 0;
        census->ours = true;
        census->fact_bytes += facts ? facts->payload_bytes : 0;
        if (census->fact_bytes > CENSUS_MAX_FACT_BYTES)
                return error_set(error, -EFBIG, "more than %s of facts", FORMAT_SIZE(CENSUS_MAX_FACT_BYTES));

        int r = facts ? own_record_read_facts(facts, &census->facts)
                      : accounts_add_record(&census->accounts, accounts);
        if (r == -ENOMEM)
                return error_no_memory(error);
        return r < 0 ? error_set(error, -EBADMSG, "a record of %s is malformed", facts ? "facts" : "accounts") : 0;
}

int census_next(struct census *census, struct reader_record *ret, struct error *error)
{
        int r = reader_next(census->reader, ret, error);
        if (r <= 0)
                return r;

        switch (ret->header->type) {
        case PERF_RECORD_SAMPLE:
                count_sample(census, ret);
                break;
        case PERF_RECORD_LOST:
                census->sum_of_lost =
                        saturating_add(census->sum_of_lost, ((struct record_lost *)ret->header)->count);
                break;
        case PERF_RECORD_LOST_SAMPLES:
                census->sum_of_lost_samples =
                        saturating_add(census->sum_of_lost_samples, record_samples_lost(ret->header));
                break;
        case PERF_RECORD_THROTTLE:
                census->n_throttles++;
                break;
        case RECORD_EVENT_TYPE:
                r = count_own(census, ret, error);
                break;
        default:
                break;
        }
        return r < 0 ? error_prefix(error, r, "at offset %" PRIu64, ret->offset) : 1;
}

struct account_row census_totals(const struct census *census)
{
        if (census->ours)
                return accounts_total(&census->accounts);

        /* Since 6.1, perf repeats as LOST_SAMPLES what the kernel has reported as LOST. */
        return (struct account_row){ .of = {
                                             [ACCOUNT_WRITTEN] = census->n_samples,
                                             [ACCOUNT_LOST_IN_KERNEL] =
                                                     MAX(census->sum_of_lost, census->sum_of_lost_samples),
                                             [ACCOUNT_THROTTLED] = census->n_throttles,
                                     } };
}

uint64_t census_lost(const struct census *census)
{
        struct account_row totals = census_totals(census);

        return MAX(account_row_lost(&totals), MAX(census->sum_of_lost, census->sum_of_lost_samples));
}

bool census_time_fact(const struct census *census, const char *key, uint64_t *ret_ns)
{
        const char *value = strings_value(&census->facts, key);

        return value && parse_u64(value, 10, ret_ns) >= 0;
}

const char *census_state(const struct census *census)
{
        if (reader_file(census->reader)->unfinished)
                return "unfinished";
        if (strings_value(&census->facts, FACT_RECOVERED))
                return "recovered";
        return census->ours && !strings_value(&census->facts, FACT_END_NS) ? "open" : "closed";
}
