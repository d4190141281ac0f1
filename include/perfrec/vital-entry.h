/* Vital signs as files have them. See docs/format.md. */
#pragma once

#include <perfrec/interner.h>
#include <perfrec/record.h>
#include <perfrec/vitals.h>

/* Of one file. */
#define VITALS_MAX_SUBJECTS (1U << 18)
#define VITALS_MAX_BYTES (256U << 20)

/* The machine, a cgroup or a process. The texts are as in a series. */
struct vital_subject {
        const char *cgroup, *process;
        uint32_t pid;
};

#define VITAL_MACHINE ((struct vital_subject){ "", "", 0 })

/* A counter grew by the value in this time, or a level came to it. A level with no time between the two is only
 * stated. Times are on the sample clock. A file keeps whole milliseconds and KiB. */
struct vital_entry {
        struct vital_subject subject;
        uint32_t number; /* of the subject in the file, for an entry that was read from one */
        enum vital vital;
        uint64_t since_ns, until_ns, value;
};

/* What a file has said so far. All zeroes is a new one. */
struct vital_writer {
        struct interner subjects;
        struct u64map levels; /* the value plus one, by subject and vital */
        uint32_t number;
        uint64_t since_ms, until_ms;
};

/* Appends at most this much, and nothing for a level that is stated as the file has it. After a failure the file
 * can take no more entries. */
#define VITAL_ENTRY_MAX_BYTES (PATH_MAX + 128U)
int vital_writer_append(struct vital_writer *writer, const struct vital_entry *entry, struct buffer *payload);
void vital_writer_done(struct vital_writer *writer);

/* Appends the payload, if this is an OWN_VITALS record and the limit allows. */
void vital_payloads_add(struct buffer *payloads, const struct perf_event_header *record);

/* Reads the joined payloads of a file's records, into which the entries' texts point. It ends with the
 * visitor's first failure, or with -EBADMSG at damage. */
typedef int (*vital_visitor)(void *context, const struct vital_entry *entry);
int vital_entries_parse(const void *payloads, size_t n_bytes, vital_visitor visit, void *context);

struct vital_counts {
        uint64_t n_entries, n_cgroups, n_processes;
        uint64_t end_ns; /* of the last entry */
};

/* Counts what precedes any damage. */
int vital_entries_count(const struct buffer *payloads, struct vital_counts *counts);

/* The part of a counter's growth that falls before this much of its time. The parts add up to the whole. */
static inline uint64_t vital_part(uint64_t value, uint64_t elapsed, uint64_t duration)
{
        return elapsed >= duration ? value : (uint64_t)(((__uint128_t)value * elapsed + duration / 2) / duration);
}

/* Cuts the entry down to the time between the two. False if nothing is left. */
bool vital_entry_clip(struct vital_entry *entry, uint64_t since_ns, uint64_t until_ns);
