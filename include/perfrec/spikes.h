/* The stretches of a timeline that stand out from its usual level, and what grew in them. Part of the library
 * "profile". */
#pragma once

#include <perfrec/quantity.h>
#include <perfrec/timeline.h>

/* A kind comes before those that it can cause. Beside each is the unit of its values. */
enum symptom_kind {
        SYMPTOM_OOM_KILL,         /* processes */
        SYMPTOM_THROTTLING,       /* a share of the time, up to 1 */
        SYMPTOM_STEAL,            /* CPUs */
        SYMPTOM_MEMORY_PRESSURE,  /* a share of the time */
        SYMPTOM_SWAPPING,         /* bytes a second, in and out */
        SYMPTOM_MEMORY_GROWTH,    /* bytes */
        SYMPTOM_AVAILABLE_MEMORY, /* bytes */
        SYMPTOM_IO_PRESSURE,      /* a share of the time */
        SYMPTOM_CPU_PRESSURE,     /* a share of the time */
        SYMPTOM_CPU_USE,          /* CPUs */
        SYMPTOM_KINDS,
};

static inline bool symptom_is_pressure(enum symptom_kind kind)
{
        return kind == SYMPTOM_CPU_PRESSURE || kind == SYMPTOM_MEMORY_PRESSURE || kind == SYMPTOM_IO_PRESSURE;
}

/* SYMPTOM_KINDS for one that only adds detail to another. */
enum symptom_kind symptom_kind_of(enum vital vital);
/* The least rate, or growth, that is worth a word. */
double symptom_floor(enum symptom_kind kind);
/* Makes an amount comparable to seconds of CPU time. That of a rate is the rate times its seconds. */
double symptom_weight(enum symptom_kind kind, double amount);
/* A counter over the recorded part of a span, in the unit of its kind. NAN if none of that was recorded. */
double vital_average(const struct timeline *timeline, const struct vital_series *series, struct time_span span);
/* Such as "io-pressure", for JSON, and "I/O pressure". */
const char *symptom_kind_name(enum symptom_kind kind);
const char *symptom_kind_title(enum symptom_kind kind);
/* Such as "45%" or "213 MiB". */
char *symptom_format_value(enum symptom_kind kind, double value, char text[static QUANTITY_TEXT_BYTES]);
#define SYMPTOM_VALUE(kind, value) symptom_format_value(kind, value, (char[QUANTITY_TEXT_BYTES]){ 0 })

/* A machine, a cgroup or a process, as in a vital series. The texts are the timeline's. */
struct subject {
        const char *host, *cgroup, *process;
        uint32_t pid;
};

static inline struct subject subject_of(const struct vital_series *series)
{
        return (struct subject){ series->host, series->cgroup, series->process, series->pid };
}

/* Whether the second is the first, or a part of it. */
bool subject_holds(const struct subject *whole, const struct subject *part);

static inline bool subject_is_machine(const struct subject *subject)
{
        return subject->pid == 0 && !*subject->cgroup;
}

/* Escaped, and without the host: "nginx.service", "python3 (pid 812, shop.service)", or empty for a machine. */
#define SUBJECT_TEXT_BYTES 400
char *subject_describe(const struct subject *subject, char text[static SUBJECT_TEXT_BYTES]);
#define SUBJECT_TEXT(subject) subject_describe(subject, (char[SUBJECT_TEXT_BYTES]){ 0 })

/* What one vital sign of one subject did. */
struct symptom {
        enum symptom_kind kind;
        struct subject subject;
        struct time_span span;
        double before, value;            /* the first is NAN if unknown; a rate is the average of the span */
        uint64_t n_periods, n_throttled; /* of a quota */
        uint64_t limit_bytes;            /* of a cgroup's memory, or 0 */
        bool has_ended;                  /* a process or cgroup that grew is gone */
};

/* Whether its subject is a cause. Otherwise that suffered. */
static inline bool symptom_is_growth(const struct symptom *symptom)
{
        return symptom->kind == SYMPTOM_MEMORY_GROWTH || symptom->kind == SYMPTOM_CPU_USE;
}

/* Each is of one host. One may lie within another, as a burst on top of a step does. It is a spike of CPU use, or
 * has symptoms, or both. */
struct spike {
        struct time_span span;  /* on the timeline's clock */
        struct time_span usual; /* a recorded time nearby at the usual level, to compare with; empty if none */
        bool is_step;           /* it lasts to the end of what its host recorded */

        /* From spikes_add_vitals(). The first names the spike. The others came with it, and are by kind and size.
         */
        ARRAY(struct symptom) symptoms;

