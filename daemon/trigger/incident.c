#include "trigger/incident.h"
#include "events/cgroup.h"
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/own-record.h>
#include <perfrec/spikes.h>
#include <perfrec/text.h>

#define MERGED_REASONS_MAX 16U

/* incident_ripen() finds it finished. */
static void on_raised_finished(_unused_ void *context, _unused_ struct capture *capture)
{
}

static int raise_rate(struct incident *incident, struct error *error)
{
        const struct trigger_config *trigger = &incident->config;
        const struct recording *recording = recordings_find(incident->captures->recordings, trigger->recording);

        if (!recording || !recording_is_running(recording) || recording->paused)
                return error_set(error, -ENOENT, "the recording %s is not running", trigger->recording);

        struct recording_config config = recording->setup->config;
        config.request.freq_hz = trigger->base.request.freq_hz;
        const struct capture_request request = { .config = &config,
                                                 .duration_ns = trigger->after_ns,
                                                 .max_bytes = trigger->base.keep.max_bytes,
                                                 .finished = on_raised_finished };
        return capture_start(incident->captures, &request, &incident->raised, error);
}

struct incident *incident_new(struct captures *captures, const struct trigger_config *config,
                              struct clock_pair fired, const char *reason, bool may_raise)
{
        _cleanup_(incident_freep) struct incident *incident = malloc(sizeof(*incident));
        struct error error = { "too many other triggers have raised it" };

        if (!incident)
                return NULL;
        *incident = (struct incident){ .captures = captures,
                                       .fired = fired,
                                       .end_ns = fired.sample_ns + config->after_ns };
        if (trigger_config_copy(config, &incident->config) < 0 ||
            strings_addf(&incident->facts, FACT_TRIGGER "=%s", config->base.name) < 0 ||
            strings_addf(&incident->facts, FACT_TRIGGER_REASON "=%s", reason) < 0 ||
            strings_addf(&incident->facts, FACT_TRIGGER_NS "=%" PRIu64, fired.sample_ns) < 0)
                return NULL;
        ARRAY_FOREACH(label, &config->base.labels)
                if (strings_addf(&incident->facts, FACT_LABEL "%s", *label) < 0)
                        return NULL;

        if (config->base.request.freq_hz > 0 && (!may_raise || raise_rate(incident, &error) < 0)) {
                log_event(LOG_WARNING, "trigger-not-raised", "Trigger %s: Not raising the rate: %s",
                          config->base.name, error.text);
                if (strings_addf(&incident->facts, FACT_NOTE "=the rate was not raised: %s", error.text) < 0)
                        return NULL;
        }
        return TAKE_PTR(incident);
}

void incident_free(struct incident *incident)
{
        if (!incident)
                return;
        capture_release(incident->raised);
        trigger_config_done(&incident->config);
        strings_done(&incident->facts);
        free(incident);
}

/* Without memory it is still counted. */
void incident_merge(struct incident *incident, const char *reason)
{
        if (incident->n_merged++ < MERGED_REASONS_MAX)
                (void)strings_addf(&incident->facts, FACT_NOTE "=fired again: %s", reason);
}

static bool recording_is_on_disk(const struct incident *incident)
{
        ARRAY_FOREACH(slot, &incident->captures->recordings->all) {
                struct recording *recording = *slot;

                if (recording->is_capture || !streq(recording->name, incident->config.recording))
                        continue;
                /* It is taken off the list once its last file is closed. */
                if (recording->ending ||
                    (recording_is_running(recording) && !recording_flush(recording, incident->end_ns)))
                        return false;
        }
        return true;
}

bool incident_ripen(const struct incident *incident, uint64_t now_ns)
{
        if (now_ns < incident->end_ns)
                return false;

        bool on_disk = recording_is_on_disk(incident) || now_ns > incident->end_ns + CLOSE_PATIENCE_NS;
        return on_disk && !(incident->raised && incident->raised->recording);
}

static uint64_t watched_kinds(const struct trigger_config *config)
{
        static const uint64_t kinds_of_gauges[GAUGES_COUNT] = {
                [GAUGE_CPU_PRESSURE] = 1U << SYMPTOM_CPU_PRESSURE,
                [GAUGE_MEMORY_PRESSURE] = 1U << SYMPTOM_MEMORY_PRESSURE,
                [GAUGE_IO_PRESSURE] = 1U << SYMPTOM_IO_PRESSURE,
        };
        uint64_t kinds = 0;

        for (size_t gauge = 0; gauge < GAUGES_COUNT; gauge++)
                kinds |= config->thresholds[gauge].ppm > 0 ? kinds_of_gauges[gauge] : 0;
        return kinds;
}

struct save *incident_make_save(const struct incident *incident, struct store *store, const char *cgroup_mount)
{
        const struct trigger_config *config = &incident->config;
        const struct capture *raised = incident->raised;

        _cleanup_free_ char *watched = cgroup_path_in(cgroup_mount, config->base.cgroup ?: "");
        _cleanup_(save_freep) struct save *save = calloc(1, sizeof(*save));
        if (!watched || !save || strings_extend(&save->facts, &incident->facts) < 0 ||
            strings_addf(&save->facts, FACT_TRIGGER_MERGED "=%" PRIu64, incident->n_merged) < 0)
                return NULL;

        save->store = store;
        text_copy(save->folder, sizeof(save->folder), TRIGGER_FOLDER(config->base.name));
        path_format(save->recording_path, "%s/%s", incident->captures->store_path, config->recording);
        path_format(save->symbols_path, "%s/" SYMBOL_STORE_NAME, incident->captures->store_path);
        path_format(save->cgroup, "%s", watched + strlen(cgroup_mount));
        for (size_t n = strlen(save->cgroup); n > 0 && save->cgroup[n - 1] == '/'; n--)
                save->cgroup[n - 1] = '\0';
        /* To a selection, 0 is no bound. */
        save->window = (struct time_span){ MAX(saturating_sub(incident->fired.sample_ns, config->before_ns), 1),
                                           incident->end_ns };
        save->fired = incident->fired;
        save->kinds = watched_kinds(config);
        save->compression_level = config->base.compression_level;
        save->keep = config->base.keep;
        if (raised && raised->write_error == 0) {
                path_format(save->raised_path, "%s", raised->path);
                save->raised = (struct time_span){ raised->start.sample_ns, raised->end_ns };
        }
        return TAKE_PTR(save);
}
