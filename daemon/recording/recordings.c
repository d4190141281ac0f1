#include "recording/recordings.h"
#include "stream/pipeline.h"
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>

#define QUEUE_LIMIT_BYTES (64 * MIB)
#define QUEUE_LIMIT_PER_CPU_BYTES MIB

struct recording *recordings_find(const struct recordings *recordings, const char *name)
{
        ARRAY_FOREACH(recording, &recordings->all)
                if (!(*recording)->ending && !(*recording)->is_capture && streq((*recording)->name, name))
                        return *recording;
        return NULL;
}

size_t recordings_count_captures(const struct recordings *recordings)
{
        size_t count = 0;

        ARRAY_FOREACH(recording, &recordings->all)
                count += (*recording)->is_capture;
        return count;
}

/* All captures together get the share of one recording. */
static void share_queue_limit(struct recordings *recordings)
{
        size_t n_captures = recordings_count_captures(recordings);
        size_t n_shares = recordings->all.count - n_captures + (n_captures > 0);

        ARRAY_FOREACH(recording, &recordings->all)
                recording_set_queue_limit(*recording, recordings->queue_limit_bytes / MAX(n_shares, 1) /
                                                              ((*recording)->is_capture ? MAX(n_captures, 1) : 1));
}

static void select_vitals(const struct recordings *recordings)
{
        _cleanup_(strings_done) struct strings cgroups = { 0 };
        bool is_wanted = false;

        ARRAY_FOREACH(recording, &recordings->all) {
                if (!recording_takes_vitals(*recording))
                        continue;
                is_wanted = true;
                if ((*recording)->vitals_cgroup)
                        (void)strings_add(&cgroups, (*recording)->vitals_cgroup);
        }
        monitor_select(recordings->host->monitor, is_wanted, &cgroups);
}

void recordings_select_processes(struct recordings *recordings)
{
        _cleanup_(strings_done) struct strings cgroup_paths = { 0 };
        bool all = false, unwinds = false;

        /* The descendants of a capture's pids are known only to the merge, so their files wait for a sample. */
        ARRAY_FOREACH(recording, &recordings->all) {
                const struct setup *setup = (*recording)->prepared ?: (*recording)->setup;

                if (!setup || (*recording)->paused || setup->config.n_pids > 0)
                        continue;
                if (setup->cgroup_path)
                        (void)strings_add(&cgroup_paths, setup->cgroup_path);
                else
                        all = true;
                ARRAY_FOREACH(event, &setup->events)
                        unwinds |= attr_is_unwound(&event->attr);
                unwinds |= setup->finds_stalls && attr_is_unwound(&setup->sleepers->attr);
        }
        binaries_select(recordings->host->binaries, all, &cgroup_paths, unwinds);
        select_vitals(recordings);
}

static void weigh(struct load *load, struct recording *recording)
{
        if (!recording->setup)
                return;

        struct recorder_totals totals = recording_totals(recording);
        uint64_t n_samples = totals.accounts.of[ACCOUNT_WRITTEN] + account_row_lost(&totals.accounts);
        uint64_t n_new = saturating_sub(n_samples, recording->n_weighed_samples);
        uint64_t now_ns = clock_now_ns(), weight = LOAD_OF_SAMPLE, total_hz = 0;

        ARRAY_FOREACH(event, &recording->setup->events) {
                weight = MAX(weight, LOAD_OF_SAMPLE + event->attr.sample_stack_user);
                total_hz += event->attr.freq ? event->attr.sample_freq : 0;
        }
        /* Samples are not counted by event. Those beyond what the frequencies allow have a fixed period. */
        uint64_t n_seconds = (now_ns - recording->weighed_ns) / NS_PER_S + 1;
        uint64_t n_by_rate = MIN(n_new, total_hz * cpuset_count(&recording->host->cpus) * n_seconds);

        *(recording->is_capture ? &load->of_captures : &load->of_rates) += n_by_rate * weight;
        *(recording->is_capture ? &load->of_captures : &load->of_others) += (n_new - n_by_rate) * weight;
        if (recording->memory) {
                struct fault_log_work work = fault_log_take_work(memory_tracker_log(recording->memory));

                load->of_captures += work.n_faults * LOAD_OF_SAMPLE + work.n_samples * weight;
        }
        recording->n_weighed_samples = n_samples;
        recording->weighed_ns = now_ns;
}

struct load recordings_take_load(struct recordings *recordings)
{
        ARRAY_FOREACH(recording, &recordings->all)
                weigh(&recordings->load, *recording);
        return TAKE_STRUCT(recordings->load);
}

static struct recording *take_out(struct recordings *recordings, size_t index)
{
        struct recording **slot = &recordings->all.items[index], *recording = *slot;

        memmove(slot, slot + 1, (--recordings->all.count - index) * sizeof(*slot));
        share_queue_limit(recordings);
        weigh(&recordings->load, recording);
        if (recording->is_capture)
                recordings->last_capture_end_ns = clock_now_ns();
        return recording;
}

