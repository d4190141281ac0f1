/* The methods that only tell. */
#include "manager/manager.h"
#include "manager/methods.h"
#include <perfrec/file.h>

int method_get_store(struct manager *manager, struct call *call, _unused_ json_object *parameters,
                     _unused_ struct error *error)
{
        json_object *reply = json_object_new_object();

        json_set_path(reply, "path", manager->captures.store_path);
        call_reply(call, reply);
        return 0;
}

static void describe_state(json_object *object, const struct recording *recording)
{
        int write_error = output_error(recording->output);
        const char *state = "running";
        struct error problem = { "" };

        if (write_error < 0)
                error_set(&problem, write_error, "cannot write: %m");
        else if (recording->writing.stalled)
                error_set(&problem, 0, "the disk has stalled");

        if (recording->ending)
                state = "stopping";
        else if (problem.text[0])
                state = "failing";
        else if (recording->paused)
                state = "paused";
        else if (recording->setup->cgroup_path && recording->setup->cgroup_id == 0) {
                state = "waiting";
                error_set(&problem, 0, "its cgroup does not exist");
        }
        json_set_text(object, "state", state);
        json_set_text(object, "problem", problem.text[0] ? problem.text : NULL);
}

static void describe_setup(json_object *object, const struct setup *setup)
{
        json_object *events = json_set(object, "events", json_object_new_array());
        ARRAY_FOREACH(event, &setup->events) {
                /* It is there for our own purposes, and makes no samples. */
                if (event->attr.type == PERF_TYPE_SOFTWARE && event->attr.config == PERF_COUNT_SW_DUMMY)
                        continue;
                json_object *entry = json_append(events, json_object_new_object());

                json_set_text(entry, "name", event->name);
                json_set_u64(entry, event->attr.freq ? "freq_hz" : "period", event->attr.sample_period);
        }
        json_set_text(object, "cgroup", setup->cgroup_path ? PATH_FORMAT("/%s", setup->cgroup_path) : NULL);

        json_object *notes = json_set(object, "notes", json_object_new_array());
        ARRAY_FOREACH(note, &setup->notes)
                json_append(notes, json_text(*note));
}

static void describe_labels(json_object *object, const struct strings *labels)
{
        json_object *list = json_set(object, "labels", json_object_new_array());

        ARRAY_FOREACH(label, labels) {
                json_object *entry = json_append(list, json_object_new_object());
                size_t key_bytes = strcspn(*label, "=");

                json_set_text(entry, "key", PATH_FORMAT("%.*s", (int)key_bytes, *label));
                json_set_text(entry, "value", *label + key_bytes + 1);
        }
}

static void describe_stacks(json_object *object, const struct recording *recording)
{
        struct recorder_totals totals = recording_totals(recording);
        bool unwinds = false;

        ARRAY_FOREACH(event, &recording->setup->events)
                unwinds |= attr_is_unwound(&event->attr);
        if (!unwinds)
                return;

        json_object *stacks = json_set(object, "stacks", json_object_new_object());
        for (enum stack_outcome outcome = 0; outcome < STACK_OUTCOMES; outcome++)
                json_set_u64(stacks, stack_outcome_names[outcome], totals.n_stacks[outcome]);
}

static void describe_recording(json_object *object, const struct recording *recording, uint64_t merged_wall_ns)
{
        struct account_row totals = recording_totals(recording).accounts;
        struct store_usage usage = store_usage(recording->host->store, recording->folder);

        json_set_text(object, "name", recording->name);
        describe_state(object, recording);
        describe_setup(object, recording->setup);
        describe_labels(object, &recording->setup->config.labels);
        json_set_u64(object, "samples", totals.of[ACCOUNT_WRITTEN]);
        json_set_decimal(object, "samples_per_second", recording->writing.samples_per_s);
        json_set_u64(object, "lost", account_row_lost(&totals));

        json_object *accounts = json_set(object, "accounts", json_object_new_object());
        for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                json_set_u64(accounts, account_name(account), totals.of[account]);
        describe_stacks(object, recording);

        json_set_u64(object, "files", usage.n_files);
        json_set_u64(object, "disk_bytes", usage.n_bytes);
        json_set_time(object, "start", usage.oldest_start_wall_ns);
        json_set_time(object, "end", usage.n_files > 0 ? MAX(merged_wall_ns, usage.oldest_start_wall_ns) : 0);
}

