#include "cli.h"

#define VERB_GROUPS_MAX 8U

int flag_set_true(void *context, _unused_ const struct flag *flag, _unused_ const char *value,
                  _unused_ struct error *error)
{
        *(bool *)context = true;
        return 0;
}

int flag_set_text(void *context, _unused_ const struct flag *flag, const char *value, struct error *error)
{
        if (*value == '\0')
                return error_set(error, -EINVAL, "the value is empty");
        *(const char **)context = value;
        return 0;
}

static int take_socket(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_text(&((struct cli *)context)->socket_path, flag, value, error);
}

static int take_store(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_text(&((struct cli *)context)->store_path, flag, value, error);
}

const struct flag cli_flags[] = {
        { "socket", 0, "PATH", "the daemon's control socket", take_socket },
        { "store", 0, "DIR", "the folder of recordings", take_store },
        { 0 },
};

int cli_parse(struct cli *cli, const struct verb_usage *usage, struct error *error)
{
        struct flag_group groups[VERB_GROUPS_MAX + 2] = { 0 };
        size_t n_groups = 0;

        for (; usage->groups && usage->groups[n_groups].flags && n_groups < VERB_GROUPS_MAX; n_groups++)
                groups[n_groups] = usage->groups[n_groups];
        groups[n_groups] = (struct flag_group){ NULL, cli_flags, cli };

        const struct usage whole = { .synopsis = usage->synopsis, .summary = usage->summary, .groups = groups };
        int first = flags_parse(&whole, cli->n_words, cli->words, error);
        if (first <= 0)
                return first;

        cli->operands = cli->words + first;
        cli->n_operands = (size_t)(cli->n_words - first);
        if (usage->operands == OPERANDS_NONE && cli->n_operands > 0)
                return error_set(error, -EINVAL, "Unexpected argument '%s'", cli->operands[0]);
        if (usage->operands == OPERANDS_FILES && cli->n_operands == 0)
                return error_set(error, -EINVAL, "A file is missing; see --help");
        return 1;
}