static int add_recording(struct recordings *recordings, const char *name, const char *folder,
                         struct recording **ret, struct error *error)
{
        _cleanup_(recording_freep) struct recording *recording = NULL;

        if (recordings->all.count == PIPELINE_RECORDINGS_MAX)
                return error_set(error, -EBUSY, "%u recordings are running or still closing",
                                 PIPELINE_RECORDINGS_MAX);
        int r = recording_new(recordings->host, ++recordings->last_number, name, folder, &recording, error);
        if (r < 0)
                return r;
        if (array_append(&recordings->all, recording) < 0)
                return error_no_memory(error);
        *ret = TAKE_PTR(recording);
        return 0;
}

static int prepare_one(struct recordings *recordings, const struct recording_config *config, struct error *error)
{
        struct recording *recording = recordings_find(recordings, config->name);

        if (recording && strings_equal(&recording->setup->config.settings, &config->settings))
                return 0;
        int r = recording ? 0 : add_recording(recordings, config->name, config->name, &recording, error);
        return r < 0 ? r : recording_prepare(recording, config, error);
}

static void abandon(struct recordings *recordings)
{
        for (size_t i = recordings->all.count; i-- > 0;) {
                recording_abandon(recordings->all.items[i]);
                if (!recordings->all.items[i]->setup)
                        recording_free(take_out(recordings, i));
        }
}

int recordings_prepare(struct recordings *recordings, const struct config *config, struct error *error)
{
        ARRAY_FOREACH(recording, &config->recordings) {
                int r = prepare_one(recordings, recording, error);
                if (r < 0) {
                        abandon(recordings);
                        return config->recordings.count > 1 ? error_prefix(error, r, "%s", recording->name) : r;
                }
        }
        return 0;
}

static int track_memory(struct recording *capture, struct error *error)
{
        const struct host *host = capture->host;

        capture->memory = memory_tracker_start(host->pool, host->root_fd, host->notify_fd,
                                               PATH_FORMAT("%s/%s", store_location(host->store), capture->folder));
        return capture->memory ? 0 : error_no_memory(error);
}

int recordings_start_capture(struct recordings *recordings, const struct recording_config *config,
                             const char *folder, struct recording **ret, struct error *error)
{
        struct recording *recording = NULL;

        int r = add_recording(recordings, config->name, folder, &recording, error);
        if (!recording)
                return r;
        recording->is_capture = true;
        share_queue_limit(recordings);

        r = recording_prepare(recording, config, error);
        recordings_select_processes(recordings);
        if (r >= 0 && config->request.memory)
                r = track_memory(recording, error);
        if (r >= 0)
                r = recording_commit(recording, error);
        if (r < 0) {
                recording_free(take_out(recordings, recordings->all.count - 1));
                return r;
        }
        select_vitals(recordings);
        *ret = recording;
        return 0;
}

static bool waits_for_scan(const struct recording *recording)
{
        return recording->prepared && recording->prepared->all_side_band &&
               !stream_is_primed(recording->host->stream);
}

bool recordings_wait_for_scan(const struct recordings *recordings)
{
        ARRAY_FOREACH(recording, &recordings->all)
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

int recordings_commit(struct recordings *recordings, const struct config *config, uint64_t end_ns,
                      struct error *error)
{
        recordings->queue_limit_bytes =
                config->queue_limit_bytes
                        ?: QUEUE_LIMIT_BYTES + recordings->host->n_present_cpus * QUEUE_LIMIT_PER_CPU_BYTES;
        share_queue_limit(recordings);
        store_set_reserve(recordings->host->store, config->keep_free);
        binaries_configure(recordings->host->binaries, config->symbols);
        runtimes_set_enabled(recordings->host->runtimes, config_reads_runtimes(config));
        recordings_select_processes(recordings);

        ARRAY_FOREACH(recording, &recordings->all) {
                if ((*recording)->setup)
                        setup_attach_bpf((*recording)->setup, recordings->host);

                int r = commit_one(*recording, config, end_ns, error);
                if (r < 0) {
                        abandon(recordings);
                        return r;
                }
        }
        return 0;
}

int recordings_follow_cpus(struct recordings *recordings, struct error *error)
{
        struct cpuset unaffected;

        int r = host_follow_cpus(recordings->host, &unaffected, error);
        if (r <= 0)
                return r;

        log_info("The CPUs have changed; %u are online.", cpuset_count(&recordings->host->cpus));
        ARRAY_FOREACH(recording, &recordings->all)
                recording_follow_hotplug(*recording, &unaffected);
        return 0;
}

struct recording *recordings_take_finished(struct recordings *recordings)
{
        for (size_t i = 0; i < recordings->all.count; i++)
                if (recording_wind_down(recordings->all.items[i], clock_now_ns()))
                        return take_out(recordings, i);
        return NULL;
}

void recordings_done(struct recordings *recordings)
{
        ARRAY_FOREACH(recording, &recordings->all)
                recording_free(*recording);
        array_done(&recordings->all);
}
