/* What grew in a spike: a profile of a few of its seconds, against one of the usual time. */
#include <perfrec/builds.h>
#include <perfrec/spikes.h>
#include <perfrec/symbol-name.h>

#define USUAL_NS (10 * NS_PER_S)
/* A shorter spike is no deploy. */
#define BUILD_CHANGE_MIN_NS (10 * NS_PER_S)
/* A spike of this length may fill no whole second, so the timeline cannot tell how high it is. */
#define SHORT_NS (2200 * NS_PER_MS)
#define SLICE_NS (50 * NS_PER_MS)
#define SLICES_MAX 128U

struct explainer {
        const struct timeline *timeline;
        const struct replay_part *part;
        struct profile_options options;
        struct symbolizer *symbolizer;
        struct error *error;
};

/* One side of the comparison. */
struct reading {
        struct profile profile;
        const struct profile_task *task; /* of the timeline */
        bool whole_program;
        struct time_span span;
};

static void reading_done(struct reading *reading)
{
        profile_done(&reading->profile);
}

/* Naming only the spike's processes spares the symbols of all others. */
static int read_span(const struct explainer *explainer, struct reading *reading, struct time_span span,
                     uint64_t bucket_ns)
{
        struct selection selection = *explainer->part->selection;
        struct profile_options options = explainer->options;
        bool on_wall = !explainer->timeline->coverage.lacks_wall_clock;
        uint64_t *since_ns = on_wall ? &selection.since_wall_ns : &selection.since_ns;
        uint64_t *until_ns = on_wall ? &selection.until_wall_ns : &selection.until_ns;
        char *process = (char *)reading->task->process, *host = (char *)reading->task->host;

        *since_ns = MAX(*since_ns, span.since_ns);
        *until_ns = MIN(*until_ns ?: TIME_NEVER, span.until_ns);
        if (selection.names.count == 0 && reading->task->pid != 0 && !streq(process, PROFILE_UNKNOWN))
                selection.names = (struct strings){ .items = &process, .count = 1 };
        options.bucket_ns = bucket_ns;

        _cleanup_free_ struct input *inputs = calloc(explainer->part->n_inputs + 1, sizeof(*inputs));
        struct replay_part part = { inputs, 0, &selection };
        if (!inputs)
                return error_no_memory(explainer->error);
        for (const struct input *input = explainer->part->inputs;
             input < explainer->part->inputs + explainer->part->n_inputs; input++) {
                struct time_span window = input_window(input, &selection);

                if (window.since_ns <= input->end_ns && window.until_ns >= input->start_ns &&
                    streq(input->host, host))
                        inputs[part.n_inputs++] = *input;
        }
        return profile_build(&part, 1, &options, explainer->symbolizer, &reading->profile, explainer->error);
}

/* Empties the entries of other tasks. */
static void keep_task(struct reading *reading)
{
        ARRAY_FOREACH(entry, &reading->profile.entries) {
                const struct profile_task *task = &reading->profile.tasks.items[entry->task];

                if (!streq(task->process, reading->task->process) ||
                    (!reading->whole_program && task->pid != reading->task->pid))
                        entry->period = 0;
        }
}

static double recorded_ns(const struct reading *reading)
{
        return (double)MAX(time_spans_within_ns(&reading->profile.coverage.spans, reading->span), 1);
}

static double total_cpus(const struct reading *reading)
{
        double sum_ns = 0;

        ARRAY_FOREACH(entry, &reading->profile.entries)
                sum_ns += (double)entry->period;
        return sum_ns / recorded_ns(reading);
}

