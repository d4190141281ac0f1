#include "flame/flame.h"
#include "flame/thread-pools.h"

#include <inttypes.h>

struct reading {
        struct flame *flame;
        const struct profile *profile;
        struct thread_pools *pools;
        int *frames; /* for each function: its frame when called, and when inlined; 0 until it is needed */
};

static enum flame_kind kind_of(const struct profile_function *function, const struct profile_binary *binary,
                               bool inlined)
{
        if (binary->kind != BINARY_FILE && binary->kind != BINARY_ANONYMOUS)
                return FLAME_KERNEL;
        if (!function->known)
                return FLAME_UNKNOWN;
        if (inlined)
                return FLAME_INLINED;
        if (binary->runtime != RUNTIME_NONE)
                return FLAME_LANGUAGE;
        return binary->kind == BINARY_ANONYMOUS ? FLAME_JIT : FLAME_USER;
}

static int frame_of(struct reading *reading, uint32_t index, bool inlined)
{
        const struct profile_function *function = &reading->profile->functions.items[index];
        const struct profile_binary *binary = &reading->profile->binaries.items[function->binary];
        bool is_folded = reading->profile->folded_scale > 0;
        int *frame = &reading->frames[2 * (size_t)index + inlined];

        for (enum profile_state state = STATE_BLOCKED; *frame == 0 && is_folded && state < STATE_COUNT; state++)
                if (streq(function->name, profile_state_frame(state)))
                        *frame = flame_state_frame(reading->flame, state);
        /* The name of JIT code's binary may hold a pid, which would keep equal functions apart. */
        if (*frame == 0)
                *frame = flame_frame(reading->flame, function->name,
                                     is_folded || binary->kind == BINARY_ANONYMOUS ? "" : binary->name,
                                     kind_of(function, binary, inlined || function->marked_inlined));
        return *frame;
}

static int task_node(struct reading *reading, const struct profile_task *task)
{
        struct flame *flame = reading->flame;
        char text[COMM_BYTES];

        if (!*task->process)
                return FLAME_ROOT;

        int node = flame_child(flame, FLAME_ROOT, flame_frame(flame, task->process, "", FLAME_GROUP));
        if (!thread_has_own_name(task))
                return node;

        const char *name = thread_pools_name(reading->pools, task, text);
        return name ? flame_child(flame, node, flame_frame(flame, name, "", FLAME_THREAD)) : -ENOMEM;
}

static int node_of(struct reading *reading, const struct profile_entry *entry)
{
        const struct profile *profile = reading->profile;
        int node = task_node(reading, &profile->tasks.items[entry->task]);

        for (uint32_t depth = profile->stacks.items[entry->stack].depth; depth-- > 0;) {
                const struct profile_location *location = profile_stack_location(profile, entry->stack, depth);

                for (uint32_t i = location->n_frames; i-- > 0;)
                        node = flame_child(reading->flame, node,
                                           frame_of(reading, profile_location_frame(profile, location, i)->function,
                                                    i + 1 < location->n_frames));
        }
        return node;
}

/* Returns a node, from the cache if the stack was seen in this task before. */
static int stack_node(struct reading *reading, struct u64map *nodes, const struct profile_entry *entry)
{
        uint64_t key = (uint64_t)entry->stack << 32 | entry->task;
        int node = (int)u64map_get(nodes, key);
        if (node > 0)
                return node;

        node = node_of(reading, entry);
        return node >= 0 && u64map_put(nodes, key, (uint64_t)node) < 0 ? -ENOMEM : node;
}

static int entry_node(struct reading *reading, struct u64map *nodes, const struct profile_entry *entry)
{
        int node = stack_node(reading, nodes, entry);

        if (entry->state == STATE_RUNNING)
                return node;
        return flame_child(reading->flame, node, flame_state_frame(reading->flame, entry->state));
}

static int add_side(struct flame *flame, struct thread_pools *pools, const struct profile *profile, uint32_t event,
                    enum side side)
{
        _cleanup_free_ int *frames = calloc(2 * profile->functions.count, sizeof(*frames));
        _cleanup_(u64map_done) struct u64map nodes = { 0 };
        struct reading reading = { flame, profile, pools, frames };

        if (!frames)
                return -ENOMEM;
        ARRAY_FOREACH(entry, &profile->entries) {
                if (entry->event != event)
                        continue;
                uint32_t slice = side == SIDE_PROFILE ? flame_slice_at(flame, entry->wall_ns) : 0;
                int r = flame_add(flame, entry_node(&reading, &nodes, entry), side, slice,
                                  saturating_add(entry->period, flame->unit_period / 2) / flame->unit_period);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int add_sides(struct flame *flame, const struct profile *profile, uint32_t event,
                     const struct profile *baseline, uint32_t baseline_event)
{
        _cleanup_(thread_pools_done) struct thread_pools pools = { .is_comparison = baseline };

        if (thread_pools_add(&pools, profile) < 0 || (baseline && thread_pools_add(&pools, baseline) < 0))
                return -ENOMEM;

        int r = add_side(flame, &pools, profile, event, SIDE_PROFILE);
        return r >= 0 && baseline ? add_side(flame, &pools, baseline, baseline_event, SIDE_BASELINE) : r;
}

/* Folded stacks do not say what they count. But only an export with --time has these frames. */
static const char *folded_unit(const struct flame *flame)
{
        ARRAY_FOREACH(frame, &flame->frames)
                if (frame->kind == FLAME_BLOCKED || frame->kind == FLAME_PREEMPTED)
                        return "µs";
        return "";
}

int flame_read_profile(struct flame *flame, const struct profile *profile, uint32_t event,
                       const struct profile *baseline, uint32_t baseline_event)
{
        const struct profile_event *shown = &profile->events.items[event];
        const struct profile_event *other = baseline && baseline->events.items[baseline_event].samples > 0
                                                    ? &baseline->events.items[baseline_event]
                                                    : shown;
        /* Where the rate changed, counting samples would favour the time at the higher one. */
        bool by_samples = profile_event_is_steady(shown) && profile_event_is_steady(other) &&
                          shown->min_period == other->min_period;

        if (profile->folded_scale == 0)
                flame->unit = by_samples           ? "samples"
                              : shown->nanoseconds ? "µs"
                              : shown->bytes       ? "bytes"
                                                   : "events";
        flame->unit_period = by_samples ? shown->min_period ?: 1 : shown->nanoseconds ? NS_PER_US : 1;
        flame->has_baseline = baseline;
        flame->folded_scale = profile->folded_scale;
        flame->ns_each = shown->nanoseconds ? (double)flame->unit_period : 0;
        flame->rate_unit = event_rate_unit(shown);
        flame->coverage = &profile->coverage;
        flame->wall_clock = profile->first_wall_ns > 0;

        int r = profile->folded_scale > 0
                        ? 0
                        : strings_addf(&flame->summary, "%s%s", shown->name, profile_event_suffix(shown));
        if (r >= 0 && profile->lost_samples > 0)
                r = strings_addf(&flame->summary, "%" PRIu64 " samples were lost", profile->lost_samples);
        if (r >= 0 && profile->problems.count > 0)
                r = strings_add(&flame->summary, "some input was damaged");
        if (r >= 0)
                r = flame_make_slices(flame, profile) ?: add_sides(flame, profile, event, baseline, baseline_event);
        flame->unit = flame->unit ?: folded_unit(flame);
        return r;
}
