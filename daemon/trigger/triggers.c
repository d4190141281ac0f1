#include "trigger/triggers.h"
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/mounts.h>
#include <perfrec/quantity.h>

/* Each raised rate has rings and events of its own. */
#define RAISED_MAX 4U
/* Well within the time that systemd gives a service to stop. */
#define SAVE_PATIENCE_NS (45 * NS_PER_S)

struct trigger *triggers_find(const struct triggers *triggers, const char *name)
{
        ARRAY_FOREACH(trigger, &triggers->all)
                if (strcasecmp((*trigger)->config.base.name, name) == 0)
                        return *trigger;
        return NULL;
}

struct incident *triggers_find_incident(const struct triggers *triggers, const struct trigger *trigger)
{
        for (size_t i = triggers->incidents.count; i-- > 0;)
                if (streq(triggers->incidents.items[i]->config.base.name, trigger->config.base.name))
                        return triggers->incidents.items[i];
        return NULL;
}

static void trigger_free(struct trigger *trigger)
{
        trigger_config_done(&trigger->config);
        free(trigger);
}

DEFINE_CLEANUP(struct trigger *, trigger_free)

static void remove_trigger(struct triggers *triggers, size_t index)
{
        struct trigger **slot = &triggers->all.items[index];

        store_leave(triggers->host->store, TRIGGER_FOLDER((*slot)->config.base.name));
        trigger_free(*slot);
        memmove(slot, slot + 1, (--triggers->all.count - index) * sizeof(*slot));
}

static int add_trigger(struct triggers *triggers, const struct trigger_config *config)
{
        _cleanup_(trigger_freep) struct trigger *trigger = calloc(1, sizeof(*trigger));

        if (!trigger || trigger_config_copy(config, &trigger->config) < 0 ||
            array_append(&triggers->all, trigger) < 0)
                return -ENOMEM;
        if (store_join(triggers->host->store, TRIGGER_FOLDER(config->base.name)) < 0) {
                triggers->all.count--;
                return -ENOMEM;
        }
        TAKE_PTR(trigger);
        return 0;
}

static bool watch_the_same(const struct trigger_config *a, const struct trigger_config *b)
{
        for (enum gauge gauge = 0; gauge < GAUGES_COUNT; gauge++)
                if (a->thresholds[gauge].ppm != b->thresholds[gauge].ppm ||
                    a->thresholds[gauge].full != b->thresholds[gauge].full)
                        return false;
        return a->window_ns == b->window_ns && a->every_ns == b->every_ns && a->jitter_ns == b->jitter_ns &&
               streq(a->base.cgroup ?: "", b->base.cgroup ?: "");
}

static int change_trigger(struct trigger *trigger, const struct trigger_config *config)
{
        struct trigger_config copy;

        int r = trigger_config_copy(config, &copy);
        if (r < 0)
                return r;
        if (!watch_the_same(&trigger->config, config))
                trigger->watcher = (struct watcher){ 0 };
        trigger_config_done(&trigger->config);
        trigger->config = copy;
        return 0;
}

static bool is_configured(const struct config *config, const struct trigger *trigger)
{
        ARRAY_FOREACH(wanted, &config->triggers)
                if (streq(wanted->base.name, trigger->config.base.name))
                        return true;
        return false;
}

int triggers_configure(struct triggers *triggers, const struct config *config, struct error *error)
{
        if (mounts_find_cgroup2(triggers->host->root_fd, triggers->cgroup_mount) < 0)
                triggers->cgroup_mount[0] = '\0';
        if (mounts_find_controller(triggers->host->root_fd, "memory", triggers->memory_mount) < 0)
                triggers->memory_mount[0] = '\0';

        for (size_t i = triggers->all.count; i-- > 0;)
                if (!is_configured(config, triggers->all.items[i]))
                        remove_trigger(triggers, i);
        ARRAY_FOREACH(wanted, &config->triggers) {
                struct trigger *trigger = triggers_find(triggers, wanted->base.name);

                if ((trigger ? change_trigger(trigger, wanted) : add_trigger(triggers, wanted)) < 0)
                        return error_no_memory(error);
                store_set_retention(triggers->host->store, TRIGGER_FOLDER(wanted->base.name), wanted->base.keep);
        }
        return 0;
}

