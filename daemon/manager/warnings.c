/* The warnings of the status. They are worked out for each request, so each lasts only as long as its cause. */
#include "binaries/helper.h"
#include "manager/manager.h"
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/warning.h>

/* What a power cut may cost. */
#define SYNC_PATIENCE_NS (10 * NS_PER_S)
/* Each new file tries its binaries again, so by default a cause that lasts shows twice within this time. */
#define SYMBOLS_LATELY_NS (2 * NS_PER_MINUTE)
/* Eviction comes with new binaries, and a trigger's failure with its firing. Neither has an end to wait for. */
#define RARE_LATELY_NS (10 * NS_PER_MINUTE)

/* The recording may be NULL. */
static json_object *add_warning(json_object *list, enum warning_kind kind, const struct recording *recording)
{
        json_object *warning = json_append(list, json_object_new_object());

        json_set_text(warning, "kind", warning_kind_names[kind]);
        json_set_text(warning, "recording", recording ? recording->name : NULL);
        return warning;
}

/* The code is for %m. */
_printf_(5, 6) static void warn(json_object *list, enum warning_kind kind, const struct recording *recording,
                                int code, const char *format, ...)
{
        struct error message;
        va_list arguments;

        va_start(arguments, format);
        error_format(message.text, sizeof(message.text), code, format, arguments);
        va_end(arguments);
        json_set_text(add_warning(list, kind, recording), "message", message.text);
}

static bool is_recent(uint64_t time_ns, uint64_t now_ns, uint64_t span_ns)
{
        return time_ns > 0 && now_ns < time_ns + span_ns;
}

static void warn_of_store(json_object *list, const struct manager *manager, uint64_t now_ns)
{
        struct store_health health = store_health(manager->host.store);
        const struct disk_space *space = &health.space;
        uint64_t limit_bytes = MAX(space->store_bytes, disk_small_store_bytes(space));

        if (health.is_short)
                warn(list, WARNING_KEEP_FREE, NULL, 0,
                     "%s%s%s has %s free and keep-free is %s, so the store is held to %s; beyond that, new files "
                     "replace the oldest",
                     manager->captures.store_path, *health.folder ? "/" : "", health.folder,
                     FORMAT_SIZE(space->free_bytes), FORMAT_SIZE(space->reserve_bytes), FORMAT_SIZE(limit_bytes));
        if (is_recent(health.evicted_ns, now_ns, RARE_LATELY_NS))
                warn(list, WARNING_SYMBOLS_EVICTED, NULL, 0,
                     "names alone have filled the symbols' %s of the budget, so the programs with the most are "
                     "losing theirs; a "
                     "larger keep gives them more",
                     FORMAT_SIZE(health.symbols_limit_bytes));
}

static void warn_of_symbols(json_object *list, const struct host *host, uint64_t now_ns)
{
        struct binaries_health health;

        binaries_health(host->binaries, saturating_sub(now_ns, SYMBOLS_LATELY_NS), &health);
        for (const struct names_failure *failure = health.failures; failure < health.failures + health.n_failures;
             failure++)
                warn(list, WARNING_SYMBOLS_NOT_STORED, NULL, 0, "the symbols of %s%s were not stored: %s",
                     failure->path,
                     failure->count > 1 ? PATH_FORMAT(" and of %" PRIu64 " more", failure->count - 1) : "",
                     names_failure_explain(failure->code));
        if (health.jit_error < 0)
                warn(list, WARNING_SYMBOLS_NOT_STORED, NULL, 0, "the names of some JIT code are not stored: %s",
                     names_failure_explain(health.jit_error));

        int r = health.kernel_error;
        if (r == -EPERM)
                warn(list, WARNING_KERNEL_SYMBOLS, NULL, 0,
                     "kernel code gets no names, since /proc/kallsyms hides its addresses; that takes CAP_SYSLOG, "
                     "and kernel.kptr_restrict below 2");
        else if (r < 0)
                warn(list, WARNING_KERNEL_SYMBOLS, NULL, 0, "the kernel's symbols were not stored: %s",
                     r == -EDQUOT || r == -ENOSPC ? names_failure_explain(r) : strerrordesc_np(-r));
}

