#include "config/options.h"
#include "config/value.h"
#include <getopt.h>
#include <perfrec/text.h>

#define DEFAULT_STORE_PATH "/var/lib/perfrecd"
#define OPTIONS_MAX 64U

enum {
        OPTION_VERSION = 0x100,
        OPTION_DURATION,
        OPTION_FIRST_KEY, /* plus the index of a recording's key */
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
{ "output", required_argument, NULL, 'o' },
{ "duration", required_argument, NULL, OPTION_DURATION },
},
/* -a and -g are what fingers used to perf type. */
.letters = ":ho:ag",
};
        struct option *option = syntax.options;
        char *letter = strchr(syntax.letters, '\0');

        while (option->name)
                option++;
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

static void print_help(void)
{
        printf("Usage: perfrecd [OPTION]...\n"
               "Samples every CPU into rotating perf.data files.\n\n"
               "  -o, --output DIR              where the files go (" DEFAULT_STORE_PATH ")\n"
               "      --duration TIME           stop after this long\n"
               "  -h, --help\n"
               "      --version\n\n"
               "The recording named default:\n");
        for (const struct recording_key *key = recording_keys; key->name; key++)
                printf("  %c%c%c --%s %-*s %s\n", key->letter ? '-' : ' ', key->letter ? key->letter : ' ',
                       key->letter ? ',' : ' ', key->name, 22 - (int)strlen(key->name),
                       key->argument ? key->argument : "", key->help);
        printf("\nSIGUSR2 begins a new file. SIGTERM and SIGINT close the files and stop.\n");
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

static int set_store_path(struct config *config, const char *path, struct error *error)
{
        if (*path == '\0')
                return error_set(error, -EINVAL, "--output: the path is empty");
        free(config->store_path);
        config->store_path = strdup(path);
        return config->store_path ? 0 : error_no_memory(error);
}

static int take_option(struct config *config, int code, const char *value, struct error *error)
{
        const struct recording_key *key = key_of_option(code);
        int r = 0;

        if (key) {
                r = recording_config_set(config->recordings.items, key, key->argument ? value : "yes", error);
                return r < 0 ? error_prefix(error, r, "--%s", key->name) : 0;
        }
        if (code == 'o')
                return set_store_path(config, value, error);
        if (code == OPTION_DURATION)
                r = value_parse_duration(value, &config->duration_ns, error);
        return r < 0 ? error_prefix(error, r, "--duration") : 0;
}

int options_parse(int argc, char **argv, struct config *ret, struct error *error)
{
        _cleanup_(config_done) struct config config = {
                .store_path = strdup(DEFAULT_STORE_PATH),
                .cpu_budget_ppm = 10000,
                .keep_free.ppm = 50000,
        };
        struct recording_config *recording = array_push(&config.recordings);
        const struct syntax syntax = make_syntax();

        if (!config.store_path || !recording || recording_config_init(recording, "default") < 0)
                return error_no_memory(error);

        optind = 0;
        for (int code; (code = getopt_long(argc, argv, syntax.letters, syntax.options, NULL)) >= 0;) {
                if (code == 'h') {
                        print_help();
                        return 0;
                }
                if (code == OPTION_VERSION) {
                        puts("perfrecd " PERFREC_VERSION);
                        return 0;
                }
                int r = code == '?' || code == ':' ? refuse_option(&syntax, code, argv[optind - 1], error)
                                                   : take_option(&config, code, optarg, error);
                if (r < 0)
                        return r;
        }
        if (optind < argc)
                return error_set(error, -EINVAL,
                                 "Unexpected argument '%s': perfrecd records the machine, and starts no command",
                                 argv[optind]);

        *ret = TAKE_STRUCT(config);
        return 1;
}
