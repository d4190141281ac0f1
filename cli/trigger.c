#include "client/client.h"
#include "verbs.h"
#include <perfrec/text.h>

int verb_trigger(struct cli *cli, struct error *error)
{
        static const struct flag reason_flags[] = { { "reason", 0, "TEXT", "stored in the file", flag_set_text },
                                                    { 0 } };
        static const struct flag wait_flags[] = {
                { "wait", 0, NULL, "wait until the file is saved, and print its path", flag_set_true }, { 0 }
        };
        const char *reason = NULL;
        bool waits = false;
        const struct verb_usage usage = {
                .synopsis = "perfrec trigger [OPTION]... NAME",
                .summary =
                        "Fires a [trigger NAME] of the configuration, which saves the time before and after now.",
                .groups = (const struct flag_group[]){ { NULL, reason_flags, (void *)&reason },
                                                       { NULL, wait_flags, &waits },
                                                       { 0 } },
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;
        if (cli->n_operands != 1)
                return error_set(error, -EINVAL, "Name one trigger; perfrec status lists them");

        _cleanup_(client_done) struct client client = CLIENT_INIT;
        r = client_connect(&client, cli, error);
        if (r < 0)
                return r;

        _cleanup_json_ json_object *reply = NULL;
        json_object *parameters = json_object_new_object();
        json_set_text(parameters, "name", cli->operands[0]);
        json_set_text(parameters, "reason", reason);
        json_set_bool(parameters, "wait", waits);
        r = client_send(&client, "Trigger", parameters, false, error);
        if (r >= 0)
                r = client_receive(&client, waits ? NS_PER_DAY : CLIENT_PATIENCE_NS, &reply, error);
        if (r < 0)
                return r;

        if (!waits) {
                printf("%s: %s\n", TEXT_ESCAPED(cli->operands[0]), TEXT_ESCAPED(json_get_text(reply, "outcome")));
                return 0;
        }
        _cleanup_free_ char *path = json_get_path(reply, "path");
        if (!path)
                return error_no_memory(error);
        puts(path);
        return 0;
}
