#include "config/options.h"
#include "config/draft.h"
#include <getopt.h>
#include <perfrec/text.h>
#include <perfrec/value.h>

#define OPTIONS_MAX 64U

enum {
        OPTION_VERSION = 0x100,
        OPTION_DURATION,
        OPTION_CONFIG,
        OPTION_CHECK,
        OPTION_FIRST_DAEMON_KEY,                                  /* plus the index of a daemon's key */
        OPTION_FIRST_KEY = OPTION_FIRST_DAEMON_KEY + OPTIONS_MAX, /* plus the index of a recording's key */
};

struct syntax {
        struct option options[OPTIONS_MAX];
        char letters[2 * OPTIONS_MAX];
};

static struct syntax make_syntax(void)
{
        struct syntax syntax = {
.options = {
{ "help", no_argument, NULL, 'h' },
{ "version", no_argument, NULL, OPTION_VERSION },
{ "config", required_argument, NULL, OPTION_CONFIG },
{ "check", no_argument, NULL, OPTION_CHECK },
{ "duration", required_argument, NULL, OPTION_DURATION },
},
/* -a and -g are what fingers used to perf type. */
.letters = ":ho:ag",
};
        struct option *option = syntax.options;
        char *letter = strchr(syntax.letters, '\0');

        while (option->name)
                option++;
        for (const struct daemon_key *key = daemon_keys; key->name; key++)
                *option++ = (struct option){ key->name, required_argument, NULL,
                                             OPTION_FIRST_DAEMON_KEY + (int)(key - daemon_keys) };
        for (const struct recording_key *key = recording_keys; key->name; key++) {
                *option++ = (struct option){ key->name, key->argument ? required_argument : no_argument, NULL,
                                             OPTION_FIRST_KEY + (int)(key - recording_keys) };
                if (key->letter) {
                        *letter++ = key->letter;
                        *letter++ = ':';
                }
        }
        return syntax;
}

static void print_flag(char letter, const char *name, const char *argument, const char *help)
{
        printf("  %c%c%c --%s %-*s %s", letter ? '-' : ' ', letter ? letter : ' ', letter ? ',' : ' ', name,
               22 - (int)strlen(name), argument ? argument : "", help);
}

static void print_help(void)
{
        printf("Usage: perfrecd [OPTION]...\n"
               "Samples every CPU into rotating perf.data files.\n\n"
               "      --config FILE             read this, and conf.d/*.conf beside it\n"
               "                                (" INI_MAIN_PATH ", unless --output is given)\n"
               "      --check                   validate and show the configuration, and record nothing\n");
        for (const struct daemon_key *key = daemon_keys; key->name; key++) {
                print_flag(key->letter, key->name, key->argument, key->help);
                printf(" (%s)\n", key->preset);
        }
        printf("      --duration TIME           stop after this long\n"
               "  -h, --help\n"
               "      --version\n\n"
               "The recording named default (a label goes to every recording):\n");
        for (const struct recording_key *key = recording_keys; key->name; key++) {
                print_flag(key->letter, key->name, key->argument, key->help);
                putchar('\n');
        }
        printf("\nSIGHUP reloads the configuration. SIGUSR2 begins new files.\n"
               "SIGTERM and SIGINT close the files and stop.\n");
}

static int refuse_option(const struct syntax *syntax, int code, const char *argument, struct error *error)
{
        if (code == ':')
                return error_set(error, -EINVAL, "Option %s needs a value", argument);
        if (optopt > 0 && optopt < OPTION_VERSION && !startswith(argument, "--"))
                return error_set(error, -EINVAL, "Unknown option -%c; see --help", optopt);
        if (optopt > 0)
                return error_set(error, -EINVAL, "Option %s takes no value", argument);

        char word[64];
        text_copy(word, sizeof(word), argument + strspn(argument, "-"));
        word[strcspn(word, "=")] = '\0';
        struct suggestion suggestion = { .word = word };
        for (const struct option *option = syntax->options; option->name; option++)
                suggestion_offer(&suggestion, option->name);
        return error_set(error, -EINVAL, "Unknown option --%s; did you mean --%s?", word, suggestion.best);
}

