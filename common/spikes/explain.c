/* What grew in a spike: a profile of a few of its seconds, against one of the usual time. */
#include <perfrec/builds.h>
#include <perfrec/spikes.h>
#include <perfrec/symbol-name.h>

#define USUAL_NS (10 * NS_PER_S)
/* A shorter spike is no deploy, unless its process replaced another. */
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

/* Walks a stack's functions, the innermost first. */
struct walk {
        const struct profile *profile;
        uint32_t stack, depth, frame;
};

static const struct profile_function *next_function(struct walk *walk)
{
        if (walk->depth == walk->profile->stacks.items[walk->stack].depth)
                return NULL;

        const struct profile_location *location = profile_stack_location(walk->profile, walk->stack, walk->depth);
        uint32_t function = profile_location_frame(walk->profile, location, walk->frame++)->function;
        if (walk->frame == location->n_frames) {
                walk->depth++;
                walk->frame = 0;
        }
        return &walk->profile->functions.items[function];
}

static uint64_t hash_name(uint64_t seed, const struct profile_function *function)
{
        return hash_text(seed, function->name);
}

struct tally {
        double cpus;                         /* in the spike, less those in the usual time */
        const struct profile_entry *counted; /* so that a recursive function counts once */
        uint32_t stack;                      /* one that has it, in the spike's profile */
        uint64_t innermost;                  /* the hash of that stack's first name */
};

/* Of struct tally, by the hashes of names. */
struct tallies {
        struct u64map self, total, stacks;
};

static void tallies_done(struct tallies *tallies)
{
        u64map_done_free(&tallies->self);
        u64map_done_free(&tallies->total);
        u64map_done_free(&tallies->stacks);
}

static int add_tally(struct u64map *map, uint64_t key, struct tally more)
{
        struct tally *tally = u64map_ensure(map, key, sizeof(*tally));

        if (tally && tally->counted != more.counted) {
                more.cpus += tally->cpus;
                *tally = more;
        }
        return tally ? 0 : -ENOMEM;
}

/* The spike's reading comes last, so that the stacks are its own. */
static int tally_reading(struct tallies *tallies, const struct reading *reading, double sign)
{
        double cpus_per_ns = sign / recorded_ns(reading);
        int r = 0;

        ARRAY_FOREACH(entry, &reading->profile.entries) {
                struct walk walk = { &reading->profile, .stack = entry->stack };
                struct tally tally = { (double)entry->period * cpus_per_ns, entry, .stack = entry->stack };
                uint64_t hash = 0;

                if (entry->period == 0 ||
                    (reading->profile.bucket_ns > 0 &&
                     (entry->wall_ns < reading->span.since_ns || entry->wall_ns >= reading->span.until_ns)))
                        continue;
                for (const struct profile_function *function; r >= 0 && (function = next_function(&walk));) {
                        hash = hash_name(hash, function);
                        tally.innermost = tally.innermost ?: hash;
                        r = add_tally(&tallies->total, hash_name(0, function), tally);
                }
                r = r ?: add_tally(&tallies->self, tally.innermost, tally) ?: add_tally(&tallies->stacks, hash, tally);
        }
        return r;
}

/* Of those with this innermost function, or of all for 0. NULL if none grew. */
static const struct tally *grown_most(const struct u64map *map, uint64_t innermost)
{
        const struct tally *best = NULL;

        U64MAP_FOREACH(slot, map) {
                const struct tally *tally = u64map_pointer(slot->value);

                if (tally->cpus > (best ? best->cpus : 0) && (innermost == 0 || tally->innermost == innermost))
                        best = tally;
        }
        return best;
}

static bool is_users_function(const struct profile *profile, const struct profile_function *function)
{
        enum binary_kind kind = profile->binaries.items[function->binary].kind;

        return function->known && !symbol_name_is_bounds(function->name) &&
               (kind == BINARY_FILE || kind == BINARY_ANONYMOUS);
}

static int take_stack(struct spike *spike, const struct tallies *tallies, struct walk walk)
{
        bool is_named = false;

        for (const struct profile_function *function; (function = next_function(&walk));) {
                const struct tally *total = u64map_get_pointer(&tallies->total, hash_name(0, function));

                if (strings_add(&spike->stack, function->name) < 0)
                        return -ENOMEM;
                if (is_named || !is_users_function(walk.profile, function) || total->cpus < spike->process_cpus / 3)
                        continue;
                is_named = true;
                spike->caller = spike->stack.count > 1 ? spike->stack.items[spike->stack.count - 1] : NULL;
        }
        return 0;
}

static int compare_readings(struct spike *spike, struct reading *now, struct reading *before)
{
        _cleanup_(strings_done) struct strings notes = { 0 };
        _cleanup_(tallies_done) struct tallies tallies = { 0 };

        if (spike->is_step || spike->predecessor != spike->task ||
            spike->span.until_ns - spike->span.since_ns >= BUILD_CHANGE_MIN_NS) {
                int r = builds_match(&now->profile, &before->profile, &notes);
                if (r < 0 || (r > 0 && !(spike->build_change = strdup(notes.items[0]))))
                        return -ENOMEM;
        }
        if (tally_reading(&tallies, before, -1) < 0 || tally_reading(&tallies, now, 1) < 0)
                return -ENOMEM;

        const struct tally *function = grown_most(&tallies.self, 0);
        const struct tally *stack = function ? grown_most(&tallies.stacks, function->innermost) : NULL;
        if (!stack)
                return 0;
        spike->function_cpus = function->cpus;
        return take_stack(spike, &tallies, (struct walk){ &now->profile, .stack = stack->stack });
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
        return compare_readings(spike, &now, &before) < 0 ? error_no_memory(explainer->error) : 0;
}

int spikes_explain(struct spike *spikes, size_t n_spikes, const struct timeline *timeline,
                   const struct replay_part *part, const struct profile_options *options,
                   struct symbolizer *symbolizer, struct error *error)
{
        const struct explainer explainer = { timeline,
                                             part,
                                             { .pids = true,
                                               .ignores_addresses = true,
                                               .runtime_frames = options->runtime_frames,
                                               .time = PROFILE_ON_CPU,
                                               .cancel = options->cancel },
                                             symbolizer,
                                             error };
        int r = 0;

        for (struct spike *spike = spikes; r >= 0 && spike < spikes + n_spikes; spike++)
                r = !spike_has_cpu(spike) || spike->stack.count > 0 || spike->build_change
                            ? 0
                            : explain(&explainer, spike);
        return r;
}
