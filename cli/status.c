#include "client/client.h"
#include "verbs.h"
#include <inttypes.h>
#include <perfrec/accounts.h>
#include <perfrec/quantity.h>
#include <perfrec/runtime.h>
#include <perfrec/text.h>

#define TEXT_OF(object, key) TEXT_ESCAPED(json_get_text(object, key))

static double decimal_of(json_object *object, const char *key)
{
        return json_object_get_double(json_object_object_get(object, key));
}

static void print_events(json_object *recording)
{
        JSON_FOREACH(event, json_object_object_get(recording, "events"))
        {
                printf("  event    %s", TEXT_OF(event, "name"));
                if (json_get_u64(event, "freq_hz") > 0)
                        printf(" at %" PRIu64 " Hz", json_get_u64(event, "freq_hz"));
                else if (json_get_u64(event, "period") > 1)
                        printf(", one in %" PRIu64, json_get_u64(event, "period"));
                putchar('\n');
        }
        if (*json_get_text(recording, "cgroup"))
                printf("  cgroup   %s\n", TEXT_OF(recording, "cgroup"));
        JSON_FOREACH(note, json_object_object_get(recording, "notes"))
        printf("  note     %s\n", TEXT_ESCAPED(json_object_get_string(note)));
}

static void print_stacks(json_object *stacks)
{
        static const char *const others[] = { "truncated", "shortened", "table_late", "no_table", "broken" };
        uint64_t n_complete = json_get_u64(stacks, "complete"), n_all = n_complete;

        for (size_t i = 0; i < ELEMENTSOF(others); i++)
                n_all += json_get_u64(stacks, others[i]);
        if (n_all == 0)
                return;

        /* Rounded down, so that 100% means all. */
        uint64_t per_mille = n_complete * 1000 / n_all;
        printf("\n  stacks   %" PRIu64 ".%" PRIu64 "%% of %" PRIu64 " complete", per_mille / 10, per_mille % 10,
               n_all);
        for (size_t i = 0; i < ELEMENTSOF(others); i++)
                if (json_get_u64(stacks, others[i]) > 0)
                        printf("; %s %" PRIu64, others[i], json_get_u64(stacks, others[i]));
}

static void print_recording(json_object *recording)
{
        printf("\n%s: %s%s%s\n", TEXT_OF(recording, "name"), TEXT_OF(recording, "state"),
               *json_get_text(recording, "problem") ? ", " : "", TEXT_OF(recording, "problem"));
        print_events(recording);
        printf("  samples  %" PRIu64 ", now %.0f a second\n", json_get_u64(recording, "samples"),
               decimal_of(recording, "samples_per_second"));
        printf("  lost     %" PRIu64, json_get_u64(recording, "lost"));
        for (enum account account = ACCOUNT_WRITTEN + 1; account < ACCOUNT_COUNT; account++) {
                uint64_t count = json_get_u64(json_object_object_get(recording, "accounts"), account_name(account));
                if (count > 0)
                        printf("; %s %" PRIu64, account_name(account), count);
        }

        print_stacks(json_object_object_get(recording, "stacks"));

        uint64_t n_files = json_get_u64(recording, "files");
        printf("\n  disk     %s in %" PRIu64 " file%s\n", FORMAT_SIZE(json_get_u64(recording, "disk_bytes")),
               n_files, n_files == 1 ? "" : "s");
        if (n_files > 0)
                printf("  covers   %.19sZ to %.19sZ\n", TEXT_OF(recording, "start"), TEXT_OF(recording, "end"));
}

static void print_trigger(json_object *trigger)
{
        uint64_t n_files = json_get_u64(trigger, "files");

        printf("\ntrigger %s: %s%s%s\n", TEXT_OF(trigger, "name"), TEXT_OF(trigger, "state"),
               *json_get_text(trigger, "problem") ? ", " : "", TEXT_OF(trigger, "problem"));
        printf("  counts   %" PRIu64 " fired, %" PRIu64 " merged, %" PRIu64 " refused",
               json_get_u64(trigger, "fired"), json_get_u64(trigger, "merged"), json_get_u64(trigger, "refused"));
        if (json_get_u64(trigger, "failed") > 0)
                printf("; %" PRIu64 " could not be saved", json_get_u64(trigger, "failed"));
        putchar('\n');
        if (*json_get_text(trigger, "last_fired"))
                printf("  last     %.19sZ\n", TEXT_OF(trigger, "last_fired"));
        if (n_files > 0)
                printf("  disk     %s in %" PRIu64 " file%s\n", FORMAT_SIZE(json_get_u64(trigger, "disk_bytes")),
                       n_files, n_files == 1 ? "" : "s");
}

