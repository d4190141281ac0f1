#include "metrics/exposition.h"
#include "metrics/sources.h"
#include <perfrec/runtime.h>
#include <perfrec/warning.h>

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Where a family's numbers are in an object of the status. */
struct family {
        struct metric metric;
        const char *field; /* NULL is the object itself */
        /* With a label, there is a sample for each word. If the field is an object, the words are its keys;
         * if it is a text, the sample whose word equals it is 1. */
        const char *label;
        const char *const *words;
};

static const struct family daemon_families[] = {
        { { "uptime_seconds", METRIC_GAUGE, "Time since the daemon started." }, .field = "uptime_ns" },
        { { "cpu_seconds_total", METRIC_COUNTER, "CPU time of the daemon and its helpers." },
          .field = "cpu_time_ns" },
        { { "resident_memory_bytes", METRIC_GAUGE, "Resident memory of the daemon." }, .field = "memory_bytes" },
        { { "lag_seconds", METRIC_GAUGE, "How far the merge is behind the clock." }, .field = "lag_ns" },
        { { "captures", METRIC_GAUGE, "Captures that are running." }, .field = "captures" },
        {},
};

static const struct family symbol_families[] = {
        { { "symbol_files_total", METRIC_COUNTER, "Files meant for the symbol store, by outcome." },
          .label = "outcome",
          .words = WORDS("stored", "gone", "too_large", "unreadable", "failed") },
        { { "symbol_stored_bytes_total", METRIC_COUNTER, "Bytes put into the symbol store." },
          .field = "stored_bytes" },
        { { "symbol_pending_files", METRIC_GAUGE, "Files that wait to be stored." }, .field = "pending" },
        {},
};

static const struct family recording_families[] = {
        { { "recording_state", METRIC_GAUGE, "1 for the state that the recording is in." },
          .field = "state",
          .label = "state",
          .words = WORDS("running", "paused", "waiting", "failing") },
        { { "samples_total", METRIC_COUNTER, "Samples written." }, .field = "samples" },
        { { "lost_samples_total", METRIC_COUNTER, "Samples produced and not written, by cause." },
          .field = "accounts",
          .label = "cause",
          .words = WORDS("lost_in_kernel", "dropped_queue", "dropped_disk") },
        { { "flaws_total", METRIC_COUNTER, "What made the recording less exact, other than lost samples." },
          .field = "accounts",
          .label = "kind",
          .words = WORDS("throttled", "late", "unresolved", "side_band_lost") },
        { { "stacks_total", METRIC_COUNTER, "User stacks unwound, by how that ended." },
          .field = "stacks",
          .label = "outcome",
          .words = WORDS("complete", "truncated", "shortened", "table_late", "no_table", "broken") },
        { { "recording_files", METRIC_GAUGE, "Files of the recording." }, .field = "files" },
        { { "recording_disk_bytes", METRIC_GAUGE, "Disk space of the recording." }, .field = "disk_bytes" },
        {},
};

static const struct family trigger_families[] = {
        { { "trigger_requests_total", METRIC_COUNTER, "Times that the trigger was pulled, by outcome." },
          .label = "outcome",
          .words = WORDS("fired", "merged", "refused") },
        { { "trigger_captures_total", METRIC_COUNTER, "Captures of the trigger that have ended, by outcome." },
          .label = "outcome",
          .words = WORDS("saved", "failed") },
        { { "trigger_files", METRIC_GAUGE, "Files that the trigger keeps." }, .field = "files" },
        { { "trigger_disk_bytes", METRIC_GAUGE, "Disk space of the trigger." }, .field = "disk_bytes" },
        {},
};

/* The owner is the label that takes the object's name, or NULL. */
static void print_samples(FILE *out, const struct family *family, const char *owner, json_object *object)
{
        json_object *value = family->field ? json_object_object_get(object, family->field) : object;
        const char *name = json_get_text(object, "name");

        if (!value)
                return;
        if (!family->label) {
                metric_sample(out, &family->metric, LABELS(owner, name), json_object_get_uint64(value));
                return;
        }
        for (const char *const *word = family->words; *word; word++)
                metric_sample(out, &family->metric,
                              owner ? LABELS(owner, name, family->label, *word) : LABELS(family->label, *word),
                              json_object_is_type(value, json_type_string)
                                      ? streq(json_object_get_string(value), *word)
                                      : json_get_u64(value, *word));
}

