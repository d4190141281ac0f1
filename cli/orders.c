/* The verbs that are one call, and print nothing. */
#include "client/client.h"
#include "verbs.h"
#include <perfrec/file.h>

struct order {
        const char *method, *summary;
        bool takes_recordings;
};

static int give(struct order order, struct cli *cli, struct error *error)
{
        const struct verb_usage usage = {
                .synopsis = PATH_FORMAT("perfrec %s [OPTION]...%s", cli->words[0],
                                        order.takes_recordings ? " [RECORDING]..." : ""),
                .summary = order.summary,
                .operands = order.takes_recordings ? OPERANDS_ANY : OPERANDS_NONE,
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;
        if (cli->n_operands == 0)
                return client_call(cli, order.method, NULL, NULL, error);

        _cleanup_json_ json_object *parameters = json_object_new_object();
        json_object *names = json_set(parameters, "recordings", json_object_new_array());
        for (size_t i = 0; i < cli->n_operands; i++)
                if (!json_append(names, json_text(cli->operands[i])))
                        return error_no_memory(error);
        return client_call(cli, order.method, TAKE_PTR(parameters), NULL, error);
}

int verb_rotate(struct cli *cli, struct error *error)
{
        return give((struct order){ "Rotate", "Closes the open files and begins new ones.", true }, cli, error);
}

int verb_reload(struct cli *cli, struct error *error)
{
        return give((struct order){ "Reload", "Has the daemon read its configuration again.", false }, cli, error);
}

int verb_pause(struct cli *cli, struct error *error)
{
        return give((struct order){ "Pause", "Stops sampling, until resume or a restart.", true }, cli, error);
}

int verb_resume(struct cli *cli, struct error *error)
{
        return give((struct order){ "Resume", "Samples again after a pause.", true }, cli, error);
}
