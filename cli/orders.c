/* The verbs that are one call, and print nothing. */
#include "client.h"
#include "verbs.h"
#include <perfrec/file.h>

struct order {
        const char *method, *summary;
        bool takes_recordings;
};

static int give(struct order order, struct cli *cli, int argc, char **argv, struct error *error)
{
        const struct usage usage = {
                .synopsis = PATH_FORMAT("perfrec %s [OPTION]...%s", argv[0],
                                        order.takes_recordings ? " [RECORDING]..." : ""),
                .summary = order.summary,
                .groups = (const struct flag_group[]){ { NULL, cli_flags, cli }, { 0 } },
        };

        int first = flags_parse(&usage, argc, argv, error);
        if (first <= 0)
                return first;
        if (first == argc)
                return client_call(cli, order.method, NULL, NULL, error);
        if (!order.takes_recordings)
                return error_set(error, -EINVAL, "Unexpected argument '%s'", argv[first]);

        _cleanup_json_ json_object *parameters = json_object_new_object();
        json_object *names = json_set(parameters, "recordings", json_object_new_array());
        for (int i = first; i < argc; i++)
                if (!json_append(names, json_text(argv[i])))
                        return error_no_memory(error);
        return client_call(cli, order.method, TAKE_PTR(parameters), NULL, error);
}

int verb_rotate(struct cli *cli, int argc, char **argv, struct error *error)
{
        return give((struct order){ "Rotate", "Closes the open files and begins new ones.", true }, cli, argc, argv,
                    error);
}

int verb_reload(struct cli *cli, int argc, char **argv, struct error *error)
{
        return give((struct order){ "Reload", "Has the daemon read its configuration again.", false }, cli, argc,
                    argv, error);
}

int verb_pause(struct cli *cli, int argc, char **argv, struct error *error)
{
        return give((struct order){ "Pause", "Stops sampling, until resume or a restart.", true }, cli, argc, argv,
                    error);
}

int verb_resume(struct cli *cli, int argc, char **argv, struct error *error)
{
        return give((struct order){ "Resume", "Samples again after a pause.", true }, cli, argc, argv, error);
}
