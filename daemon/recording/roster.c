#include "recording/roster.h"
#include "stream/pipeline.h"
#include <perfrec/log.h>
#include <perfrec/quantity.h>

#define QUEUE_LIMIT_BYTES (64 * MIB)
#define QUEUE_LIMIT_PER_CPU_BYTES MIB
#define TYPICAL_SAMPLE_BYTES 256U

struct recording *roster_find(const struct roster *roster, const char *name)
{
        ARRAY_FOREACH(recording, &roster->recordings)
                if (!(*recording)->ending && !(*recording)->is_capture && streq((*recording)->name, name))
                        return *recording;
        return NULL;
}

size_t roster_count_captures(const struct roster *roster)
{
        size_t count = 0;

        ARRAY_FOREACH(recording, &roster->recordings)
                count += (*recording)->is_capture;
        return count;
}

/* All captures together get the share of one recording. */
static void share_queue_limit(struct roster *roster)
{
        size_t n_captures = roster_count_captures(roster);
        size_t n_shares = roster->recordings.count - n_captures + (n_captures > 0);

        ARRAY_FOREACH(recording, &roster->recordings)
                recording_set_queue_limit(*recording, roster->queue_limit_bytes / MAX(n_shares, 1) /
                                                              ((*recording)->is_capture ? MAX(n_captures, 1) : 1));
}

static void weigh(struct load *load, struct recording *recording)
{
        if (!recording->setup)
                return;

        struct recorder_totals totals = recording_totals(recording);
        uint64_t n_samples = totals.accounts.of[ACCOUNT_WRITTEN] + account_row_lost(&totals.accounts);
        uint64_t stack_bytes = 0;

        ARRAY_FOREACH(event, &recording->setup->events)
                stack_bytes = MAX(stack_bytes, event->attr.sample_stack_user);
        *(recording->is_capture ? &load->of_captures : &load->of_recordings) +=
                saturating_sub(n_samples, recording->n_weighed_samples) * (TYPICAL_SAMPLE_BYTES + stack_bytes);
        recording->n_weighed_samples = n_samples;
}

struct load roster_take_load(struct roster *roster)
{
        ARRAY_FOREACH(recording, &roster->recordings)
                weigh(&roster->load, *recording);
        return TAKE_STRUCT(roster->load);
}

static struct recording *take_out(struct roster *roster, size_t index)
{
        struct recording **slot = &roster->recordings.items[index], *recording = *slot;

        memmove(slot, slot + 1, (--roster->recordings.count - index) * sizeof(*slot));
        share_queue_limit(roster);
        weigh(&roster->load, recording);
        if (recording->is_capture)
                roster->last_capture_end_ns = clock_now_ns();
        return recording;
}

static int add_recording(struct roster *roster, const char *name, const char *folder, struct recording **ret,
                         struct error *error)
{
        _cleanup_(recording_freep) struct recording *recording = NULL;

        if (roster->recordings.count == PIPELINE_RECORDINGS_MAX)
                return error_set(error, -EBUSY, "%u recordings are running or still closing",
                                 PIPELINE_RECORDINGS_MAX);
        int r = recording_new(roster->machine, ++roster->last_number, name, folder, &recording, error);
        if (r < 0)
                return r;
        if (array_append(&roster->recordings, recording) < 0)
                return error_no_memory(error);
        *ret = TAKE_PTR(recording);
        return 0;
}

static int prepare_one(struct roster *roster, const struct recording_config *config, struct error *error)
{
        struct recording *recording = roster_find(roster, config->name);

        if (recording && strings_equal(&recording->setup->config.settings, &config->settings))
                return 0;
        int r = recording ? 0 : add_recording(roster, config->name, config->name, &recording, error);
        return r < 0 ? r : recording_prepare(recording, config, error);
}

static void abandon(struct roster *roster)
{
        for (size_t i = roster->recordings.count; i-- > 0;) {
                recording_abandon(roster->recordings.items[i]);
                if (!roster->recordings.items[i]->setup)
                        recording_free(take_out(roster, i));
        }
}