static void warn_of_helper(json_object *list, const char *name, const char *loss)
{
        char path[PATH_MAX];
        struct error error;

        if (helper_find(name, path, &error) < 0)
                warn(list, WARNING_HELPER_MISSING, NULL, 0, "%s, so %s", error.text, loss);
}

static void warn_of_runtimes(json_object *list, const struct runtimes_health *health)
{
        uint32_t n_listed = MIN(health->n_failed, RUNTIME_FAILURES_MAX);

        for (uint32_t i = 0; i < n_listed; i++)
                runtime_failure_describe(add_warning(list, WARNING_LANGUAGE_FRAMES, NULL), &health->failures[i],
                                         i + 1 == n_listed ? health->n_failed - n_listed : 0);
        if (health->store_error < 0)
                warn(list, WARNING_SYMBOLS_NOT_STORED, NULL, 0,
                     "the names of some language frames are not stored: %s",
                     names_failure_explain(health->store_error));
}

static void warn_of_disk(json_object *list, const struct recording *recording, uint64_t now_ns)
{
        struct store_usage usage = store_usage(recording->host->store, recording->folder);
        int write_error = output_error(recording->output);

        if (write_error < 0)
                warn(list, WARNING_WRITE_FAILING, recording, write_error, "cannot write: %m");
        else if (recording->writing.stalled)
                warn(list, WARNING_WRITE_FAILING, recording, 0, "the disk has stalled");

        if (usage.sync_error < 0)
                warn(list, WARNING_SYNC_FAILING, recording, usage.sync_error,
                     "cannot sync the open file, so a power cut could cost all of it: %m");
        else if (usage.unsynced_ns > 0 && !is_recent(usage.unsynced_ns, now_ns, SYNC_PATIENCE_NS))
                warn(list, WARNING_SYNC_FAILING, recording, 0,
                     "the disk is slow to sync, so a power cut could cost the last %s",
                     FORMAT_DURATION(ALIGN_TO(now_ns - usage.unsynced_ns, NS_PER_S)));
}

static void warn_of_sampling(json_object *list, const struct recording *recording, uint64_t now_ns)
{
        for (size_t i = 0; i < LOSS_CAUSES; i++) {
                uint64_t count = loss_log_recent(&recording->loss_log, i, now_ns);
                if (count > 0)
                        warn(list, loss_causes[i].warning, recording, 0, "%" PRIu64 " %s", count,
                             loss_causes[i].text);
        }

        const struct setup *setup = recording->setup;
        if (setup->is_slowed)
                warn(list, WARNING_RATE_LOWERED, recording, 0,
                     "sampling at %" PRIu64 " Hz instead of %" PRIu64 ", to stay within cpu-budget",
                     governor_rate_hz(setup->highest_wanted_hz, setup->halvings), setup->highest_wanted_hz);
}

static void warn_of_trigger(json_object *list, const struct trigger *trigger, uint64_t now_ns)
{
        const char *name = trigger->config.base.name;

        if (*trigger->watcher.problem.text)
                warn(list, WARNING_TRIGGER_FAILING, NULL, 0, "trigger %s cannot check its thresholds: %s", name,
                     trigger->watcher.problem.text);
        if (is_recent(trigger->failed_ns, now_ns, RARE_LATELY_NS))
                warn(list, WARNING_TRIGGER_FAILING, NULL, 0, "trigger %s saved nothing: %s", name,
                     trigger->failure.text);
}

void warnings_describe(json_object *list, const struct manager *manager, const struct runtimes_health *runtimes,
                       uint64_t now_ns)
{
        warn_of_store(list, manager, now_ns);
        ARRAY_FOREACH(recording, &manager->recordings.all)
                if (recording_is_running(*recording) && !(*recording)->is_capture) {
                        warn_of_disk(list, *recording, now_ns);
                        warn_of_sampling(list, *recording, now_ns);
                }
        if (manager->config->symbols.level != SYMBOLS_NONE)
                warn_of_symbols(list, &manager->host, now_ns);
        warn_of_helper(list, "perfrecd-elf", "new binaries get no names");
        if (config_reads_runtimes(manager->config))
                warn_of_helper(list, "perfrecd-frames", "runtimes get only native frames");
        warn_of_runtimes(list, runtimes);
        ARRAY_FOREACH(trigger, &manager->triggers.all)
                warn_of_trigger(list, *trigger, now_ns);
}
