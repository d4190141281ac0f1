/* What the verbs share. */
#pragma once

#include <perfrec/flags.h>

/* The flags that every verb takes, before or after its name. Each is NULL unless it was given. */
struct cli {
        const char *socket_path, *store_path;
};

/* For a group whose context is the struct cli. */
extern const struct flag cli_flags[];

/* The words begin with the verb's name. Returns an exit status, or else a negative errno with the error set, of
 * which -EINVAL means wrong usage. */
typedef int verb_function(struct cli *cli, int argc, char **argv, struct error *error);

/* Callbacks for a flag whose group's context is a bool, or a const char *. */
int flag_set_true(void *context, const struct flag *flag, const char *value, struct error *error);
int flag_set_text(void *context, const struct flag *flag, const char *value, struct error *error);
