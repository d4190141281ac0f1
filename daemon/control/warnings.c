#include "control/warnings.h"
#include "jit/follower.h"
#include "manager.h"
#include "resolve/helper.h"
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

/* The recording may be NULL, and the code is for %m. */
_printf_(5, 6) static void warn(json_object *list, enum warning_kind kind, const struct recording *recording,
                                int code, const char *format, ...)
{
        json_object *warning = json_append(list, json_object_new_object());
        struct error message;
        va_list arguments;

        va_start(arguments, format);
        error_format(message.text, sizeof(message.text), code, format, arguments);
        va_end(arguments);
        json_set_text(warning, "kind", warning_kind_names[kind]);
        json_set_text(warning, "message", message.text);
        json_set_text(warning, "recording", recording ? recording->name : NULL);
}

static bool is_recent(uint64_t time_ns, uint64_t now_ns, uint64_t span_ns)
{
        return time_ns > 0 && now_ns < time_ns + span_ns;
}

static void warn_of_store(json_object *list, const struct manager *manager, uint64_t now_ns)
{
        struct keeper_health health = keeper_health(manager->machine.keeper);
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
                     "symbols have filled their %s of the budget, so the oldest files are losing their names; a "
                     "larger keep gives them more",
                     FORMAT_SIZE(health.symbols_limit_bytes));
}

static const char *explain_symbols_error(int code)
{
        switch (-code) {
        case ENOENT:
                return "deleted or changed too soon";
        case EFBIG:
                return "larger than symbol-file-size";
        case EACCES:
                return "execute-only for some users";
        case EDQUOT:
                return "no room in the budget; a larger keep gives more";
        case ENOSPC:
                return "no room on the disk, or under keep-free";
        case EPIPE:
                return "perfrecd-elf cannot be started, or has failed";
        default:
                return strerrordesc_np(-code) ?: "unknown error";
        }
}

static void warn_of_symbols(json_object *list, const struct machine *machine, uint64_t now_ns)
{
        struct archivist_failure failures[ARCHIVIST_CAUSES_MAX];
        size_t count = archivist_failures(machine->archivist, saturating_sub(now_ns, SYMBOLS_LATELY_NS), failures);

        for (const struct archivist_failure *failure = failures; failure < failures + count; failure++)
                warn(list, WARNING_SYMBOLS_NOT_STORED, NULL, 0, "the symbols of %s%s were not stored: %s",
                     failure->path,
                     failure->count > 1 ? PATH_FORMAT(" and of %" PRIu64 " more", failure->count - 1) : "",
                     explain_symbols_error(failure->code));

        int r = jit_follower_error(machine->jit);
        if (r < 0)
                warn(list, WARNING_SYMBOLS_NOT_STORED, NULL, 0, "the names of some JIT code are not stored: %s",
                     r == -EFBIG ? "a process has more than can be kept" : explain_symbols_error(r));

        r = kernel_copier_error(machine->kernel_copier);
        if (r == -EPERM)
                warn(list, WARNING_KERNEL_SYMBOLS, NULL, 0,
                     "kernel code gets no names, since /proc/kallsyms hides its addresses; that takes CAP_SYSLOG, "
                     "and kernel.kptr_restrict below 2");
        else if (r < 0)
                warn(list, WARNING_KERNEL_SYMBOLS, NULL, 0, "the kernel's symbols were not stored: %s",
                     r == -EDQUOT || r == -ENOSPC ? explain_symbols_error(r) : strerrordesc_np(-r));
}

static void warn_of_helper(json_object *list)
{
        char path[PATH_MAX];
        struct error error;

        if (helper_find(path, &error) < 0)
                warn(list, WARNING_HELPER_MISSING, NULL, 0, "%s, so new binaries get no names", error.text);
}

static void warn_of_disk(json_object *list, const struct recording *recording, uint64_t now_ns)
{
        struct keeper_usage usage = keeper_usage(recording->machine->keeper, recording->folder);
        int write_error = output_error(recording->output);

        if (write_error < 0)
                warn(list, WARNING_WRITE_FAILING, recording, write_error, "cannot write: %m");
        else if (recording->pulse.stalled)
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

void warnings_describe(json_object *list, const struct manager *manager, uint64_t now_ns)
{
        warn_of_store(list, manager, now_ns);
        ARRAY_FOREACH(recording, &manager->roster.recordings)
                if (recording_is_running(*recording) && !(*recording)->is_capture) {
                        warn_of_disk(list, *recording, now_ns);
                        warn_of_sampling(list, *recording, now_ns);
                }
        if (manager->config->symbols.level != SYMBOLS_NONE)
                warn_of_symbols(list, &manager->machine, now_ns);
        warn_of_helper(list);
        ARRAY_FOREACH(trigger, &manager->triggers.all)
                warn_of_trigger(list, *trigger, now_ns);
}
