#include "inspect/census.h"
#include "verbs.h"

#include <inttypes.h>
#include <perfrec/feature-parse.h>
#include <perfrec/json.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

struct info {
        const char *path;
        const char *damage; /* NULL if it was read to its end */
        const struct census *census;
        const struct reader_file *file;
        struct account_row totals;
        struct vital_counts vitals;
        uint64_t start_ns, end_ns;
        char start[INSTANT_TEXT_BYTES], end[INSTANT_TEXT_BYTES]; /* empty without a wall clock */
};

/* Texts that are shown as the file has them: a feature section, or else the fact of this key. */
static const struct property {
        const char *key, *title;
        enum feature feature;
} properties[] = {
        { FACT_RECORDING, "Recording", 0 },        { "host", "Host", FEATURE_HOSTNAME },
        { FACT_MACHINE_ID, "Machine id", 0 },      { FACT_BOOT_ID, "Boot id", 0 },
        { "kernel", "Kernel", FEATURE_OSRELEASE }, { "arch", "Architecture", FEATURE_ARCH },
        { "writer", "Writer", FEATURE_VERSION },   { FACT_TRIGGER, "Trigger", 0 },
        { FACT_TRIGGER_REASON, "Reason", 0 },      { 0 },
};

static const char *property_value(const struct info *info, const struct property *property)
{
        const char *value = NULL;

        if (property->feature == 0)
                return strings_value(&info->census->facts, property->key);
        return feature_parse_string(&info->file->features, property->feature, &value) >= 0 && *value ? value : NULL;
}

static void find_span(struct info *info)
{
        struct clock_pair pair;
        clockid_t clock_id;

        if (!census_time_fact(info->census, FACT_START_NS, &info->start_ns))
                info->start_ns = info->census->first_sample_ns;
        if (!census_time_fact(info->census, FACT_END_NS, &info->end_ns))
                info->end_ns = MAX(MAX(info->census->last_sample_ns, info->vitals.end_ns), info->start_ns);

        if (info->end_ns > 0 && feature_parse_clock_data(&info->file->features, &clock_id, &pair) >= 0 &&
            pair.wall_ns > 0) {
                format_instant(clock_pair_to_wall(pair, info->start_ns), info->start);
                format_instant(clock_pair_to_wall(pair, info->end_ns), info->end);
        }
}

static const char *info_state(const struct info *info)
{
        return info->damage ? "damaged" : census_state(info->census);
}

static bool is_big_endian(const struct reader_file *file)
{
        return file->swapped != (BYTE_ORDER == BIG_ENDIAN);
}

static void print_row(const char *title, const char *value)
{
        if (value && *value)
                printf("%12s: %s\n", title, TEXT_ESCAPED(value));
}

static void print_facts(const struct info *info, const char *title, const char *prefix)
{
        ARRAY_FOREACH(fact, &info->census->facts)
                print_row(title, startswith(*fact, prefix));
}

static void print_text(const struct info *info)
{
        const struct reader_file *file = info->file;

        print_row("File", info->path);
        printf("%12s: %s%s%s%s%s%s\n", "State", info_state(info), file->file_bytes > 0 ? ", " : "",
               file->file_bytes > 0 ? FORMAT_SIZE(file->file_bytes) : "",
               feature_set_has(&file->features, FEATURE_COMPRESSED) ? ", compressed" : "",
               file->pipe_format ? ", pipe format" : "", is_big_endian(file) ? ", big-endian" : "");
        for (const struct property *property = properties; property->key; property++)
                print_row(property->title, property_value(info, property));
        print_facts(info, "Label", FACT_LABEL);
        print_row("Start", info->start);
        print_row("End", info->end);
        if (info->end_ns > info->start_ns)
                print_row("Duration", FORMAT_DURATION(info->end_ns - info->start_ns));

        printf("%12s: %" PRIu64 "\n", "Samples", info->census->n_samples);
        for (size_t i = 0; i < file->events.count; i++)
                if (!file->events.items[i].is_unlisted)
                        printf("%14s%s: %" PRIu64 "\n", "", TEXT_ESCAPED(file->events.items[i].name),
                               info->census->samples_by_event[i]);
        if (info->census->n_stalls > 0)
                printf("%12s: %" PRIu64 " samples\n", "Stalls", info->census->n_stalls);
        if (info->vitals.n_entries > 0)
                printf("%12s: %" PRIu64 " values, of the machine, %" PRIu64 " cgroup%s and %" PRIu64 " process%s\n",
                       "Vital signs", info->vitals.n_entries, info->vitals.n_cgroups,
                       info->vitals.n_cgroups == 1 ? "" : "s", info->vitals.n_processes,
                       info->vitals.n_processes == 1 ? "" : "es");

        printf("%12s: %" PRIu64 "\n", "Lost", census_lost(info->census));
        for (enum account account = ACCOUNT_LOST_IN_KERNEL; account < ACCOUNT_COUNT; account++)
                if (info->totals.of[account] > 0)
                        printf("%-14s%s: %" PRIu64 "\n", account > ACCOUNT_DROPPED_DISK ? "        Also:" : "",
                               account_name(account), info->totals.of[account]);
        print_facts(info, "Note", FACT_NOTE "=");
}

