#include "config/print.h"
#include "config/trigger-config.h"
#include <inttypes.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

static void print_keys(const struct recording_config *config, bool rotates, FILE *stream)
{
        const struct retention *keep = &config->keep;

        for (const struct config_key *key = recording_keys; key->name; key++) {
                const char *value = strings_value(&config->settings, key->name);

                if (streq(key->name, "event"))
                        ARRAY_FOREACH(spec, &config->request.specs)
                                fprintf(stream, "  event: %s\n", TEXT_ESCAPED(*spec));
                else if (streq(key->name, "label"))
                        ARRAY_FOREACH(label, &config->labels)
                                fprintf(stream, "  label: %s\n", TEXT_ESCAPED(*label));
                else if (streq(key->name, "rotate") && rotates)
                        fprintf(stream, "  rotate: %s, %s\n", FORMAT_DURATION(config->rotate_ns),
                                FORMAT_SIZE(config->rotate_bytes));
                else if (streq(key->name, "keep"))
                        fprintf(stream, "  keep: %s, %s\n",
                                keep->max_age_ns == UINT64_MAX ? "any age" : FORMAT_DURATION(keep->max_age_ns),
                                keep->max_bytes == UINT64_MAX ? "any size" : FORMAT_SIZE(keep->max_bytes));
                else if (value)
                        fprintf(stream, "  %s: %s\n", key->name, TEXT_ESCAPED(value));
        }
}

static void print_threshold(enum gauge gauge, struct threshold threshold, FILE *stream)
{
        if (threshold.of_one_cpu)
                fprintf(stream, "  %s: %g CPUs\n", gauge_names[gauge], (double)threshold.ppm / 1e6);
        else
                fprintf(stream, "  %s: %s%g%%\n", gauge_names[gauge], threshold.full ? "full " : "",
                        (double)threshold.ppm / 1e4);
}

static void print_trigger(const struct trigger_config *config, FILE *stream)
{
        fprintf(stream, "trigger %s\n  recording: %s\n", config->base.name, config->recording);
        for (enum gauge gauge = 0; gauge < GAUGES_COUNT; gauge++)
                if (config->thresholds[gauge].ppm > 0)
                        print_threshold(gauge, config->thresholds[gauge], stream);
        if (trigger_watches_gauge(config))
                fprintf(stream, "  window: %s\n", FORMAT_DURATION(config->window_ns));
        if (config->memory)
                fputs("  memory: yes\n", stream);
        if (config->every_ns > 0)
                fprintf(stream, "  every: %s\n  jitter: %s\n", FORMAT_DURATION(config->every_ns),
                        FORMAT_DURATION(config->jitter_ns));
        fprintf(stream, "  before: %s\n  after: %s\n  cooldown: %s\n", FORMAT_DURATION(config->before_ns),
                FORMAT_DURATION(config->after_ns), FORMAT_DURATION(config->cooldown_ns));
}

static void print_capture_limits(const struct capture_limits *limits, FILE *stream)
{
        fprintf(stream, "  max-captures: %" PRIu64 "\n", limits->n_at_once);
        fprintf(stream, "  captures-per-minute: %" PRIu64 "\n", limits->n_per_minute);
        fprintf(stream, "  capture-duration: %s\n", FORMAT_DURATION(limits->duration_ns));
        fprintf(stream, "  capture-freq: %" PRIu64 "\n", limits->freq_hz);
        fprintf(stream, "  capture-size: %s\n", FORMAT_SIZE(limits->n_bytes));
        fprintf(stream, "  capture-stacks: %s\n", limits->stacks_for_all ? "all" : "root");
}

static void print_daemon(const struct config *config, FILE *stream)
{
        fprintf(stream, "daemon\n  output: %s\n", TEXT_ESCAPED(config->store_path));
        if (config->socket_path)
                fprintf(stream, "  socket: %s\n", TEXT_ESCAPED(config->socket_path));
        fprintf(stream, "  memory-limit: %s\n",
                config->queue_limit_bytes > 0 ? FORMAT_SIZE(config->queue_limit_bytes) : "auto");
        if (config->cpu_budget_ppm > 0)
                fprintf(stream, "  cpu-budget: %g%%\n", config->cpu_budget_ppm / 1e4);
        else
                fprintf(stream, "  cpu-budget: none\n");
        if (config->keep_free.ppm > 0)
                fprintf(stream, "  keep-free: %g%%\n", config->keep_free.ppm / 1e4);
        else
                fprintf(stream, "  keep-free: %s\n", FORMAT_SIZE(config->keep_free.n_bytes));
        fprintf(stream, "  symbols: %s\n  symbol-file-size: %s\n", symbol_level_names[config->symbols.level],
                FORMAT_SIZE(config->symbols.file_max_bytes));
        fprintf(stream, "  runtimes: %s\n", config->runtimes ? "yes" : "no");
        print_capture_limits(&config->capture_limits, stream);
}

void config_print(const struct config *config, FILE *stream)
{
        print_daemon(config, stream);
        ARRAY_FOREACH(recording, &config->recordings) {
                fprintf(stream, "recording %s\n", recording->name);
                print_keys(recording, true, stream);
        }
        ARRAY_FOREACH(trigger, &config->triggers) {
                print_trigger(trigger, stream);
                print_keys(&trigger->base, false, stream);
        }
}
