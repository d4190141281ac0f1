#include "stacks.h"

#include "runtime-frames.h"

#define PREFETCH_AHEAD 8U

static void prefetch(const struct u64map *map, uint64_t key)
{
        if (map->count > 0)
                __builtin_prefetch(&map->slots[u64map_home(map, key)]);
}

static int push_nowhere(struct profile_stacks *stacks, bool is_truncation)
{
        if (is_truncation && !stacks->truncated &&
            !(stacks->truncated = binary_new(BINARY_ANONYMOUS, PROFILE_TRUNCATED, 0)))
                return -ENOMEM;

        const struct mapping mapping = { .binary = stacks->truncated };
        uint32_t binary;

        if (profile_code_binary(stacks->code, NULL, is_truncation ? &mapping : NULL, &binary) < 0)
                return -ENOMEM;
        return profile_code_location(stacks->code, binary, 0, &(struct symbol_site){ 0 },
                                     &stacks->locations[stacks->depth++]);
}

static int push_run(struct profile_stacks *stacks, const struct chains *chains, const struct chain_run *run,
                    uint64_t count)
{
        struct chain_code *code = chains_code(chains, run->key);
        if (!code)
                return push_nowhere(stacks, run->key == CODE_TRUNCATED);

        uint32_t binary = code->binary - 1;
        if (code->binary == 0 && profile_code_binary(stacks->code, code->input, &code->mapping, &binary) < 0)
                return -ENOMEM;
        code->binary = binary + 1;

        struct symbol_site site = { .input = code->input,
                                    .mapping = &code->mapping,
                                    .time_ns = code->valid.since_ns };
        bool in_jit = binary_is_jit(code->mapping.binary);
        int r = 0;

        /* One address of generated code is a location for each name that it has had. */
        for (uint64_t i = 0; r >= 0 && i < count; i++) {
                site.address = run->addresses[i];
                r = profile_code_location(stacks->code, binary, in_jit ? run->key : site.address, &site,
                                          &stacks->locations[stacks->depth++]);
        }
        return r;
}

static int append_stack(struct profile_stacks *stacks, uint32_t *ret)
{
        struct profile *profile = stacks->code->profile;

        *ret = (uint32_t)profile->stacks.count;
        int r = array_append(&profile->stacks,
                             (struct profile_stack){ (uint32_t)profile->stack_locations.count, stacks->depth });
        for (uint32_t i = 0; r >= 0 && i < stacks->depth; i++)
                r = array_append(&profile->stack_locations, stacks->locations[i]);
        return r;
}

static bool recall(const struct u64map *map, uint64_t key, const struct chain *chain, uint32_t *ret)
{
        uint64_t found = u64map_get(map, key);

        *ret = (uint32_t)found - 1;
        return found != 0 && found >> 32 == (uint32_t)chain->check;
}

static int remember(struct u64map *map, uint64_t key, const struct chain *chain, uint32_t stack)
{
        return u64map_put(map, key, chain->check << 32 | (stack + 1));
}

static void forget_chains(struct profile_stacks *stacks)
{
        u64map_done(&stacks->by_chain);
        u64map_done(&stacks->by_callers);
}

static int add_stack(struct profile_stacks *stacks, const struct chains *chains, const struct chain *chain,
                     uint32_t *ret)
{
        const struct profile *profile = stacks->code->profile;
        const uint8_t *start = chains->runs.data + chain->offset;
        const struct chain_run *run = (const void *)start;
        uint32_t sibling;
        int r = 0;

        stacks->depth = 0;
        if (recall(&stacks->by_callers, chain->callers, chain, &sibling)) {
                struct profile_stack stack = profile->stacks.items[sibling];

                memcpy(stacks->locations, &profile->stack_locations.items[stack.first],
                       stack.depth * sizeof(uint32_t));
                r = push_run(stacks, chains, run, 1);
                stacks->depth = stack.depth;
                return r < 0 ? r : append_stack(stacks, ret);
        }

        for (; r >= 0 && (const uint8_t *)run < start + chain->n_bytes; run = chain_run_next(run))
                r = push_run(stacks, chains, run, run->count);
        if (r >= 0)
                r = append_stack(stacks, ret);
        return r < 0 ? r : remember(&stacks->by_callers, chain->callers, chain, *ret);
}

