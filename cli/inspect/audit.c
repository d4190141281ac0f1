#include "inspect/audit.h"

#include <inttypes.h>
#include <perfrec/cpuset.h>
#include <perfrec/feature-parse.h>

static int remember(struct u64map *set, uint64_t key, struct error *error)
{
        if (set->count >= AUDIT_MAX_ENTRIES)
                return error_set(error, -EFBIG, "more than %u threads or build-ids", AUDIT_MAX_ENTRIES);
        return u64map_put(set, key, 1) < 0 ? error_no_memory(error) : 0;
}

int audit_begin(struct audit *audit, const struct reader_file *file, struct error *error)
{
        _cleanup_(build_id_list_done) struct build_id_list list = { 0 };

        /* A damaged section lists nothing, which the mappings will show. */
        if (feature_parse_build_ids(&file->features, &list) == -ENOMEM)
                return error_no_memory(error);
        ARRAY_FOREACH(entry, &list.entries) {
                int r = remember(&audit->listed_ids, build_id_key(&entry->id), error);
                if (r < 0)
                        return r;
        }
        return 0;
}

void audit_done(struct audit *audit)
{
        u64map_done(&audit->named_threads);
        u64map_done(&audit->listed_ids);
        accounts_done(&audit->samples);
        summarizer_free(audit->summarizer);
}

static void note_flaw(struct audit *audit, enum flaw flaw, const struct reader_record *record)
{
        if (audit->flaws[flaw].count++ == 0)
                audit->flaws[flaw].first_offset = record->offset;
}

static void check_time(struct audit *audit, const struct reader_record *record)
{
        if (record->time_ns == 0 || record->time_ns == TIME_NEVER)
                return;
        if (record->time_ns < audit->latest_ns)
                note_flaw(audit, FLAW_OUT_OF_ORDER, record);
        if (record->time_ns < audit->settled_ns)
                note_flaw(audit, FLAW_BEHIND_ROUND, record);
        audit->latest_ns = MAX(audit->latest_ns, record->time_ns);
}

static int check_sample(struct audit *audit, const struct census *census, const struct reader_record *record,
                        struct error *error)
{
        const struct sample *sample = &record->sample;
        /* The idle task and one that is being reaped have no identity. */
        bool nameless =
                sample->pid == 0 || sample->tid == 0 || sample->pid == UINT32_MAX || sample->tid == UINT32_MAX;

        if (!nameless && !u64map_get(&audit->named_threads, sample->tid))
                note_flaw(audit, FLAW_UNNAMED_THREAD, record);
        if (!census_is_stall(census, record) &&
            accounts_add(&audit->samples, sample->cpu < CPUS_MAX ? sample->cpu : 0, ACCOUNT_WRITTEN, 1) < 0)
                return error_no_memory(error);
        return 0;
}

static void check_mapping(struct audit *audit, const struct reader_record *record)
{
        const struct record_mmap2 *mapping = (const void *)record->header;

        if (!(mapping->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) || mapping->id_size == 0)
                return;

        struct build_id id = build_id_make(mapping->id, mapping->id_size);
        if (!build_id_is_placeholder(&id) && !u64map_get(&audit->listed_ids, build_id_key(&id)))
                note_flaw(audit, FLAW_UNLISTED_BUILD_ID, record);
}

static void summarize(struct audit *audit, const struct census *census, const struct reader_record *record)
{
        if (!audit->past_facts && !own_record_cast(record->header, OWN_FACTS)) {
                const struct reader_file *file = reader_file(census->reader);
                struct clock_pair clock = { 0 }, start;
                clockid_t clock_id;

                audit->past_facts = true;
                (void)feature_parse_clock_data(&file->features, &clock_id, &clock);
                if (!census_time_fact(census, FACT_START_NS, &start.sample_ns))
                        return;
                start.wall_ns = clock.wall_ns > 0 ? clock_pair_to_wall(clock, start.sample_ns) : 0;
                audit->summarizer = summarizer_new(&file->events, &census->facts, start);
        }
        summarizer_add(audit->summarizer, record->header, record->header->size);
}

int audit_record(struct audit *audit, const struct census *census, const struct reader_record *record,
                 struct error *error)
{
        const struct record_task *task = (const void *)record->header;

        check_time(audit, record);
        summarize(audit, census, record);
        switch (record->header->type) {
        case PERF_RECORD_SAMPLE:
                return check_sample(audit, census, record, error);
        case PERF_RECORD_COMM:
                return remember(&audit->named_threads, ((const struct record_comm *)record->header)->tid, error);
        case PERF_RECORD_FORK:
                return u64map_get(&audit->named_threads, task->parent_tid)
                               ? remember(&audit->named_threads, task->tid, error)
                               : 0;
        case PERF_RECORD_MMAP2:
                check_mapping(audit, record);
                return 0;
        case RECORD_FINISHED_ROUND:
                audit->settled_ns = audit->last_round_ns;
                audit->last_round_ns = audit->latest_ns;
                return 0;
        default:
                return 0;
        }
}

static int tell_flaw(const struct audit *audit, enum flaw flaw, struct strings *list)
{
        static const char *const texts[FLAW_COUNT] = {
                [FLAW_OUT_OF_ORDER] = "a record is out of time order",
                [FLAW_BEHIND_ROUND] = "a record is older than its round allows, so readers take it out of order",
                [FLAW_UNNAMED_THREAD] = "a sample's thread was not announced",
                [FLAW_UNLISTED_BUILD_ID] = "a mapping's build-id is not in the BUILD_ID section",
        };

        if (audit->flaws[flaw].count == 0)
                return 0;
        return strings_addf(list, "at offset %" PRIu64 ": %s (%" PRIu64 " in all)", audit->flaws[flaw].first_offset,
                            texts[flaw], audit->flaws[flaw].count);
}