static int begin_incident(struct triggers *triggers, struct trigger *trigger, struct clock_pair now,
                          const char *reason)
{
        size_t n_raised = 0;

        ARRAY_FOREACH(other, &triggers->incidents)
                n_raised += (*other)->raised && (*other)->raised->recording;

        _cleanup_(incident_freep) struct incident *incident =
                incident_new(triggers->captures, &trigger->config, now, reason, n_raised < RAISED_MAX);
        if (!incident || array_append(&triggers->incidents, incident) < 0)
                return -ENOMEM;
        trigger->firing = (struct firing){ true, now.sample_ns, TAKE_PTR(incident)->end_ns };
        trigger->counts.n_fired++;
        log_event(LOG_NOTICE, "trigger-fired", "Trigger %s fired: %s", trigger->config.base.name, reason);
        return 0;
}

static enum verdict fire(struct triggers *triggers, struct trigger *trigger, uint64_t cooldown_ns,
                         const char *reason, struct error *refusal)
{
        struct clock_pair now = clock_pair_now();
        enum verdict verdict = firing_judge(trigger->firing, cooldown_ns, triggers->incidents.count, now.sample_ns);

        switch (verdict) {
        case VERDICT_FIRED:
                if (begin_incident(triggers, trigger, now, reason) >= 0)
                        return verdict;
                verdict = VERDICT_CROWDED;
                error_no_memory(refusal);
                break;
        case VERDICT_MERGED:
                incident_merge(triggers_find_incident(triggers, trigger), reason);
                trigger->counts.n_merged++;
                return verdict;
        case VERDICT_COOLING:
                error_set(refusal, 0, "it is cooling down for another %s",
                          FORMAT_DURATION(ALIGN_TO(firing_cooled_ns(trigger->firing, cooldown_ns) - now.sample_ns,
                                                   NS_PER_S)));
                break;
        case VERDICT_CROWDED:
                error_set(refusal, 0, "%u captures of triggers are under way, which is the limit", INCIDENTS_MAX);
                break;
        }

        trigger->counts.n_refused++;
        if (rate_limit_allows(&trigger->refusal_log_limit, now.sample_ns, NS_PER_MINUTE))
                log_event(LOG_INFO, "trigger-refused", "Trigger %s is not firing (%s): %s",
                          trigger->config.base.name, reason, refusal->text);
        return verdict;
}

enum verdict triggers_fire(struct triggers *triggers, struct trigger *trigger, const char *reason,
                           struct error *refusal)
{
        if (triggers->close_deadline_ns == 0)
                return fire(triggers, trigger, trigger->config.cooldown_ns, reason, refusal);
        error_set(refusal, 0, "the daemon is stopping");
        return VERDICT_CROWDED;
}

/* Logs the outcome, and lets go of the incident. */
static void finish_saving(struct triggers *triggers, int result, const struct error *error)
{
        struct incident *incident = TAKE_PTR(triggers->saving);
        const struct save *save = triggers->save;
        const char *name = incident->config.base.name;
        struct trigger *trigger = triggers_find(triggers, name);
        const char *path = result < 0 ? NULL
                                      : PATH_FORMAT("%s/%s/%s", triggers->captures->store_path, save->folder,
                                                    STORE_NAME(save->file));

        if (trigger) {
                ++*(result < 0 ? &trigger->counts.n_failed : &trigger->counts.n_saved);
                trigger->failed_ns = result < 0 ? clock_now_ns() : 0;
                trigger->failure = *error;
        }
        if (result < 0)
                log_event(LOG_ERR, "capture-failed", "Trigger %s saved nothing: %s", name, error->text);
        else
                log_event(LOG_NOTICE, "capture-saved", "Trigger %s saved %s: %" PRIu64 " samples, %s.%s%s", name,
                          path, save->n_samples, FORMAT_SIZE(save->n_bytes), *save->growth ? " " : "",
                          save->growth);
        for (struct incident_waiter *waiter; (waiter = LIST_FIRST(&incident->waiters));)
                waiter->tell(waiter, path, error);

        size_t n_kept = 0;
        ARRAY_FOREACH(other, &triggers->incidents)
                if (*other != incident)
                        triggers->incidents.items[n_kept++] = *other;
        triggers->incidents.count = n_kept;
        incident_free(incident);
        save_free(TAKE_PTR(triggers->save));
}