static int find_stack(struct profile_stacks *stacks, const struct chains *chains, const struct chain *chain,
                      uint32_t *ret)
{
        if (recall(&stacks->by_chain, chain->hash, chain, ret))
                return 0;

        int r = add_stack(stacks, chains, chain, ret);
        return r < 0 ? r : remember(&stacks->by_chain, chain->hash, chain, *ret);
}

int profile_stacks_find(struct profile_stacks *stacks, struct chains *chains, size_t first, uint32_t *ret_indexes)
{
        int r = 0;

        for (size_t i = first; r >= 0 && i < chains->all.count; i++) {
                if (i + PREFETCH_AHEAD < chains->all.count) {
                        prefetch(&stacks->by_chain, chains->all.items[i + PREFETCH_AHEAD].hash);
                        prefetch(&stacks->by_callers, chains->all.items[i + PREFETCH_AHEAD].callers);
                }
                r = find_stack(stacks, chains, &chains->all.items[i], &ret_indexes[i - first]);
        }
        return r;
}

/* Changes the stack in hand, and does not lengthen it. */
typedef int stack_editor(void *context, uint32_t *locations, uint32_t *depth);

static int remake_stacks(struct profile_stacks *stacks, stack_editor *edit, void *context, uint32_t *ret_indexes)
{
        struct profile *profile = stacks->code->profile;
        _cleanup_(interner_done) struct interner keys = { 0 };
        size_t count = profile->stacks.count;
        int r = 0;

        /* In place, since stacks get no more and no longer. */
        profile->stacks.count = profile->stack_locations.count = 0;
        forget_chains(stacks);
        for (size_t i = 0; r >= 0 && i < count; i++) {
                const struct profile_stack *stack = &profile->stacks.items[i];

                stacks->depth = stack->depth;
                memcpy(stacks->locations, &profile->stack_locations.items[stack->first],
                       stack->depth * sizeof(uint32_t));
                r = edit(context, stacks->locations, &stacks->depth)
                            ?: interner_add(&keys, stacks->locations, stacks->depth * sizeof(uint32_t),
                                            &ret_indexes[i]);
                if (r > 0)
                        r = append_stack(stacks, &ret_indexes[i]);
        }
        return r;
}

static int hide_runtime(void *context, uint32_t *locations, uint32_t *depth)
{
        return runtime_frames_hide(context, locations, depth);
}

int profile_stacks_hide_runtimes(struct profile_stacks *stacks, uint32_t *ret_indexes)
{
        _cleanup_(runtime_frames_done) struct runtime_frames hider = { .profile = stacks->code->profile };

        return remake_stacks(stacks, hide_runtime, &hider, ret_indexes);
}

/* Gives the first location with the same functions as each. */
static int find_stand_ins(const struct profile *profile, uint32_t *ret)
{
        _cleanup_(interner_done) struct interner keys = { 0 };
        _cleanup_free_ uint32_t *firsts = calloc(profile->locations.count + 1, sizeof(*firsts));
        uint32_t functions[SYMBOL_FRAMES_MAX], number;

        if (!firsts)
                return -ENOMEM;
        for (uint32_t index = 0; index < profile->locations.count; index++) {
                const struct profile_location *location = &profile->locations.items[index];

                for (uint32_t i = 0; i < location->n_frames; i++)
                        functions[i] = profile_location_frame(profile, location, i)->function;

                int r = interner_add(&keys, functions, location->n_frames * sizeof(*functions), &number);
                if (r < 0)
                        return r;
                if (r > 0)
                        firsts[number] = index;
                ret[index] = firsts[number];
        }
        return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is a stack_editor */
static int use_stand_ins(void *context, uint32_t *locations, uint32_t *depth)
{
        for (uint32_t i = 0; i < *depth; i++)
                locations[i] = ((const uint32_t *)context)[locations[i]];
        return 0;
}

int profile_stacks_ignore_addresses(struct profile_stacks *stacks, uint32_t *ret_indexes)
{
        const struct profile *profile = stacks->code->profile;
        _cleanup_free_ uint32_t *stand_ins = calloc(profile->locations.count + 1, sizeof(*stand_ins));

        if (!stand_ins || find_stand_ins(profile, stand_ins) < 0)
                return -ENOMEM;
        return remake_stacks(stacks, use_stand_ins, stand_ins, ret_indexes);
}

void profile_stacks_done(struct profile_stacks *stacks)
{
        forget_chains(stacks);
        binary_unref(stacks->truncated);
}
