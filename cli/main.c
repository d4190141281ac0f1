#include "verbs.h"
#include <perfrec/log.h>
#include <perfrec/text.h>

static const struct verb {
        const char *name, *summary;
        verb_function *run;
} verbs[] = {
        { "capture", "record other events, or at another rate, for a while", verb_capture },
        { "trigger", "have a configured trigger save the time around now", verb_trigger },
        { "status", "show what is recorded, lost and spent", verb_status },
        { "metrics", "print the same for Prometheus", verb_metrics },
        { "list", "list the stored files", verb_list },
        { "rotate", "begin new files", verb_rotate },
        { "reload", "read the configuration again", verb_reload },
        { "pause", "stop sampling", verb_pause },
        { "resume", "sample again", verb_resume },
        { "timeline", "draw CPU use and vital signs, and list their spikes", verb_timeline },
        { "top", "watch units, processes and functions, now or in the past", verb_top },
        { "dump", "save a window of time as one file", verb_dump },
        { "report", "list the functions that took the most", verb_report },
        { "waits", "say what threads waited for: locks, disks, a CPU quota", verb_waits },
        { "export", "convert samples for other tools", verb_export },
        { "flamegraph", "draw a flame graph, as one HTML page", verb_flamegraph },
        { "ship", "send files to a bucket or a database, as they close", verb_ship },
        { "info", "say what files hold", verb_info },
        { "verify", "check that files are sound", verb_verify },
        { "doctor", "say what this machine allows, and how to mend the rest", verb_doctor },
        { 0 },
};

static void list_verbs(char *text, size_t text_bytes)
{
        size_t n = (size_t)snprintf(text, text_bytes, "Verbs, each with its own --help:");

        for (const struct verb *verb = verbs; verb->name && n < text_bytes; verb++)
                n += (size_t)snprintf(text + n, text_bytes - n, "\n  %-12s%s", verb->name, verb->summary);
}

static int run(int argc, char **argv, struct error *error)
{
        struct cli cli = { 0 };
        char epilogue[4096];
        const struct usage usage = {
                .synopsis = "perfrec [OPTION]... VERB [ARGUMENT]...",
                .summary = "Controls perfrecd, and reads what it has recorded.",
                .epilogue = epilogue,
                .groups = (const struct flag_group[]){ { NULL, cli_flags, &cli }, { 0 } },
                .stop_at_operand = true,
        };

        list_verbs(epilogue, sizeof(epilogue));
        int first = flags_parse(&usage, argc, argv, error);
        if (first <= 0)
                return first;
        if (first == argc)
                return error_set(error, -EINVAL, "A verb is missing; see --help");

        cli.words = argv + first;
        cli.n_words = argc - first;

        struct suggestion suggestion = { .word = argv[first] };
        for (const struct verb *verb = verbs; verb->name; verb++) {
                if (streq(verb->name, argv[first]))
                        return verb->run(&cli, error);
                suggestion_offer(&suggestion, verb->name);
        }
        if (!suggestion.best[0])
                return error_set(error, -EINVAL, "Unknown verb '%s'; see --help", argv[first]);
        return error_set(error, -EINVAL, "Unknown verb '%s'; did you mean %s?", argv[first], suggestion.best);
}

int main(int argc, char **argv)
{
        struct error error;

        int r = run(argc, argv, &error);
        if (r >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
                r = error_set(&error, -(errno ?: EIO), "Cannot write to standard output: %m");
        if (r >= 0)
                return r;
        log_error(0, "%s", error.text);
        return r == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}