int roster_prepare(struct roster *roster, const struct config *config, struct error *error)
{
        ARRAY_FOREACH(recording, &config->recordings) {
                int r = prepare_one(roster, recording, error);
                if (r < 0) {
                        abandon(roster);
                        return config->recordings.count > 1 ? error_prefix(error, r, "%s", recording->name) : r;
                }
        }
        return 0;
}

int roster_start_capture(struct roster *roster, const struct recording_config *config, const char *folder,
                         struct recording **ret, struct error *error)
{
        struct recording *recording = NULL;

        int r = add_recording(roster, config->name, folder, &recording, error);
        if (!recording)
                return r;
        recording->is_capture = true;
        share_queue_limit(roster);

        r = recording_prepare(recording, config, error);
        if (r >= 0)
                r = recording_commit(recording, error);
        if (r < 0) {
                recording_free(take_out(roster, roster->recordings.count - 1));
                return r;
        }
        *ret = recording;
        return 0;
}

static bool waits_for_scan(const struct recording *recording)
{
        return recording->prepared && recording->prepared->all_side_band &&
               !stream_is_primed(recording->machine->stream);
}

bool roster_waits_for_scan(const struct roster *roster)
{
        ARRAY_FOREACH(recording, &roster->recordings)
                if (waits_for_scan(*recording))
                        return true;
        return false;
}

static bool is_configured(const struct config *config, const char *name)
{
        ARRAY_FOREACH(recording, &config->recordings)
                if (streq(recording->name, name))
                        return true;
        return false;
}

static int commit_one(struct recording *recording, const struct config *config, uint64_t end_ns,
                      struct error *error)
{
        if (recording->is_capture)
                return 0;
        if (!is_configured(config, recording->name))
                return recording_end(recording) < 0 ? error_no_memory(error) : 0;
        if (!recording->prepared || waits_for_scan(recording))
                return 0;
        recording->end_ns = end_ns;
        return recording_commit(recording, error);
}

int roster_commit(struct roster *roster, const struct config *config, uint64_t end_ns, struct error *error)
{
        roster->queue_limit_bytes =
                config->queue_limit_bytes
                        ?: QUEUE_LIMIT_BYTES + roster->machine->n_present_cpus * QUEUE_LIMIT_PER_CPU_BYTES;
        share_queue_limit(roster);
        keeper_set_reserve(roster->machine->keeper, config->keep_free);
        archivist_configure(roster->machine->archivist, config->symbols);
        jit_follower_enable(roster->machine->jit, config->symbols.level != SYMBOLS_NONE);
        kernel_copier_enable(roster->machine->kernel_copier, config->symbols.level != SYMBOLS_NONE);

        ARRAY_FOREACH(recording, &roster->recordings) {
                int r = commit_one(*recording, config, end_ns, error);
                if (r < 0) {
                        abandon(roster);
                        return r;
                }
        }
        return 0;
}

int roster_follow_cpus(struct roster *roster, struct error *error)
{
        struct cpuset unaffected;

        int r = machine_follow_cpus(roster->machine, &unaffected, error);
        if (r <= 0)
                return r;

        log_info("The CPUs have changed; %u are online.", cpuset_count(&roster->machine->cpus));
        ARRAY_FOREACH(recording, &roster->recordings)
                recording_follow_hotplug(*recording, &unaffected);
        return 0;
}

struct recording *roster_take_finished(struct roster *roster)
{
        for (size_t i = 0; i < roster->recordings.count; i++)
                if (recording_wind_down(roster->recordings.items[i], clock_now_ns()))
                        return take_out(roster, i);
        return NULL;
}

bool roster_waits_for_writer(const struct roster *roster)
{
        ARRAY_FOREACH(recording, &roster->recordings)
                if ((*recording)->close_deadline_ns > 0)
                        return true;
        return false;
}

void roster_done(struct roster *roster)
{
        ARRAY_FOREACH(recording, &roster->recordings)
                recording_free(*recording);
        array_done(&roster->recordings);
}