static void describe_trigger(json_object *object, const struct manager *manager, const struct trigger *trigger,
                             struct clock_pair now)
{
        const struct trigger_counts *counts = &trigger->counts;
        const char *name = trigger->config.base.name, *problem = trigger->watcher.problem.text;
        struct store_usage usage = store_usage(manager->host.store, TRIGGER_FOLDER(name));
        bool cooling = now.sample_ns < firing_cooled_ns(trigger->firing, trigger->config.cooldown_ns);

        json_set_text(object, "name", name);
        json_set_text(object, "state",
                      triggers_find_incident(&manager->triggers, trigger) ? "capturing"
                      : cooling                                           ? "cooling"
                                                                          : "armed");
        json_set_text(object, "problem", *problem ? problem : NULL);
        json_set_u64(object, "fired", counts->n_fired);
        json_set_u64(object, "merged", counts->n_merged);
        json_set_u64(object, "refused", counts->n_refused);
        json_set_u64(object, "saved", counts->n_saved);
        json_set_u64(object, "failed", counts->n_failed);
        json_set_time(object, "last_fired",
                      trigger->firing.has_fired ? clock_pair_to_wall(now, trigger->firing.fired_ns) : 0);
        json_set_u64(object, "files", usage.n_files);
        json_set_u64(object, "disk_bytes", usage.n_bytes);
}

static void describe_symbols(json_object *object, const struct manager *manager)
{
        struct binaries_counts counts = binaries_counts(manager->host.binaries);

        json_set_text(object, "level", symbol_level_names[manager->config->symbols.level]);
        json_set_u64(object, "stored", counts.n_stored);
        json_set_u64(object, "stored_bytes", counts.n_stored_bytes);
        json_set_u64(object, "pending", counts.n_pending);
        json_set_u64(object, "gone", counts.n_gone);
        json_set_u64(object, "too_large", counts.n_too_large);
        json_set_u64(object, "unreadable", counts.n_unreadable);
        json_set_u64(object, "failed", counts.n_failed);
}

static void describe_runtimes(json_object *object, const struct runtimes_health *health)
{
        for (enum runtime_kind kind = RUNTIME_NONE + 1; kind < RUNTIME_KINDS; kind++)
                json_set_u64(object, runtime_names[kind].name, health->n_read[kind]);
}

static uint64_t resident_bytes(void)
{
        char text[256] = "";

        (void)file_read_text(AT_FDCWD, "/proc/self/statm", text, sizeof(text));
        return (uint64_t)strtoull(text + strcspn(text, " "), NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

int method_get_status(struct manager *manager, struct call *call, _unused_ json_object *parameters,
                      _unused_ struct error *error)
{
        uint64_t merged_ns = stream_time_ns(manager->host.stream);
        struct clock_pair now = clock_pair_now();
        json_object *reply = json_object_new_object();
        struct runtimes_health runtimes;

        runtimes_health(manager->host.runtimes, &runtimes);
        json_set_text(reply, "version", PERFREC_VERSION);
        json_set_u64(reply, "pid", (uint64_t)getpid());
        json_set_path(reply, "store", manager->captures.store_path);
        json_set_u64(reply, "uptime_ns", now.sample_ns - manager->born_ns);
        json_set_u64(reply, "cpu_time_ns",
                     clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) + binaries_helpers_cpu_ns(manager->host.binaries) +
                             runtimes_helpers_cpu_ns(manager->host.runtimes));
        json_set_decimal(reply, "cpu_percent", manager->budget.used_ppm / 1e4);
        json_set_u64(reply, "memory_bytes", resident_bytes());
        json_set_u64(reply, "lag_ns", saturating_sub(now.sample_ns, merged_ns));
        json_set_u64(reply, "captures", recordings_count_captures(&manager->recordings));
        warnings_describe(json_set(reply, "warnings", json_object_new_array()), manager, &runtimes, now.sample_ns);
        describe_symbols(json_set(reply, "symbols", json_object_new_object()), manager);
        if (config_reads_runtimes(manager->config))
                describe_runtimes(json_set(reply, "runtimes", json_object_new_object()), &runtimes);

        /* One that a reload has removed is no longer anyone's concern. */
        json_object *recordings = json_set(reply, "recordings", json_object_new_array());
        ARRAY_FOREACH(recording, &manager->recordings.all)
                if ((*recording)->setup && !(*recording)->is_capture &&
                    (!(*recording)->ending || manager->stopping))
                        describe_recording(json_append(recordings, json_object_new_object()), *recording,
                                           clock_pair_to_wall(now, merged_ns));

        json_object *triggers = json_set(reply, "triggers", json_object_new_array());
        ARRAY_FOREACH(trigger, &manager->triggers.all)
                describe_trigger(json_append(triggers, json_object_new_object()), manager, *trigger, now);
        call_reply(call, reply);
        return 0;
}
