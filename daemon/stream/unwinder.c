#include "stream/unwinder.h"
#include "rings/trim.h"
#include "stream/language-frames.h"

/* The parts of a record that unwinding reads. */
struct raw_sample {
        uint64_t abi;
        struct unwind_sample input;
        size_t n_kernel_frames;                     /* with their markers */
        size_t max_user_frames, n_frames_in_record; /* the second is what has room there */
        bool is_shortened;
};

static struct raw_sample take_apart(const struct sample *sample)
{
        const uint64_t *words = (const uint64_t *)((const uint8_t *)sample->record + sample->unwind_offset);
        struct raw_sample raw = { .abi = words[0], .input.arch = UNWIND_ARCH_NATIVE };

        raw.n_kernel_frames = count_kernel_frames(sample);
        if (raw.n_kernel_frames < sample->n_frames) {
                raw.input.chain = sample->frames + raw.n_kernel_frames + 1;
                raw.input.n_chain = sample->n_frames - raw.n_kernel_frames - 1;
        }
        if (raw.abi == PERF_SAMPLE_REGS_ABI_NONE)
                return raw;

        const uint64_t *room_bytes = words + 1 + __builtin_popcountll(unwind_register_mask(UNWIND_ARCH_NATIVE));
        raw.input.registers = words + 1;
        raw.input.stack = room_bytes + 1;
        raw.input.stack_bytes = sample->user_stack_bytes;
        raw.is_shortened = *room_bytes > 0 && room_bytes[1 + *room_bytes / sizeof(uint64_t)] > *room_bytes;

        /* The new frames take the place of the old ones, the registers and the stack. The kernel's marker does not
         * count against max-stack, and one word is kept for the marker of a truncated stack. */
        size_t n_free = raw.input.n_chain +
                        (size_t)(sample->unwind_end_offset - sample->unwind_offset) / sizeof(uint64_t) - 2;
        raw.max_user_frames =
                saturating_sub(unwind_depth_limit(sample->max_frames), saturating_sub(raw.n_kernel_frames, 1));
        raw.n_frames_in_record = MIN(n_free, raw.max_user_frames);
        return raw;
}

/* Puts these frames behind the kernel's, and takes out the registers, the stack and the raw frames. */
static void rewrite(struct sample *sample, size_t n_kernel_frames, const uint64_t *user_frames,
                    size_t n_user_frames)
{
        uint8_t *record = (uint8_t *)sample->record;
        uint64_t *frames = (uint64_t *)sample->frames;
        size_t n_frames = n_kernel_frames + (n_user_frames > 0) + n_user_frames;

        /* Raw data and branches lie between the chain and the registers. */
        uint8_t *old_middle = (uint8_t *)(frames + sample->n_frames), *middle = (uint8_t *)(frames + n_frames);
        size_t middle_bytes = (size_t)(record + sample->unwind_offset - old_middle);
        size_t n_saved_bytes = (size_t)(record + sample->unwind_end_offset - (middle + middle_bytes));

        record_drop_raw_frames(sample->record);
        memmove(middle, old_middle, middle_bytes);
        memmove(middle + middle_bytes, record + sample->unwind_end_offset,
                sample->record->size - sample->unwind_end_offset);
        if (n_user_frames > 0) {
                frames[n_kernel_frames] = PERF_CONTEXT_USER;
                memmove(frames + n_kernel_frames + 1, user_frames, n_user_frames * sizeof(*frames));
        }
        frames[-1] = n_frames;

        if (sample->branches)
                sample->branches = (const void *)((const uint8_t *)sample->branches + (middle - old_middle));
        sample->record->size -= (uint16_t)n_saved_bytes;
        sample->cgroup_offset -= (uint32_t)n_saved_bytes;
        sample->n_frames = (uint32_t)n_frames;
        sample->user_stack_bytes = sample->unwind_offset = 0;
}

static bool find_code(const struct view *view, uint64_t address, struct mapping *ret)
{
        return space_find(&view->user, address, ret) && !mapping_is_data(ret);
}

/* Where code has no frame pointers, the kernel's chain goes on with whatever the stack held. That is left out. */
static void keep_frame_pointers(struct item *item, const struct raw_sample *raw, enum stack_outcome outcome)
{
        uint64_t frames[UNWOUND_FRAMES_MAX + 1];
        struct mapping mapping;
        size_t n_frames = 0;

        for (; n_frames < MIN(raw->input.n_chain, UNWOUND_FRAMES_MAX) &&
               (n_frames == 0 || find_code(&item->view, raw->input.chain[n_frames], &mapping));
             n_frames++)
                frames[n_frames] = raw->input.chain[n_frames];
        if (n_frames > 0 && raw->abi != PERF_SAMPLE_REGS_ABI_NONE)
                frames[n_frames++] = CHAIN_TRUNCATED;
        rewrite(&item->sample, raw->n_kernel_frames, frames, n_frames);
        item->stack = raw->abi == PERF_SAMPLE_REGS_ABI_NONE ? STACK_OUTCOMES : outcome;
}

struct search {
        const struct view *view;
        const struct unwind_tables *tables;
        uint64_t now_ns;
        bool is_late; /* the mapping below lacks its table, or its id */

