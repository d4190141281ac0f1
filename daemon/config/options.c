#include "config/options.h"
#include "config/draft.h"
#include <perfrec/flags.h>
#include <perfrec/value.h>

#define KEYS_MAX 32U
#define HELP_BYTES 128U

/* The words are parsed twice: first for what decides which files are read, and then to amend what those say. */
struct options {
        struct draft *draft; /* NULL the first time */
        const char *config_path;
        bool has_output;

        /* In the order of their keys. */
        struct flag daemon_flags[KEYS_MAX + 1], recording_flags[KEYS_MAX + 1];
        char daemon_helps[KEYS_MAX][HELP_BYTES];
};

static int take_own_flag(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct options *options = context;

        if (streq(flag->name, "config") && !options->draft) {
                if (options->config_path)
                        return error_set(error, -EINVAL, "it is given twice; further files go into conf.d");
                options->config_path = value;
        }
        if (streq(flag->name, "check") && options->draft)
                options->draft->config.check_only = true;
        if (streq(flag->name, "duration") && options->draft)
                return value_parse_duration(value, &options->draft->config.duration_ns, error);
        return 0;
}

static const struct flag own_flags[] = {
        { "config", 0, "FILE", "read this, and conf.d/*.conf beside it", take_own_flag },
        { "check", 0, NULL, "validate and show the configuration, and record nothing", take_own_flag },
        { "duration", 0, "TIME", "stop after this long", take_own_flag },
        /* What fingers used to perf type. Both are the default. */
        { "a", 'a', NULL, NULL, take_own_flag },
        { "g", 'g', NULL, NULL, take_own_flag },
        { 0 },
};

static int take_daemon_flag(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct options *options = context;

        options->has_output |= streq(flag->name, "output");
        return options->draft ? daemon_keys[flag - options->daemon_flags].set(&options->draft->config, value, error)
                              : 0;
}

static int take_recording_flag(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct options *options = context;
        const struct recording_key *key = &recording_keys[flag - options->recording_flags];

        return options->draft ? draft_take_flag(options->draft, key, value ?: "yes", error) : 0;
}

static void make_flags(struct options *options)
{
        for (size_t i = 0; i < KEYS_MAX && daemon_keys[i].name; i++) {
                const struct daemon_key *key = &daemon_keys[i];

                snprintf(options->daemon_helps[i], HELP_BYTES, "%s (%s)", key->help, key->preset);
                options->daemon_flags[i] = (struct flag){ key->name, key->letter, key->argument,
                                                          options->daemon_helps[i], take_daemon_flag };
        }
        for (size_t i = 0; i < KEYS_MAX && recording_keys[i].name; i++) {
                const struct recording_key *key = &recording_keys[i];

                options->recording_flags[i] =
                        (struct flag){ key->name, key->letter, key->argument, key->help, take_recording_flag };
        }
}

static int read_files(struct draft *draft, const struct options *options, struct error *error)
{
        struct ini_reader reader = { .sections = draft_sections, .context = draft };

        if (options->config_path)
                return ini_read_files(&reader, options->config_path, false, error);
        return options->has_output ? 0 : ini_read_files(&reader, INI_MAIN_PATH, true, error);
}

int options_parse(int argc, char **argv, struct config *ret, struct error *error)
{
        _cleanup_(draft_done) struct draft draft = { 0 };
        struct options options = { 0 };
        const struct flag_group groups[] = {
                { NULL, own_flags, &options },
                { "The daemon", options.daemon_flags, &options },
                { "The recording named default (a label goes to every recording)", options.recording_flags,
                  &options },
                { 0 },
        };
        const struct usage usage = {
                .synopsis = "perfrecd [OPTION]...",
                .summary = "Samples every CPU into rotating perf.data files.",
                .epilogue = "Without --config or --output, " INI_MAIN_PATH " is read.\n"
                            "SIGHUP reloads the configuration. SIGUSR2 begins new files.\n"
                            "SIGTERM and SIGINT close the files and stop.",
                .groups = groups,
        };

        make_flags(&options);
        int r = flags_parse(&usage, argc, argv, error);
        if (r <= 0)
                return r;
        if (r < argc)
                return error_set(error, -EINVAL,
                                 "Unexpected argument '%s': perfrecd records the machine, and starts no command; a "
                                 "file to read follows --config",
                                 argv[r]);

        options.draft = &draft;
        r = draft_init(&draft, error);
        if (r >= 0)
                r = read_files(&draft, &options, error);
        if (r >= 0)
                r = flags_parse(&usage, argc, argv, error);
        draft.config.has_own_store = options.has_output;
        if (r >= 0)
                r = draft_finish(&draft, ret, error);
        return r < 0 ? r : 1;
}