static void start_saving(struct triggers *triggers, struct incident *incident)
{
        const struct host *host = triggers->host;
        struct error error;

        triggers->saving = incident;
        triggers->save = incident_make_save(incident, host->store, triggers->cgroup_mount);
        int r = triggers->save ? save_start(triggers->save, host->pool, host->notify_fd) : -ENOMEM;
        if (r < 0) {
                error_set(&error, r, "cannot start saving: %m");
                finish_saving(triggers, r, &error);
        }
}

void triggers_advance(struct triggers *triggers, uint64_t now_ns)
{
        struct incident *ripe = NULL;

        if (triggers->save && triggers->save->is_done) {
                triggers->past_saves_cpu_ns += save_cpu_ns(triggers->save);
                finish_saving(triggers, triggers->save->result, &triggers->save->error);
        }
        ARRAY_FOREACH(incident, &triggers->incidents)
                if (incident_ripen(*incident, now_ns) && !ripe)
                        ripe = *incident;
        if (ripe && !triggers->saving)
                start_saving(triggers, ripe);
}

void triggers_watch(struct triggers *triggers, uint64_t now_ns)
{
        const struct host *host = triggers->host;
        const struct surroundings surroundings = { host->root_fd, triggers->cgroup_mount, triggers->memory_mount,
                                                   cpuset_count(&host->cpus) };
        struct error reason, refusal;

        ARRAY_FOREACH(slot, &triggers->all) {
                struct trigger *trigger = *slot;
                uint64_t cooled_ns = firing_cooled_ns(trigger->firing, trigger->config.cooldown_ns);

                if (watcher_check_gauges(&trigger->watcher, &trigger->config, &surroundings, cooled_ns, now_ns,
                                         &reason))
                        fire(triggers, trigger, trigger->config.cooldown_ns, reason.text, &refusal);
                /* A schedule says itself how often it is meant to fire. */
                if (watcher_check_schedule(&trigger->watcher, &trigger->config, &reason))
                        fire(triggers, trigger, 0, reason.text, &refusal);
        }
}

void triggers_close(struct triggers *triggers)
{
        uint64_t now_ns = clock_now_ns();

        triggers->close_deadline_ns = triggers->close_deadline_ns ?: now_ns + SAVE_PATIENCE_NS;
        ARRAY_FOREACH(incident, &triggers->incidents)
                (*incident)->end_ns = MIN((*incident)->end_ns, now_ns);
}

bool triggers_are_finished(const struct triggers *triggers, uint64_t now_ns)
{
        return triggers->incidents.count == 0 || now_ns > triggers->close_deadline_ns;
}

void triggers_done(struct triggers *triggers)
{
        /* A save that is still running keeps its memory. */
        ARRAY_FOREACH(incident, &triggers->incidents) {
                log_warning(0, "Trigger %s: Gave up waiting for the disk.", (*incident)->config.base.name);
                incident_free(*incident);
        }
        array_done(&triggers->incidents);
        while (triggers->all.count > 0)
                remove_trigger(triggers, triggers->all.count - 1);
        array_done(&triggers->all);
}

uint64_t triggers_saving_cpu_ns(const struct triggers *triggers)
{
        return triggers->past_saves_cpu_ns + (triggers->save ? save_cpu_ns(triggers->save) : 0);
}