/* After a reload, such a recording can have the name of its successor, and no series may occur twice. */
static bool is_stopping(json_object *object)
{
        return streq(json_get_text(object, "state"), "stopping");
}

static void print_object(FILE *out, const struct family *families, json_object *object)
{
        for (const struct family *family = families; family->metric.name; family++) {
                metric_begin(out, &family->metric);
                print_samples(out, family, NULL, object);
        }
}

static void print_list(FILE *out, const struct family *families, const char *owner, json_object *list)
{
        for (const struct family *family = families; family->metric.name; family++) {
                metric_begin(out, &family->metric);
                JSON_FOREACH(object, list)
                if (!is_stopping(object))
                        print_samples(out, family, owner, object);
        }
}

/* Keys are values here, since they need not be valid names and could collide with a scraper's own. */
static void print_labels(FILE *out, json_object *recordings)
{
        static const struct metric info = { "label_info", METRIC_GAUGE, "The configured labels." };

        metric_begin(out, &info);
        JSON_FOREACH(recording, recordings)
        JSON_FOREACH(label, json_object_object_get(recording, "labels"))
        if (!is_stopping(recording))
                metric_sample(out, &info,
                              LABELS("recording", json_get_text(recording, "name"), "key",
                                     json_get_text(label, "key"), "value", json_get_text(label, "value")),
                              1);
}

static void print_blindness(FILE *out, json_object *triggers)
{
        static const struct metric blind = { "trigger_blind", METRIC_GAUGE,
                                             "1 while the thresholds of the trigger cannot be checked." };

        metric_begin(out, &blind);
        JSON_FOREACH(trigger, triggers)
        metric_sample(out, &blind, LABELS("trigger", json_get_text(trigger, "name")),
                      *json_get_text(trigger, "problem") != '\0');
}

/* Every kind has its series at all times, so that a graph shows a warning's end. */
static void print_warnings(FILE *out, json_object *warnings)
{
        static const struct metric metric = { "warnings", METRIC_GAUGE,
                                              "Warnings of what is costing history or names now, by kind." };

        metric_begin(out, &metric);
        for (enum warning_kind kind = 0; kind < WARNING_KINDS; kind++) {
                uint64_t count = 0;

                JSON_FOREACH(warning, warnings)
                count += streq(json_get_text(warning, "kind"), warning_kind_names[kind]);
                metric_sample(out, &metric, LABELS("kind", warning_kind_names[kind]), count);
        }
}

static void print_runtimes(FILE *out, json_object *runtimes)
{
        static const struct metric metric = { "runtime_processes", METRIC_GAUGE,
                                              "Processes whose language frames are being read, by runtime." };

        metric_begin(out, &metric);
        for (enum runtime_kind kind = RUNTIME_NONE + 1; kind < RUNTIME_KINDS; kind++)
                metric_sample(out, &metric, LABELS("runtime", runtime_names[kind].name),
                              json_get_u64(runtimes, runtime_names[kind].name));
}

void metrics_print_daemon(FILE *out, json_object *status)
{
        static const struct metric build = { "build_info", METRIC_GAUGE, "The version of the daemon." };
        json_object *recordings = json_object_object_get(status, "recordings");
        json_object *triggers = json_object_object_get(status, "triggers");

        metric_begin(out, &build);
        metric_sample(out, &build, LABELS("version", json_get_text(status, "version")), 1);
        print_object(out, daemon_families, status);
        print_warnings(out, json_object_object_get(status, "warnings"));
        print_object(out, symbol_families, json_object_object_get(status, "symbols"));
        print_runtimes(out, json_object_object_get(status, "runtimes"));
        print_list(out, recording_families, "recording", recordings);
        print_labels(out, recordings);
        print_list(out, trigger_families, "trigger", triggers);
        print_blindness(out, triggers);
}
