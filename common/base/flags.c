#include <getopt.h>
#include <perfrec/flags.h>
#include <perfrec/text.h>

#define FLAGS_MAX 96U

enum {
        CODE_VERSION = 0x100,
        CODE_FIRST, /* plus an index into the syntax */
};

struct syntax {
        struct option options[FLAGS_MAX + 3];
        char letters[2 * FLAGS_MAX + 4];
        struct {
                const struct flag *flag;
                void *context;
        } entries[FLAGS_MAX];
        size_t count;
};

static int argument_kind(const struct flag *flag)
{
        if (!flag->argument)
                return no_argument;
        return startswith(flag->argument, "[=") ? optional_argument : required_argument;
}

static void make_syntax(const struct usage *usage, struct syntax *syntax)
{
        char *letter = stpcpy(syntax->letters, usage->stop_at_operand ? "+:h" : ":h");

        for (const struct flag_group *group = usage->groups; group->flags; group++)
                for (const struct flag *flag = group->flags; flag->name && syntax->count < FLAGS_MAX; flag++) {
                        size_t i = syntax->count++;

                        syntax->entries[i].flag = flag;
                        syntax->entries[i].context = group->context;
                        syntax->options[i] =
                                (struct option){ flag->name, argument_kind(flag), NULL, CODE_FIRST + (int)i };
                        if (flag->letter)
                                *letter++ = flag->letter;
                        if (flag->letter && argument_kind(flag) == required_argument)
                                *letter++ = ':';
                }
        syntax->options[syntax->count] = (struct option){ "help", no_argument, NULL, 'h' };
        syntax->options[syntax->count + 1] = (struct option){ "version", no_argument, NULL, CODE_VERSION };
}

static void print_flag(const struct flag *flag)
{
        bool joined = argument_kind(flag) == optional_argument;

        printf("  %c%c%c --%s%s%-*s %s\n", flag->letter ? '-' : ' ', flag->letter ?: ' ', flag->letter ? ',' : ' ',
               flag->name, joined ? "" : " ", MAX(22 + joined - (int)strlen(flag->name), 0), flag->argument ?: "",
               flag->help);
}

static void print_help(const struct usage *usage)
{
        printf("Usage: %s\n%s\n", usage->synopsis, usage->summary);
        for (const struct flag_group *group = usage->groups; group->flags; group++) {
                putchar('\n');
                if (group->title)
                        printf("%s:\n", group->title);
                for (const struct flag *flag = group->flags; flag->name; flag++)
                        if (flag->help)
                                print_flag(flag);
        }
        if (usage->epilogue)
                printf("\n%s\n", usage->epilogue);
}

static int refuse(const struct syntax *syntax, int code, const char *argument, struct error *error)
{
        if (code == ':')
                return error_set(error, -EINVAL, "Option %s needs a value", argument);
        if (optopt > 0 && optopt < CODE_VERSION && !startswith(argument, "--"))
                return error_set(error, -EINVAL, "Unknown option -%c; see --help", optopt);
        if (optopt > 0)
                return error_set(error, -EINVAL, "Option %s takes no value", argument);

        char word[64];
        text_copy(word, sizeof(word), argument + strspn(argument, "-"));
        word[strcspn(word, "=")] = '\0';
        struct suggestion suggestion = { .word = word };
        for (const struct option *option = syntax->options; option->name; option++)
                if (option->name[1]) /* a name of one letter only stands for the short form */
                        suggestion_offer(&suggestion, option->name);
        if (!suggestion.best[0])
                return error_set(error, -EINVAL, "Unknown option --%s; see --help", word);
        return error_set(error, -EINVAL, "Unknown option --%s; did you mean --%s?", word, suggestion.best);
}

static int take(const struct syntax *syntax, int code, struct error *error)
{
        size_t i = 0;

        while (code != CODE_FIRST + (int)i && code != syntax->entries[i].flag->letter)
                i++;

        const struct flag *flag = syntax->entries[i].flag;
        int r = flag->take(syntax->entries[i].context, flag, flag->argument ? optarg : NULL, error);
        return r < 0 ? error_prefix(error, r, "--%s", flag->name) : 0;
}

int flags_parse(const struct usage *usage, int argc, char **argv, struct error *error)
{
        struct syntax syntax = { 0 };

        make_syntax(usage, &syntax);
        optind = 0;
        for (int code; (code = getopt_long(argc, argv, syntax.letters, syntax.options, NULL)) >= 0;) {
                if (code == 'h') {
                        print_help(usage);
                        return 0;
                }
                if (code == CODE_VERSION) {
                        printf("%s " PERFREC_VERSION "\n", program_invocation_short_name);
                        return 0;
                }
                int r = code == '?' || code == ':' ? refuse(&syntax, code, argv[optind - 1], error)
                                                   : take(&syntax, code, error);
                if (r < 0)
                        return r;
        }
        return optind;
}