        /* All that follows is unset, and names no task, unless spike_has_cpu(). */
        struct time_span typical; /* a few seconds of the span, in which the task is busy */
        double cpus;              /* above the usual level, on average; of a step, in its first minutes */
        uint64_t excess_ns;       /* the CPU time above the usual level */

        /* Among the timeline's tasks. */
        uint32_t task;        /* the one that grew most, of the program that grew most */
        uint32_t predecessor; /* the one that it replaced, as in a restart; else the task itself */
        uint32_t n_processes; /* 1 if the task has most of the growth; else how many of its name grew */

        /* If other programs grew with it: its program's part of the CPUs, and a task of the one that grew next
         * most. Otherwise all the CPUs, and the task itself. */
        double process_cpus;
        uint32_t runner_up;

        /* From spikes_explain(). The texts are untrusted. */
        double usual_cpus;    /* of the same processes */
        struct strings stack; /* the one that grew most, innermost first; empty if unknown */
        double function_cpus; /* by which the self time of the stack's first function grew */
        char *build_change;   /* a sentence, if the process has another build than before; else NULL */
        /* The innermost in the stack that has a name, is not the kernel's, and has a third of the growth with its
         * callees. NULL if there is none, or if that is the first. */
        const char *caller;
};

static inline bool spike_has_cpu(const struct spike *spike)
{
        return spike->n_processes > 0;
}

static inline bool spike_is_kill(const struct spike *spike)
{
        return spike->symptoms.count > 0 && spike->symptoms.items->kind == SYMPTOM_OOM_KILL;
}

/* All zeroes is an empty list. */
struct spikes {
        struct spike *items;
        size_t count, capacity;
};

/* The largest excess of CPU time comes first. It reads no file and no clock. */
int spikes_find(const struct timeline *timeline, struct spikes *ret);
/* Adds the spikes of the timeline's vital signs to a list, which is empty or from spikes_find(). One that came with
 * a spike of CPU use joins that. The first OOM kill of each unit then leads, and the largest of each other kind
 * follows. */
int spikes_add_vitals(const struct timeline *timeline, struct spikes *spikes);
/* Reads some samples in and around each of so many spikes, and places a short one more exactly. The part is the one
 * that the timeline was built of. */
int spikes_explain(struct spike *spikes, size_t n_spikes, const struct timeline *timeline,
                   const struct replay_part *part, const struct profile_options *options,
                   struct symbolizer *symbolizer, struct error *error);
void spikes_done(struct spikes *spikes);

/* One escaped line with no time in it, such as "gzip (pid 812, backup.service) grew by 1.00 CPUs in deflate". */
#define SPIKE_TEXT_BYTES 1024
char *spike_describe(const struct spike *spike, const struct timeline *timeline,
                     char text[static SPIKE_TEXT_BYTES]);
#define SPIKE_TEXT(spike, timeline) spike_describe(spike, timeline, (char[SPIKE_TEXT_BYTES]){ 0 })
/* An escaped word or two for a label: the process or unit, or else the kind. */
char *spike_name(const struct spike *spike, const struct timeline *timeline, char text[static SUBJECT_TEXT_BYTES]);
#define SPIKE_NAME(spike, timeline) spike_name(spike, timeline, (char[SUBJECT_TEXT_BYTES]){ 0 })
/* Escaped, such as "nginx.service was throttled in 70 of 72 periods". */
char *symptom_describe(const struct symptom *symptom, char text[static SPIKE_TEXT_BYTES]);
#define SYMPTOM_TEXT(symptom) symptom_describe(symptom, (char[SPIKE_TEXT_BYTES]){ 0 })

/* One vital sign in columns, to be drawn beside the CPU. */
struct vital_row {
        enum symptom_kind kind;
        struct subject subject;
        /* For each column: the average of a rate, the number of kills, the largest size or the least available
         * memory. NAN where nothing was recorded. */
        double *values;
        double low, high; /* among the values, but for the 0 of a size */
        double full;      /* what a full bar should stand for, so that a trifle looks like one; above 0 */
};

/* All zeroes is empty. */
struct vital_rows {
        struct vital_row *items;
        size_t count, capacity;
};

/* On the timeline's clock. They are in order, do not overlap, and may reach beyond it. */
struct columns {
        const struct time_span *spans;
        uint32_t count;
};

/* Picks up to so many rows, those that say most, and gives the machines' first. It reads no file and no clock. */
int vital_rows_build(const struct timeline *timeline, struct columns columns, size_t n_rows_max,
                     struct vital_rows *ret);
void vital_rows_done(struct vital_rows *rows);
