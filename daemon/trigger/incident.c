#include "trigger/incident.h"
#include "events/cgroup.h"
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/mounts.h>
#include <perfrec/own-record.h>
#include <perfrec/spikes.h>
#include <perfrec/text.h>

#define MERGED_REASONS_MAX 16U

/* incident_ripen() finds it finished. */
static void on_raised_finished(_unused_ void *context, _unused_ struct capture *capture)
{
}

static int start_raised(struct incident *incident, const struct recording_config *config, struct error *error)
{
        const struct capture_request request = { .config = config,
                                                 .duration_ns = incident->config.after_ns,
                                                 .max_bytes = incident->config.base.keep.max_bytes,
                                                 .finished = on_raised_finished };

        return capture_start(incident->captures, &request, &incident->raised, error);
}

static int raise_rate(struct incident *incident, struct error *error)
{
        const struct trigger_config *trigger = &incident->config;
        const struct recording *recording = recordings_find(incident->captures->recordings, trigger->recording);

        if (!recording || !recording_is_running(recording) || recording->paused)
                return error_set(error, -ENOENT, "the recording %s is not running", trigger->recording);

        struct recording_config config = recording->setup->config;
        config.request.freq_hz = trigger->base.request.freq_hz;
        return start_raised(incident, &config, error);
}

/* With cgroup v1, events cannot be limited to a cgroup that only the memory controller has. */
static int select_by_pids(int root_fd, struct recording_config *config, struct error *error)
{
        _cleanup_(u64map_done) struct u64map pids = { 0 };
        _cleanup_free_ char *of_events = NULL;
        char mount[PATH_MAX];

        if ((cgroup_locate(root_fd, config->cgroup, &of_events, error) >= 0 &&
             cgroup_identify(root_fd, of_events) != 0) ||
            mounts_find_controller(root_fd, "memory", mount) < 0)
                return 0;

        _cleanup_free_ char *of_memory = cgroup_path_in(mount, config->cgroup);
        if (!of_memory || cgroup_list_processes(root_fd, of_memory, &pids) < 0)
                return error_no_memory(error);
        if (pids.count == 0 || pids.count > CAPTURE_PIDS_MAX)
                return error_set(error, -E2BIG, "with cgroup v1, the cgroup must have from 1 to %u processes",
                                 CAPTURE_PIDS_MAX);
        U64MAP_FOREACH(pid, &pids)
                config->pids[config->n_pids++] = (uint32_t)pid->key;
        config->cgroup = NULL;
        return 0;
}

/* It looks no further than the recording may, unless the trigger names a cgroup. */
static int capture_memory(struct incident *incident, struct error *error)
{
        const struct recordings *recordings = incident->captures->recordings;
        const struct recording *recording = recordings_find(recordings, incident->config.recording);
        struct recording_config config = incident->config.base;

        if (recording && recording->setup) {
                config.cgroup = config.cgroup ?: recording->setup->config.cgroup;
                if (recording->setup->config.request.call_graph.mode == CALL_GRAPH_FP)
                        config.request.call_graph = recording->setup->config.request.call_graph;
        }
        config.request.memory = true;
        config.compression_level = 1;

        int r = config.cgroup ? select_by_pids(recordings->host->root_fd, &config, error) : 0;
        return r < 0 ? r : start_raised(incident, &config, error);
}

struct incident *incident_new(struct captures *captures, const struct trigger_config *config,
                              struct clock_pair fired, const char *reason, bool may_raise)
{
        _cleanup_(incident_freep) struct incident *incident = malloc(sizeof(*incident));
        struct error error = { "too many other triggers have captures of their own" };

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

        if ((config->memory || config->base.request.freq_hz > 0) &&
            (!may_raise || (config->memory ? capture_memory : raise_rate)(incident, &error) < 0)) {
                log_event(LOG_WARNING, "trigger-not-raised", "Trigger %s: Not %s: %s", config->base.name,
                          config->memory ? "capturing memory" : "raising the rate", error.text);
                if (strings_addf(&incident->facts, FACT_NOTE "=%s: %s",
                                 config->memory ? "memory was not captured" : "the rate was not raised",
                                 error.text) < 0)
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
                [GAUGE_MEMORY_USE] = 1U << SYMPTOM_MEMORY_GROWTH | 1U << SYMPTOM_OOM_KILL,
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
                if (config->memory)
                        save->window = save->raised =
                                (struct time_span){ incident->fired.sample_ns, raised->end_ns };
        } else if (raised && config->memory &&
                   strings_addf(&save->facts, FACT_NOTE "=memory was not captured: %s",
                                strerrordesc_np(-raised->write_error)) < 0) {
                return NULL;
        }
        return TAKE_PTR(save);
}