static const struct recording_key *key_of_option(int code)
{
        if (code >= OPTION_FIRST_KEY)
                return &recording_keys[code - OPTION_FIRST_KEY];
        for (const struct recording_key *key = recording_keys; key->name; key++)
                if (key->letter == code)
                        return key;
        return NULL;
}

static const struct daemon_key *daemon_key_of_option(int code)
{
        for (const struct daemon_key *key = daemon_keys; key->name; key++)
                if (key->letter == code || OPTION_FIRST_DAEMON_KEY + (key - daemon_keys) == code)
                        return key;
        return NULL;
}

static int take_option(struct draft *draft, int code, const char *value, struct error *error)
{
        const struct recording_key *key = key_of_option(code);
        const struct daemon_key *daemon_key = daemon_key_of_option(code);
        int r = 0;

        if (key) {
                r = draft_take_flag(draft, key, key->argument ? value : "yes", error);
                return r < 0 ? error_prefix(error, r, "--%s", key->name) : 0;
        }
        if (daemon_key) {
                r = daemon_key->set(&draft->config, value, error);
                return r < 0 ? error_prefix(error, r, "--%s", daemon_key->name) : 0;
        }
        if (code == OPTION_CHECK)
                draft->config.check_only = true;
        if (code == OPTION_DURATION)
                r = value_parse_duration(value, &draft->config.duration_ns, error);
        return r < 0 ? error_prefix(error, r, "--duration") : 0;
}

/* What must be known before any file is read. */
struct survey {
        const char *config_path;
        bool has_output;
};

static int survey_options(int argc, char **argv, const struct syntax *syntax, struct survey *survey,
                          struct error *error)
{
        optind = 0;
        for (int code; (code = getopt_long(argc, argv, syntax->letters, syntax->options, NULL)) >= 0;) {
                const struct daemon_key *key = daemon_key_of_option(code);

                if (code == 'h') {
                        print_help();
                        return 0;
                }
                if (code == OPTION_VERSION) {
                        puts("perfrecd " PERFREC_VERSION);
                        return 0;
                }
                if (code == '?' || code == ':')
                        return refuse_option(syntax, code, argv[optind - 1], error);
                if (code == OPTION_CONFIG && survey->config_path)
                        return error_set(error, -EINVAL, "--config is given twice; further files go into conf.d");
                if (code == OPTION_CONFIG)
                        survey->config_path = optarg;
                if (key && streq(key->name, "output"))
                        survey->has_output = true;
        }
        if (optind < argc)
                return error_set(error, -EINVAL,
                                 "Unexpected argument '%s': perfrecd records the machine, and starts no command; a "
                                 "file to read follows --config",
                                 argv[optind]);
        return 1;
}

static int read_files(struct draft *draft, const struct survey *survey, struct error *error)
{
        struct ini_reader reader = { .sections = draft_sections, .context = draft };

        if (survey->config_path)
                return ini_read_files(&reader, survey->config_path, false, error);
        return survey->has_output ? 0 : ini_read_files(&reader, INI_MAIN_PATH, true, error);
}

int options_parse(int argc, char **argv, struct config *ret, struct error *error)
{
        _cleanup_(draft_done) struct draft draft = { 0 };
        const struct syntax syntax = make_syntax();
        struct survey survey = { 0 };

        int r = survey_options(argc, argv, &syntax, &survey, error);
        if (r <= 0)
                return r;

        r = draft_init(&draft, error);
        if (r >= 0)
                r = read_files(&draft, &survey, error);
        optind = 0;
        for (int code; r >= 0 && (code = getopt_long(argc, argv, syntax.letters, syntax.options, NULL)) >= 0;)
                r = take_option(&draft, code, optarg, error);
        draft.config.has_own_store = survey.has_output;
        if (r >= 0)
                r = draft_finish(&draft, ret, error);
        return r < 0 ? r : 1;
}