static uint64_t written_on(const struct accounts *accounts, size_t cpu)
{
        return cpu < accounts->cpus.count ? accounts->cpus.items[cpu].of[ACCOUNT_WRITTEN] : 0;
}

static int tell_samples(const struct audit *audit, const struct census *census, struct strings *faults)
{
        for (size_t cpu = 0; cpu < MAX(audit->samples.cpus.count, census->accounts.cpus.count); cpu++) {
                uint64_t found = written_on(&audit->samples, cpu), claimed = written_on(&census->accounts, cpu);

                if (found != claimed)
                        return strings_addf(faults,
                                            "CPU %zu has %" PRIu64 " samples, but the accounts say %" PRIu64, cpu,
                                            found, claimed);
        }
        return 0;
}

static int tell_loss(const struct census *census, struct strings *faults)
{
        struct account_row totals = census_totals(census);
        uint64_t n_lost = account_row_lost(&totals);

        if (n_lost == census->sum_of_lost && n_lost == census->sum_of_lost_samples)
                return 0;
        return strings_addf(faults,
                            "the loss is %" PRIu64 " by the accounts, %" PRIu64 " by LOST and %" PRIu64
                            " by LOST_SAMPLES",
                            n_lost, census->sum_of_lost, census->sum_of_lost_samples);
}

static int tell_span(const struct census *census, struct strings *faults)
{
        uint64_t start_ns, end_ns;

        if (!census_time_fact(census, FACT_START_NS, &start_ns))
                return strings_add(faults, "the fact " FACT_START_NS " is missing");
        if (!census_time_fact(census, FACT_END_NS, &end_ns))
                end_ns = TIME_NEVER;
        if (census->last_sample_ns > 0 && (census->first_sample_ns < start_ns || census->last_sample_ns > end_ns))
                return strings_add(faults, "samples lie outside the time that the file claims to cover");
        return 0;
}

static int tell_vitals(const struct census *census, struct strings *faults)
{
        struct vital_counts counts;
        uint64_t end_ns;

        int r = vital_entries_count(&census->vitals, &counts);
        if (r == -EBADMSG)
                return strings_addf(faults, "the vital signs are damaged after %" PRIu64 " values",
                                    counts.n_entries);
        if (r >= 0 && census_time_fact(census, FACT_END_NS, &end_ns) && counts.end_ns > end_ns)
                return strings_add(faults, "vital signs lie after the time that the file claims to cover");
        return r;
}

static int tell_formats(const struct reader_file *file, struct strings *faults)
{
        ARRAY_FOREACH(event, &file->events)
                if (event->attr.type == PERF_TYPE_TRACEPOINT &&
                    !feature_set_has(&file->features, FEATURE_TRACING_DATA))
                        return strings_addf(faults, "no TRACING_DATA section describes %s", event->name);
        return 0;
}

/* Nothing reads the summary of a file in the other byte order. */
static int tell_summary(const struct audit *audit, const struct census *census, struct strings *faults)
{
        const struct reader_file *file = reader_file(census->reader);
        struct summary_place place = summary_find(&census->facts, file->data_offset + file->data_bytes);
        _cleanup_(summary_done) struct summary stored = { 0 };
        uint64_t end_ns;

        if (place.n_bytes == 0 || file->swapped || !census_time_fact(census, FACT_END_NS, &end_ns))
                return 0;

        int r = summary_read(&stored, census->fd, place);
        if (r == -ENOMEM || r == -EOPNOTSUPP)
                return r == -ENOMEM ? r : 0;
        if (r < 0)
                return strings_addf(faults, "at offset %" PRIu64 ": the summary is damaged", place.offset);

        const struct summary *found = summarizer_finish(audit->summarizer, end_ns);
        return found && summary_equal(found, &stored)
                       ? 0
                       : strings_add(faults, "the summary does not match the samples");
}

int audit_end(const struct audit *audit, const struct census *census, bool whole, struct strings *faults,
              struct strings *remarks)
{
        const struct reader_file *file = reader_file(census->reader);

        if (file->unfinished &&
            strings_add(faults, "its writer never finished it, so the header has no data size") < 0)
                return -ENOMEM;
        /* perf promises neither order nor names, and writes a late record now and then. */
        if (!census->ours)
                return tell_flaw(audit, FLAW_BEHIND_ROUND, remarks);

        int r = tell_flaw(audit, FLAW_OUT_OF_ORDER, faults) ?: tell_flaw(audit, FLAW_UNNAMED_THREAD, faults);
        if (r < 0 || !whole)
                return r;
        /* An open file lists only the kernel's. */
        if (strings_value(&census->facts, FACT_END_NS) && tell_flaw(audit, FLAW_UNLISTED_BUILD_ID, faults) < 0)
                return -ENOMEM;
        if (tell_vitals(census, faults) < 0 || tell_summary(audit, census, faults) < 0)
                return -ENOMEM;
        return tell_samples(audit, census, faults) ?: tell_loss(census, faults) ?: tell_span(census, faults) ?: tell_formats(file, faults);
}