/* Finds the slices that are above half of its height. With few samples or a busy task, they are too noisy. */
static void place_exactly(struct spike *spike, struct reading *reading, uint64_t first_ns)
{
        double cpus[SLICES_MAX] = { 0 }, sum = 0, best = 0, excess = 0;
        size_t first = 0, best_first = 0, best_end = 0;
        uint64_t n_samples = 0;

        ARRAY_FOREACH(entry, &reading->profile.entries)
                if (entry->period > 0 && (entry->wall_ns - first_ns) / SLICE_NS < SLICES_MAX) {
                        cpus[(entry->wall_ns - first_ns) / SLICE_NS] += (double)entry->period / (double)SLICE_NS;
                        n_samples += entry->samples;
                }
        for (size_t i = 0; i < SLICES_MAX; i++) {
                if ((sum += cpus[i] - spike->usual_cpus - spike->cpus / 2) <= 0) {
                        sum = 0;
                        first = i + 1;
                } else if (sum > best) {
                        best = sum;
                        best_first = first;
                        best_end = i + 1;
                }
        }
        for (size_t i = best_first; i < best_end; i++)
                excess += cpus[i] - spike->usual_cpus;
        if (n_samples < 40 || spike->usual_cpus > spike->cpus ||
            excess * (double)SLICE_NS < 0.85 * (double)spike->excess_ns)
                return;

        spike->span = (struct time_span){ first_ns + best_first * SLICE_NS, first_ns + best_end * SLICE_NS };
        spike->cpus = spike->process_cpus = excess / (double)(best_end - best_first);
        spike->typical = reading->span = spike->span;
}

static const struct profile_function *function_at(const struct profile *profile,
                                                  const struct profile_location *location, uint32_t index)
{
        return &profile->functions.items[profile_location_frame(profile, location, index)->function];
}

/* Of the names in the stack, or only of the innermost. */
static uint64_t hash_stack(const struct profile *profile, uint32_t stack, bool whole)
{
        uint64_t hash = 0;

        for (uint32_t depth = 0; depth < profile->stacks.items[stack].depth; depth++) {
                const struct profile_location *location = profile_stack_location(profile, stack, depth);

                for (uint32_t i = 0; i < location->n_frames; i++) {
                        const char *name = function_at(profile, location, i)->name;

                        hash = hash_bytes(hash, name, strlen(name) + 1);
                        if (!whole)
                                return hash;
                }
        }
        return hash;
}

struct tally {
        double cpus;
        uint32_t stack; /* one that has it, in the spike's profile */
};

/* Among the innermost functions or, given one of those, among the stacks that end in it. The CPUs are 0 if none
 * grew. */
static int find_growth(struct reading *const readings[static SIDE_COUNT], const struct tally *function,
                       struct tally *ret)
{
        _cleanup_(u64map_done_free) struct u64map tallies = { 0 };
        uint64_t wanted = function ? hash_stack(&readings[SIDE_PROFILE]->profile, function->stack, false) : 0;

        for (enum side side = 0; side < SIDE_COUNT; side++) {
                const struct reading *reading = readings[side];
                double cpus_per_ns = (side == SIDE_PROFILE ? 1 : -1) / recorded_ns(reading);

                ARRAY_FOREACH(entry, &reading->profile.entries) {
                        bool is_outside = entry->wall_ns > 0 && (entry->wall_ns < reading->span.since_ns ||
                                                                 entry->wall_ns >= reading->span.until_ns);
                        if (is_outside ||
                            (function && hash_stack(&reading->profile, entry->stack, false) != wanted))
                                continue;

                        struct tally *tally = u64map_ensure(
                                &tallies, hash_stack(&reading->profile, entry->stack, function), sizeof(*tally));
                        if (!tally)
                                return -ENOMEM;
                        tally->cpus += (double)entry->period * cpus_per_ns;
                        if (side == SIDE_PROFILE)
                                tally->stack = entry->stack;
                }
        }
        *ret = (struct tally){ 0 };
        U64MAP_FOREACH(slot, &tallies) {
                const struct tally *tally = u64map_pointer(slot->value);

                *ret = tally->cpus > ret->cpus ? *tally : *ret;
        }
        return 0;
}

static bool is_users_function(const struct profile *profile, const struct profile_function *function)
{
        enum binary_kind kind = profile->binaries.items[function->binary].kind;

        return function->known && !symbol_name_is_bounds(function->name) &&
               (kind == BINARY_FILE || kind == BINARY_ANONYMOUS);
}

