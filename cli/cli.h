/* What the verbs share. */
#pragma once

#include <perfrec/flags.h>

struct cli {
        /* The flags that every verb takes, before or after its name. Each is NULL unless it was given. */
        const char *socket_path, *store_path;
        char **words; /* from the verb's name on */
        int n_words;
        char **operands; /* after cli_parse() */
        size_t n_operands;
};

/* For a group whose context is the struct cli. */
extern const struct flag cli_flags[];

/* Returns an exit status, or else a negative errno with the error set, of which -EINVAL means wrong usage. */
typedef int verb_function(struct cli *cli, struct error *error);

struct verb_usage {
        const char *synopsis, *summary;
        const struct flag_group *groups; /* besides cli_flags; may be NULL */
        enum {
                OPERANDS_ANY,
                OPERANDS_NONE,
                OPERANDS_FILES, /* one or more */
        } operands;
};

/* Takes the verb's flags, and finds its operands. Returns 1, or 0 after answering --help or --version. */
int cli_parse(struct cli *cli, const struct verb_usage *usage, struct error *error);

/* Callbacks for a flag whose group's context is a bool, or a const char *. */
int flag_set_true(void *context, const struct flag *flag, const char *value, struct error *error);
int flag_set_text(void *context, const struct flag *flag, const char *value, struct error *error);