static void print_symbols(json_object *symbols)
{
        static const char *const others[] = { "pending", "gone", "too_large", "unreadable", "failed" };

        if (streq(json_get_text(symbols, "level"), "none"))
                return;
        printf("  symbols  %" PRIu64 " stored, %s", json_get_u64(symbols, "stored"),
               FORMAT_SIZE(json_get_u64(symbols, "stored_bytes")));
        for (size_t i = 0; i < ELEMENTSOF(others); i++)
                if (json_get_u64(symbols, others[i]) > 0)
                        printf("; %s %" PRIu64, others[i], json_get_u64(symbols, others[i]));
        putchar('\n');
}

static void print_runtimes(json_object *runtimes)
{
        bool is_first = true;

        for (enum runtime_kind kind = RUNTIME_NONE + 1; kind < RUNTIME_KINDS; kind++) {
                uint64_t count = json_get_u64(runtimes, runtime_names[kind].name);
                if (count == 0)
                        continue;
                printf("%s %" PRIu64 " %s process%s", is_first ? "  runtimes reading" : ",", count,
                       runtime_names[kind].name, count == 1 ? "" : "es");
                is_first = false;
        }
        if (!is_first)
                putchar('\n');
}

/* Last, where the eye rests. */
static void print_warnings(json_object *warnings)
{
        if (json_element(warnings, 0))
                putchar('\n');
        JSON_FOREACH(warning, warnings)
        {
                printf("warning: %s%s%s\n", TEXT_OF(warning, "recording"),
                       *json_get_text(warning, "recording") ? ": " : "", TEXT_OF(warning, "message"));
                if (*json_get_text(warning, "remedy"))
                        printf("         To mend: %s\n", TEXT_OF(warning, "remedy"));
        }
}

static void print_status(json_object *status)
{
        printf("perfrecd %s, pid %" PRIu64 ", up %s\n", TEXT_OF(status, "version"), json_get_u64(status, "pid"),
               FORMAT_DURATION(ALIGN_TO(json_get_u64(status, "uptime_ns"), NS_PER_S)));
        printf("  store    %s\n", TEXT_OF(status, "store"));
        printf("  cost     %.3f%% of all CPUs, %s of memory\n", decimal_of(status, "cpu_percent"),
               FORMAT_SIZE(json_get_u64(status, "memory_bytes")));
        printf("  lag      %" PRIu64 " ms\n", json_get_u64(status, "lag_ns") / NS_PER_MS);
        print_symbols(json_object_object_get(status, "symbols"));
        print_runtimes(json_object_object_get(status, "runtimes"));
        if (json_get_u64(status, "captures") > 0)
                printf("  captures %" PRIu64 "\n", json_get_u64(status, "captures"));
        JSON_FOREACH(recording, json_object_object_get(status, "recordings"))
        print_recording(recording);
        JSON_FOREACH(trigger, json_object_object_get(status, "triggers"))
        print_trigger(trigger);
        print_warnings(json_object_object_get(status, "warnings"));
}

static int judge(json_object *recordings, struct error *error)
{
        if (!json_element(recordings, 0))
                return error_set(error, -ENODATA, "Every recording is switched off");
        JSON_FOREACH(recording, recordings)
        if (!streq(json_get_text(recording, "state"), "running"))
                return EXIT_FAILURE;
        return EXIT_SUCCESS;
}

int verb_status(struct cli *cli, struct error *error)
{
        static const struct flag flags[] = { { "json", 0, NULL, "print JSON", flag_set_true }, { 0 } };
        _cleanup_json_ json_object *status = NULL;
        bool as_json = false;
        const struct verb_usage usage = {
                .synopsis = "perfrec status [OPTION]...",
                .summary = "Shows what the daemon records, loses and costs. Exits 1 unless every recording is "
                           "running.",
                .groups = (const struct flag_group[]){ { NULL, flags, &as_json }, { 0 } },
                .operands = OPERANDS_NONE,
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;

        r = client_call(cli, "GetStatus", NULL, &status, error);
        if (r < 0)
                return r;
        (as_json ? json_print : print_status)(status);
        return judge(json_object_object_get(status, "recordings"), error);
}