static int take_stack(struct spike *spike, const struct profile *profile, uint32_t stack)
{
        bool has_users_function = false;

        for (uint32_t depth = 0; depth < profile->stacks.items[stack].depth; depth++) {
                const struct profile_location *location = profile_stack_location(profile, stack, depth);

                for (uint32_t i = 0; i < location->n_frames; i++) {
                        const struct profile_function *function = function_at(profile, location, i);

                        if (strings_add(&spike->stack, function->name) < 0)
                                return -ENOMEM;
                        if (has_users_function || !is_users_function(profile, function))
                                continue;
                        has_users_function = true;
                        spike->caller = spike->stack.count > 1 ? spike->stack.items[spike->stack.count - 1] : NULL;
                }
        }
        return 0;
}

static int compare_readings(struct spike *spike, struct reading *const readings[static SIDE_COUNT])
{
        _cleanup_(strings_done) struct strings notes = { 0 };
        struct tally function, stack;

        if (spike->is_step || spike->span.until_ns - spike->span.since_ns >= BUILD_CHANGE_MIN_NS) {
                int r = builds_match(&readings[SIDE_PROFILE]->profile, &readings[SIDE_BASELINE]->profile, &notes);
                if (r < 0 || (r > 0 && !(spike->build_change = strdup(notes.items[0]))))
                        return -ENOMEM;
        }

        int r = find_growth(readings, NULL, &function);
        if (r < 0 || function.cpus <= 0 || (r = find_growth(readings, &function, &stack)) < 0)
                return r;
        spike->function_cpus = function.cpus;
        return take_stack(spike, &readings[SIDE_PROFILE]->profile, stack.stack);
}

static int explain(const struct explainer *explainer, struct spike *spike)
{
        const struct profile_task *tasks = explainer->timeline->tasks.items;
        bool whole_program = spike->n_processes > 1 || spike->predecessor != spike->task;
        bool is_short = spike->span.until_ns - spike->span.since_ns <= SHORT_NS && !spike->is_step;
        struct time_span usual = spike->usual, read = spike->typical;

        usual.since_ns = MAX(usual.since_ns, saturating_sub(usual.until_ns, USUAL_NS));
        if (is_short)
                read = (struct time_span){ saturating_sub(read.since_ns / SLICE_NS * SLICE_NS, NS_PER_S),
                                           read.until_ns + NS_PER_S };

        _cleanup_(reading_done) struct reading now = { .task = &tasks[spike->task], whole_program, spike->typical };
        _cleanup_(
                reading_done) struct reading before = { .task = &tasks[spike->predecessor], whole_program, usual };
        int r = read_span(explainer, &now, read, is_short ? SLICE_NS : 0)
                        ?: read_span(explainer, &before, usual, 0);
        if (r < 0)
                return r;

        keep_task(&now);
        keep_task(&before);
        spike->usual_cpus = total_cpus(&before);
        if (is_short && spike->runner_up == spike->task)
                place_exactly(spike, &now, read.since_ns);
        return compare_readings(spike, (struct reading *[]){ &now, &before }) < 0
                       ? error_no_memory(explainer->error)
                       : 0;
}

int spikes_explain(struct spike *spikes, size_t n_spikes, const struct timeline *timeline,
                   const struct replay_part *part, const struct profile_options *options,
                   struct symbolizer *symbolizer, struct error *error)
{
        const struct explainer explainer = { timeline,
                                             part,
                                             { .pids = true,
                                               .runtime_frames = options->runtime_frames,
                                               .time = PROFILE_ON_CPU,
                                               .cancel = options->cancel },
                                             symbolizer,
                                             error };
        int r = 0;

        for (struct spike *spike = spikes; r >= 0 && spike < spikes + n_spikes; spike++)
                r = spike->stack.count > 0 || spike->build_change ? 0 : explain(&explainer, spike);
        return r;
}
