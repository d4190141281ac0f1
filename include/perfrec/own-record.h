/* Our own data in a file. It travels in type 65 records, which every other reader passes over. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/record.h>
#include <perfrec/strings.h>

#define OWN_MAGIC "PERFRECD"
#define OWN_VERSION 1U
/* perf warns of a shorter record of this type. */
#define OWN_RECORD_MIN_BYTES 80U

/* A reader skips kinds that it does not know. */
enum own_kind {
        OWN_PAD = 0,   /* a struct own_pad; ends the data of an open file, and later swallows the table behind it */
        OWN_FACTS = 1, /* KEY=VALUE texts, each ending in a NUL; several records add up */
        OWN_ACCOUNTS = 2,      /* struct own_account entries; those of a file add up */
        OWN_THREAD_CGROUP = 3, /* a struct own_thread_cgroup */
        OWN_CGROUP_PATH = 4,   /* a struct own_cgroup_path, up to its NUL */
        OWN_SUMMARY = 5,       /* a part of the summary; see summary.h */
        OWN_VITALS = 6,        /* see vitals.h */
        OWN_STALL = 7,         /* a sample of STALL_EVENT_NAME, with its header */
        OWN_STALL_EVENT = 8,   /* a struct own_stall_event; it follows the attrs, and is not in the data */
};

struct own_record {
        struct perf_event_header header;
        char magic[8];
        uint16_t version, kind;
        uint32_t payload_bytes;
        uint8_t payload[];
};

#define OWN_PAYLOAD_MAX_BYTES (RECORD_MAX_BYTES - sizeof(struct own_record))

/* Lets recovery tell a whole commit from one that a power cut has torn. Pads of older files have no payload. */
struct own_pad {
        uint64_t data_bytes;     /* what the header says once the commit is shown */
        uint32_t feature_bits;   /* the same */
        uint32_t trailing_bytes; /* of the commit, after the pad */
        uint64_t checksum;       /* XXH64 of the commit without its pad or the file's header, and of the above */
};

/* One counter of one CPU; see accounts.h. */
struct own_account {
        uint32_t cpu, account;
        uint64_t count;
};

/* In a file whose samples have no cgroup field: the cgroup of this thread's samples from here on. */
struct own_thread_cgroup {
        uint32_t pid, tid;
        uint64_t cgroup_id;
};

/* In such a file it stands in for a CGROUP record. */
struct own_cgroup_path {
        uint64_t cgroup_id;
        char path[PATH_MAX];
};

struct own_stall_event {
        uint8_t attr[ATTR_BYTES];
        uint64_t id; /* of its samples, on any CPU */
};

/* Keys of the facts. A label's key is FACT_LABEL followed by its name; a file may have any number of notes. */
#define FACT_RECORDING "recording"
#define FACT_MACHINE_ID "machine_id"
#define FACT_BOOT_ID "boot_id"
#define FACT_LABEL "label."
#define FACT_NOTE "note"
#define FACT_TRIGGER "trigger" /* the name of the one that saved the file */
#define FACT_TRIGGER_REASON "trigger_reason"
#define FACT_TRIGGER_NS "trigger_ns"         /* when it fired, on the sample clock */
#define FACT_TRIGGER_MERGED "trigger_merged" /* how often it was asked to fire again meanwhile */
#define FACT_START_NS "start_ns"             /* the time covered, on the sample clock, in decimal */
#define FACT_END_NS "end_ns"
#define FACT_SUMMARY_BYTES "summary_bytes" /* of the OWN_SUMMARY records right before the last facts */
#define FACT_MIXED_RATES "mixed_rates"     /* 1 if an event's frequency holds for only some of its samples */
#define FACT_RECOVERED "recovered" /* 1 if the writer left the file open: it then ends with its last record */
#define FACT_PAUSED "paused"       /* 1 if the recording was paused for all of the file's time */
/* These two may repeat, in the order of time. Each is two numbers, with a space between. */
#define FACT_GAP "gap"               /* the start and the end of a time in which nothing was recorded */
#define FACT_CLOCK_STEP "clock_step" /* from this time on the sample clock, the wall clock counts from that one */

void own_record_append(struct buffer *records, enum own_kind kind, const void *payload, size_t n_bytes);
void own_record_append_facts(struct buffer *records, const struct strings *facts);

/* NULL unless the record is ours, of this kind, and holds the payload that it claims. */
const struct own_record *own_record_cast(const struct perf_event_header *record, enum own_kind kind);
int own_record_read_facts(const struct own_record *record, struct strings *facts);
