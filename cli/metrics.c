#include "client/client.h"
#include "files/draft.h"
#include "metrics/exposition.h"
#include "metrics/sources.h"
#include "verbs.h"
#include <perfrec/log.h>
#include <sys/stat.h>

static void print_daemon(FILE *out, const struct cli *cli)
{
        static const struct metric up = { "up", METRIC_GAUGE, "1 if the daemon answered." };
        _cleanup_json_ json_object *status = NULL;
        struct error error;

        /* Being watched must not start a service that was stopped. */
        if (client_would_start_service(cli))
                log_info("perfrecd.service is stopped.");
        else if (client_call(cli, "GetStatus", NULL, &status, &error) < 0)
                log_warning(0, "%s", error.text);

        metric_single(out, &up, status != NULL);
        if (status)
                metrics_print_daemon(out, status);
}

static void print_metrics(FILE *out, const struct cli *cli, const char *ship_state_path)
{
        static const struct metric now = { "metrics_timestamp_seconds", METRIC_GAUGE,
                                           "When these metrics were gathered." };

        print_daemon(out, cli);
        /* The system's shipper has nothing to do with a daemon that was named. */
        if (ship_state_path || (!cli->store_path && !cli->socket_path))
                metrics_print_shipper(out, ship_state_path);
        metric_single(out, &now, clock_read_ns(CLOCK_REALTIME));
}

static int write_textfile(const char *path, const struct cli *cli, const char *ship_state_path, struct error *error)
{
        _cleanup_(draft_done) struct draft draft = { .fd = -1 };

        if (target_is_recorded(path))
                return error_set(error, -EINVAL, "%s is a file of a recording; choose another name", path);
        int r = draft_open_text(&draft, path, error);
        if (r < 0)
                return r;

        print_metrics(draft.text, cli, ship_state_path);
        /* node_exporter runs as a user of its own. */
        if (fchmod(draft.fd, 0644) < 0)
                return error_set(error, -errno, "Cannot write %s: %m", path);
        return draft_publish(&draft, path, error);
}

int verb_metrics(struct cli *cli, struct error *error)
{
        static const struct flag output_flags[] = {
                { "output", 'o', "FILE", "replace this file in one step, readable by all", flag_set_text },
                { 0 },
        };
        static const struct flag state_flags[] = {
                { "ship-state", 0, "DIR", "the state folder of the shipper (as configured)", flag_set_text },
                { 0 },
        };
        const char *output = "-", *ship_state_path = NULL;
        const struct verb_usage usage = {
                .synopsis = "perfrec metrics [OPTION]...",
                .summary = "Prints the health of the daemon and the shipper in the text format of Prometheus.",
                .groups = (const struct flag_group[]){ { NULL, output_flags, &output },
                                                       { NULL, state_flags, &ship_state_path },
                                                       { 0 } },
                .operands = OPERANDS_NONE,
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;
        if (!streq(output, "-"))
                return write_textfile(output, cli, ship_state_path, error);
        print_metrics(stdout, cli, ship_state_path);
        return 0;
}
