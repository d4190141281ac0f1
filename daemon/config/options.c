#include "config/options.h"
#include "config/draft.h"
#include <perfrec/flags.h>
#include <perfrec/value.h>

/* The words are parsed twice: first for what decides which files are read, and then to amend what those say. */
struct options {
        struct draft *draft; /* NULL the first time */
        const char *config_path;
        bool has_output;
        struct key_flags daemon, recording;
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
        return options->draft ? config_key_set(config_key_find(daemon_keys, flag->name), &options->draft->config,
                                               value, error)
                              : 0;
}

static int take_recording_flag(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct options *options = context;

        return options->draft
                       ? draft_take_flag(options->draft, recording_key_find(flag->name), value ?: "yes", error)
                       : 0;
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
                { "The daemon", options.daemon.flags, &options },
                { "The recording named default (a label goes to every recording)", options.recording.flags,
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

        key_flags_init(&options.daemon, daemon_keys, take_daemon_flag);
        key_flags_init(&options.recording, recording_keys, take_recording_flag);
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
