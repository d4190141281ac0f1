#include "stacks.h"

#include "runtime-frames.h"

#include <perfrec/unwind.h>

/* The mapping of the frame before, which is most often that of the next. */
struct walk {
        const struct input *input;
        const struct space *space; /* NULL for a guest's code */
        struct mapping mapping;
        uint32_t binary;
        uint64_t time_ns;
};

static int push_frame(struct profile_stacks *stacks, struct walk *walk, uint64_t address)
{
        struct symbol_site site = {
                .input = walk->input, .mapping = &walk->mapping, .address = address, .time_ns = walk->time_ns
        };

        if (address < walk->mapping.start || address >= walk->mapping.end) {
                if (!walk->space || !space_find(walk->space, address, &walk->mapping) ||
                    mapping_is_data(&walk->mapping)) {
                        /* Such addresses are mostly what code without frame pointers left on its stack. */
                        walk->mapping.end = site.address = 0;
                        site.mapping = NULL;
                }
                if (profile_code_binary(stacks->code, walk->input, site.mapping, &walk->binary) < 0)
                        return -ENOMEM;
                stacks->has_jit_frame |=
                        profile_binary_is_jit(&stacks->code->profile->binaries.items[walk->binary]);
        }
        return profile_code_location(stacks->code, walk->binary, &site, &stacks->locations[stacks->depth++]);
}

static void enter_space(struct walk *walk, const struct view *view, bool kernel, bool user)
{
        walk->space = kernel ? &view->kernel : user ? &view->user : NULL;
        walk->mapping.end = 0;
}

static int push_truncation(struct profile_stacks *stacks, const struct input *input)
{
        stacks->truncated = stacks->truncated ?: binary_new(BINARY_ANONYMOUS, PROFILE_TRUNCATED, 0);

        const struct mapping mapping = { .binary = stacks->truncated };
        uint32_t binary;

        if (!stacks->truncated || profile_code_binary(stacks->code, input, &mapping, &binary) < 0)
                return -ENOMEM;
        return profile_code_location(stacks->code, binary, &(struct symbol_site){ .input = input },
                                     &stacks->locations[stacks->depth++]);
}

/* The kernel's own chain ends in that marker too, if it has kernel frames alone. */
static bool ends_truncated(const struct sample *sample)
{
        if (sample->n_frames == 0 || sample->frames[sample->n_frames - 1] != CHAIN_TRUNCATED)
                return false;
        for (uint32_t i = 0; i < sample->n_frames - 1; i++)
                if (sample->frames[i] == PERF_CONTEXT_USER)
                        return true;
        return false;
}

static int walk_stack(struct profile_stacks *stacks, const struct input *input, const struct sample *sample,
                      uint32_t max_frames, const struct view *view)
{
        unsigned mode = sample->record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
        struct walk walk = { .input = input, .time_ns = sample->time_ns };
        bool returns = false; /* the first address in each space is where it was interrupted */

        stacks->depth = 0;
        stacks->has_jit_frame = false;
        enter_space(&walk, view, mode == PERF_RECORD_MISC_KERNEL, mode == PERF_RECORD_MISC_USER);
        const struct space *sampled_space = walk.space;
        int r = push_frame(stacks, &walk, sample->ip);
        uint32_t n_addresses = 0;

        for (uint32_t i = 0; r >= 0 && i < sample->n_frames; i++) {
                uint64_t frame = sample->frames[i];

                if (frame >= PERF_CONTEXT_MAX) {
                        enter_space(&walk, view, frame == PERF_CONTEXT_KERNEL, frame == PERF_CONTEXT_USER);
                        returns = false;
                        continue;
                }
                /* A chain starts with the sampled instruction again or, for a precise event, one soon after. */
                if (frame != 0 && !(n_addresses == 0 && walk.space == sampled_space))
                        r = push_frame(stacks, &walk, frame - returns);
                returns = true;
                n_addresses++;
        }

        bool is_truncated = (max_frames > 0 && n_addresses == max_frames) || ends_truncated(sample);
        return r >= 0 && is_truncated ? push_truncation(stacks, input) : r;
}

static int intern_stack(struct profile_stacks *stacks, uint32_t *ret)
{
        struct profile *profile = stacks->code->profile;

        int r = interner_add(&stacks->keys, stacks->locations, stacks->depth * sizeof(uint32_t), ret);
        if (r <= 0)
                return r;

        r = array_append(&profile->stacks,
                         (struct profile_stack){ (uint32_t)profile->stack_locations.count, stacks->depth });
        for (uint32_t i = 0; r >= 0 && i < stacks->depth; i++)
                r = array_append(&profile->stack_locations, stacks->locations[i]);
        return r;
}

int profile_stacks_find(struct profile_stacks *stacks, const struct input *input, const struct sample *sample,
                        uint32_t max_frames, const struct view *view, struct chain_key key, uint32_t *ret)
{
        if (chain_cache_find(&stacks->chains, key, ret))
                return 0;

        int r = walk_stack(stacks, input, sample, max_frames, view);
        if (r >= 0)
                r = intern_stack(stacks, ret);
        return r < 0 || stacks->has_jit_frame ? r : chain_cache_add(&stacks->chains, key, view, *ret);
}

int profile_stacks_hide_runtimes(struct profile_stacks *stacks, uint32_t *ret_indexes)
{
        struct profile *profile = stacks->code->profile;
        _cleanup_(runtime_frames_done) struct runtime_frames hider = { .profile = profile };
        size_t count = profile->stacks.count;
        int r = 0;

        /* In place, since stacks get no more and no longer. */
        profile->stacks.count = profile->stack_locations.count = 0;
        interner_done(&stacks->keys);
        for (size_t i = 0; r >= 0 && i < count; i++) {
                const struct profile_stack *stack = &profile->stacks.items[i];

                stacks->depth = stack->depth;
                memcpy(stacks->locations, &profile->stack_locations.items[stack->first],
                       stack->depth * sizeof(uint32_t));
                r = runtime_frames_hide(&hider, stacks->locations, &stacks->depth)
                            ?: intern_stack(stacks, &ret_indexes[i]);
        }
        return r;
}

void profile_stacks_done(struct profile_stacks *stacks)
{
        chain_cache_done(&stacks->chains);
        interner_done(&stacks->keys);
        binary_unref(stacks->truncated);
}