        /* Of the last frame, since most calls stay within one binary. */
        struct mapping mapping;
        const struct unwind_table *table;
};

/* False if the table is missing only for now. */
static bool find_table(struct search *search)
{
        const struct binary *binary = search->mapping.binary;
        enum binary_state identity = binary_state(binary);
        enum table_state state = identity == BINARY_PENDING ? TABLE_LATE : TABLE_NONE;

        search->table = NULL;
        if (binary->kind == BINARY_FILE && identity == BINARY_IDENTIFIED)
                state = unwind_tables_find(search->tables, binary, search->now_ns, &search->table);
        return state == TABLE_READY || state == TABLE_NONE;
}

static enum unwind_place locate(void *userdata, uint64_t address, const struct unwind_table **ret_table,
                                uint64_t *ret_file_offset)
{
        struct search *search = userdata;

        if (address < search->mapping.start || address >= search->mapping.end) {
                if (!search->is_late && !find_code(search->view, address, &search->mapping)) {
                        search->mapping.end = 0;
                        return UNWIND_PLACE_NO_CODE;
                }
                search->is_late = search->is_late || !find_table(search);
        }
        if (search->is_late)
                return UNWIND_PLACE_NO_CODE;

        *ret_table = search->table;
        *ret_file_offset = address - search->mapping.start + search->mapping.file_offset;
        return search->table ? UNWIND_PLACE_TABLE : UNWIND_PLACE_NO_TABLE;
}

static enum stack_outcome judge(enum unwind_outcome outcome, const struct raw_sample *raw)
{
        switch (outcome) {
        case UNWIND_COMPLETE:
                return STACK_COMPLETE;
        case UNWIND_TRUNCATED:
                return raw->is_shortened ? STACK_SHORTENED : STACK_TRUNCATED;
        case UNWIND_TOO_DEEP:
                return STACK_TRUNCATED;
        case UNWIND_NO_TABLE:
                return STACK_NO_TABLE;
        default:
                return STACK_BROKEN;
        }
}

/* Orders it, unless that has been done. */
static bool table_is_coming(struct unwind_tables *tables, const struct view *view, const struct mapping *mapping,
                            uint64_t now_ns)
{
        const struct unwind_table *table;
        enum table_state state = unwind_tables_find(tables, mapping->binary, now_ns, &table);

        return state == TABLE_COMING ||
               (state == TABLE_UNASKED && unwind_tables_order(tables, view, mapping, now_ns));
}

enum table_state unwind_native(struct unwind_tables *tables, struct item *item, const struct unwind_sample *input,
                               uint64_t now_ns, struct native_chain *chain)
{
        struct search search = { .view = &item->view, .tables = tables, .now_ns = now_ns };

        if (item->lacks_table &&
            unwind_tables_find(tables, item->lacks_table, now_ns, &search.table) == TABLE_COMING)
                return TABLE_COMING;

        chain->outcome = unwind(input, locate, &search, chain->frames, chain->max_frames, &chain->n_frames);
        if (!search.is_late)
                return TABLE_READY;
        if (binary_state(search.mapping.binary) != BINARY_IDENTIFIED ||
            !table_is_coming(tables, &item->view, &search.mapping, now_ns))
                return TABLE_LATE;
        item->lacks_table = search.mapping.binary;
        return TABLE_COMING;
}

bool unwind_item(const struct unwinder *unwinder, struct item *item, uint64_t now_ns, bool may_wait)
{
        struct raw_sample raw = take_apart(&item->sample);
        uint64_t frames[UNWOUND_FRAMES_MAX + 1];
        struct native_chain chain = { frames, .max_frames = raw.n_frames_in_record };

        if (raw.abi != PERF_SAMPLE_REGS_ABI_64 || chain.max_frames == 0 || !unwinder->tables) {
                keep_frame_pointers(item, &raw,
                                    raw.abi != PERF_SAMPLE_REGS_ABI_64 ? STACK_NO_TABLE
                                    : unwinder->tables                 ? STACK_TRUNCATED
                                                                       : STACK_LATE);
                return true;
        }

        struct runtime_process *process =
                unwinder->runtimes && may_wait
                        ? runtimes_follow(unwinder->runtimes, &item->view, item->sample.time_ns, now_ns)
                        : NULL;
        struct unwind_frame found[UNWOUND_FRAMES_MAX];
        struct unwind_details details = { found, 0 };

        raw.input.details = process ? &details : NULL;
        enum table_state state = unwind_native(unwinder->tables, item, &raw.input, now_ns, &chain);
        if (state == TABLE_COMING && may_wait)
                return false;
        if (state != TABLE_READY) {
                keep_frame_pointers(item, &raw, STACK_LATE);
                return true;
        }

        if (process)
                item->language_frames = language_frames_begin(
                        process, &item->sample, &raw.input, chain.outcome == UNWIND_COMPLETE, raw.max_user_frames);
        item->stack = judge(chain.outcome, &raw);
        if (chain.outcome != UNWIND_COMPLETE)
                frames[chain.n_frames++] = CHAIN_TRUNCATED;
        rewrite(&item->sample, raw.n_kernel_frames, frames, chain.n_frames);
        return true;
}
