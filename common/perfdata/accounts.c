#include <perfrec/accounts.h>
#include <perfrec/cpuset.h>

const char *account_name(enum account account)
{
        static const char *const names[ACCOUNT_COUNT] = {
                [ACCOUNT_WRITTEN] = "written",
                [ACCOUNT_LOST_IN_KERNEL] = "lost_in_kernel",
                [ACCOUNT_DROPPED_QUEUE] = "dropped_queue",
                [ACCOUNT_DROPPED_DISK] = "dropped_disk",
                [ACCOUNT_THROTTLED] = "throttled",
                [ACCOUNT_LATE] = "late",
                [ACCOUNT_UNRESOLVED] = "unresolved",
                [ACCOUNT_SIDE_BAND_LOST] = "side_band_lost",
        };

        return names[account];
}

uint64_t account_row_lost(const struct account_row *row)
{
        return saturating_add(row->of[ACCOUNT_LOST_IN_KERNEL],
                              saturating_add(row->of[ACCOUNT_DROPPED_QUEUE], row->of[ACCOUNT_DROPPED_DISK]));
}

static void account_row_add(struct account_row *row, const struct account_row *more)
{
        for (size_t i = 0; i < ACCOUNT_COUNT; i++)
                row->of[i] = saturating_add(row->of[i], more->of[i]);
}

static int accounts_grow(struct accounts *accounts, size_t n_cpus)
{
        while (accounts->cpus.count < n_cpus)
                if (!array_push(&accounts->cpus))
                        return -ENOMEM;
        return 0;
}

int accounts_add(struct accounts *accounts, uint32_t cpu, enum account account, uint64_t count)
{
        int r = cpu < CPUS_MAX ? accounts_grow(accounts, cpu + 1) : -ERANGE;
        if (r < 0)
                return r;

        uint64_t *counter = &accounts->cpus.items[cpu].of[account];
        *counter = saturating_add(*counter, count);
        return 0;
}

int accounts_add_all(struct accounts *accounts, const struct accounts *more)
{
        int r = accounts_grow(accounts, more->cpus.count);
        if (r < 0)
                return r;

        for (size_t cpu = 0; cpu < more->cpus.count; cpu++)
                account_row_add(&accounts->cpus.items[cpu], &more->cpus.items[cpu]);
        return 0;
}

struct account_row accounts_total(const struct accounts *accounts)
{
        struct account_row total = { 0 };

        ARRAY_FOREACH(row, &accounts->cpus)
                account_row_add(&total, row);
        return total;
}

void accounts_clear(struct accounts *accounts)
{
        accounts->cpus.count = 0;
}

void accounts_done(struct accounts *accounts)
{
        array_done(&accounts->cpus);
}

void accounts_append_records(const struct accounts *accounts, struct buffer *records)
{
        struct own_account entries[256];
        size_t n = 0;

        for (uint32_t cpu = 0; cpu < accounts->cpus.count; cpu++)
                for (uint32_t account = 0; account < ACCOUNT_COUNT; account++) {
                        uint64_t count = accounts->cpus.items[cpu].of[account];

                        if (count > 0)
                                entries[n++] = (struct own_account){ cpu, account, count };
                        if (n == ELEMENTSOF(entries)) {
                                own_record_append(records, OWN_ACCOUNTS, entries, sizeof(entries));
                                n = 0;
                        }
                }
        if (n > 0)
                own_record_append(records, OWN_ACCOUNTS, entries, n * sizeof(entries[0]));
}

static int accounts_add_entries(struct accounts *accounts, const struct own_record *record, bool reached_disk)
{
        struct own_account entry;

        if (record->payload_bytes % sizeof(entry) != 0)
                return -EBADMSG;

        for (size_t offset = 0; offset < record->payload_bytes; offset += sizeof(entry)) {
                memcpy(&entry, record->payload + offset, sizeof(entry));

                /* A later version may keep more accounts. */
                if (entry.account >= ACCOUNT_COUNT)
                        continue;
                /* These two count a part of the written samples. */
                if (!reached_disk && (entry.account == ACCOUNT_LATE || entry.account == ACCOUNT_UNRESOLVED))
                        continue;
                if (!reached_disk && entry.account == ACCOUNT_WRITTEN)
                        entry.account = ACCOUNT_DROPPED_DISK;

                int r = accounts_add(accounts, entry.cpu, entry.account, entry.count);
                if (r < 0)
                        return r;
        }
        return 0;
}

int accounts_add_record(struct accounts *accounts, const struct own_record *record)
{
        return accounts_add_entries(accounts, record, true);
}

int accounts_add_unwritten(struct accounts *accounts, const struct buffer *records)
{
        RECORD_FOREACH(record, records->data, records->size) {
                const struct own_record *own = own_record_cast(record, OWN_ACCOUNTS);

                int r = own ? accounts_add_entries(accounts, own, false) : 0;
                if (r < 0)
                        return r;
        }
        return 0;
}