static void add_facts(const struct info *info, json_object *object)
{
        json_object *labels = json_set(object, "labels", json_object_new_object());
        json_object *notes = json_set(object, "notes", json_object_new_array());

        ARRAY_FOREACH(fact, &info->census->facts) {
                const char *label = startswith(*fact, FACT_LABEL), *note = startswith(*fact, FACT_NOTE "=");

                if (note)
                        json_append(notes, json_text(note));
                if (label) {
                        char name[256];

                        text_copy(name, MIN(sizeof(name), strcspn(label, "=") + 1), label);
                        json_set_text(labels, TEXT_ESCAPED(name), strchr(label, '=') + 1);
                }
        }
}

static void add_counts(const struct info *info, json_object *object)
{
        json_set_u64(object, "samples", info->census->n_samples);
        json_set_u64(object, "stall_samples", info->census->n_stalls);
        json_set_u64(object, "lost", census_lost(info->census));

        json_object *vitals = json_set(object, "vitals", json_object_new_object());
        json_set_u64(vitals, "values", info->vitals.n_entries);
        json_set_u64(vitals, "cgroups", info->vitals.n_cgroups);
        json_set_u64(vitals, "processes", info->vitals.n_processes);

        json_object *accounts = json_set(object, "accounts", json_object_new_object());
        for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                json_set_u64(accounts, account_name(account), info->totals.of[account]);

        json_object *names = json_set(object, "events", json_object_new_array());
        json_object *counts = json_set(object, "samples_by_event", json_object_new_array());
        for (size_t i = 0; i < info->file->events.count; i++) {
                if (info->file->events.items[i].is_unlisted)
                        continue;
                json_append(names, json_text(info->file->events.items[i].name));
                json_append(counts, json_object_new_uint64(info->census->samples_by_event[i]));
        }
}

static void print_json(const struct info *info)
{
        _cleanup_json_ json_object *object = json_object_new_object();
        const struct reader_file *file = info->file;

        json_set_text(object, "file", info->path);
        json_set_text(object, "state", info_state(info));
        json_set_text(object, "damage", info->damage);
        add_counts(info, object);
        json_set_text(object, "start", info->start[0] ? info->start : NULL);
        json_set_text(object, "end", info->end[0] ? info->end : NULL);
        json_set(object, "start_ns", info->end_ns > 0 ? json_object_new_uint64(info->start_ns) : NULL);
        json_set(object, "end_ns", info->end_ns > 0 ? json_object_new_uint64(info->end_ns) : NULL);
        add_facts(info, object);
        for (const struct property *property = properties; property->key; property++)
                json_set_text(object, property->key, property_value(info, property));
        json_set(object, "bytes", file->file_bytes > 0 ? json_object_new_uint64(file->file_bytes) : NULL);
        json_set_bool(object, "compressed", feature_set_has(&file->features, FEATURE_COMPRESSED));
        json_set_bool(object, "pipe_format", file->pipe_format);
        json_set_bool(object, "big_endian", is_big_endian(file));

        puts(json_object_to_json_string_ext(object, JSON_C_TO_STRING_NOSLASHESCAPE));
}

/* What precedes any damage is shown before the call fails. */
static int show_file(const char *path, bool json, struct error *error)
{
        _cleanup_(census_done) struct census census = { 0 };
        struct reader_record record;

        int r = census_open(&census, path, error);
        if (r < 0)
                return r;
        do
                r = census_next(&census, &record, error);
        while (r > 0);

        struct info info = {
                .path = path,
                .damage = r < 0 ? error->text : NULL,
                .census = &census,
                .file = reader_file(census.reader),
                .totals = census_totals(&census),
        };
        (void)vital_entries_count(&census.vitals, &info.vitals);
        find_span(&info);
        if (json)
                print_json(&info);
        else
                print_text(&info);
        return r;
}

int verb_info(struct cli *cli, struct error *error)
{
        static const struct flag flags[] = {
                { "json", 0, NULL, "print one line of JSON for each file", flag_set_true },
                { 0 },
        };
        bool json = false;
        const struct verb_usage usage = {
                .synopsis = "perfrec info [OPTION]... FILE...",
                .summary = "Says what perf.data files hold. The FILE - is standard input.",
                .groups = (const struct flag_group[]){ { NULL, flags, &json }, { 0 } },
                .operands = OPERANDS_FILES,
        };
        int status = EXIT_SUCCESS;

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;

        for (size_t i = 0; i < cli->n_operands; i++) {
                if (i > 0 && !json)
                        putchar('\n');
                if (show_file(cli->operands[i], json, error) < 0) {
                        fflush(stdout);
                        log_error(0, "%s: %s", cli->operands[i], error->text);
                        status = EXIT_FAILURE;
                }
        }
        return status;
}
