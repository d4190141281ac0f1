/* Command-line flags, parsed and explained from tables. */
#pragma once

#include <perfrec/error.h>

struct flag {
        const char *name;
        char letter;          /* of the short form, or 0 */
        const char *argument; /* its name in the help; NULL if it takes none, and [=NAME] if it is optional */
        const char *help;     /* NULL hides it */
        /* The value is NULL without an argument, and otherwise one of the words. The parser names the flag in front
         * of an error. */
        int (*take)(void *context, const struct flag *flag, const char *value, struct error *error);
};

struct flag_group {
        const char *title;        /* may be NULL */
        const struct flag *flags; /* ends with an entry that has no name; NULL ends the groups */
        void *context;
};

struct usage {
        const char *synopsis, *summary;
        const char *epilogue; /* may be NULL */
        const struct flag_group *groups;
        bool stop_at_operand;
};

/* Moves the operands to the end, and returns the index of the first. Returns 0 after answering --help or --version,
 * and -EINVAL for wrong usage. */
int flags_parse(const struct usage *usage, int argc, char **argv, struct error *error);
