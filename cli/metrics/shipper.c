#include "metrics/exposition.h"
#include "metrics/sources.h"
#include "ship/config.h"
#include "ship/status.h"
#include <perfrec/log.h>

#define AT(field) offsetof(struct ship_target_status, field)

static const struct {
        struct metric metric;
        size_t offset;
} families[] = {
        { { "ship_status_timestamp_seconds", METRIC_GAUGE, "When the shipper last reported." },
          AT(updated_wall_ns) },
        { { "ship_backlog_files", METRIC_GAUGE, "Closed files that wait to be sent." }, AT(backlog_files) },
        { { "ship_backlog_bytes", METRIC_GAUGE, "Size of the files that wait." }, AT(backlog_bytes) },
        { { "ship_backlog_oldest_timestamp_seconds", METRIC_GAUGE, "When the oldest that waits was closed, or 0." },
          AT(oldest_wall_ns) },
        { { "ship_sent_files_total", METRIC_COUNTER, "Files sent." }, AT(sent_files) },
        { { "ship_sent_bytes_total", METRIC_COUNTER, "Size in the store of the files sent." }, AT(sent_bytes) },
        { { "ship_sent_symbols_total", METRIC_COUNTER, "Files of the symbol store sent." }, AT(sent_symbols) },
        { { "ship_deleted_unsent_files_total", METRIC_COUNTER, "Files deleted before they were sent." },
          AT(deleted_unsent_files) },
        { { "ship_skipped_files_total", METRIC_COUNTER, "Damaged files passed over." }, AT(skipped_files) },
        { { "ship_failures_total", METRIC_COUNTER, "Rounds that failed." }, AT(failures) },
        { { "ship_success_timestamp_seconds", METRIC_GAUGE, "When the backlog was last cleared, or 0." },
          AT(success_wall_ns) },
};

static int read_status(const char *state_path, struct ship_status *ret, struct error *error)
{
        _cleanup_(ship_config_done) struct ship_config config = { 0 };

        int r = state_path ? 0 : ship_config_read(&config, NULL, error);
        return r < 0 ? r : ship_status_read(state_path ?: config.state_path, ret, error);
}

void metrics_print_shipper(FILE *out, const char *state_path)
{
        static const struct metric readable = { "ship_status_readable", METRIC_GAUGE,
                                                "1 if the status file of the shipper could be read." };
        struct ship_status status;
        struct error error;

        int r = read_status(state_path, &status, &error);
        if (r == -ENOENT && !state_path)
                return;
        metric_single(out, &readable, r >= 0);
        if (r < 0) {
                log_warning(0, "%s", error.text);
                return;
        }

        for (size_t i = 0; i < ELEMENTSOF(families); i++) {
                metric_begin(out, &families[i].metric);
                for (size_t j = 0; j < status.n_targets; j++) {
                        uint64_t value;

                        memcpy(&value, (const char *)&status.targets[j] + families[i].offset, sizeof(value));
                        metric_sample(out, &families[i].metric, LABELS("target", status.targets[j].name), value);
                }
        }
}
