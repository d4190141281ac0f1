/* Puts Python frames among the native ones. Those that one call of the eval loop runs become its callees. */
#include "python.h"

/* Within these first bytes, the eval loop makes its frame the thread's current one. */
#define PROLOGUE_BYTES 128U

/* One sample, as its two lists of frames are merged. */
struct merge {
        struct python *python;
        struct target *target;
        const struct runtime_sample *sample;
        struct chain *chain;
        const struct python_raw_frames *raw;
        size_t n_raw, next_raw;
};

static bool is_within(struct runtime_symbol symbol, const struct unwind_frame *frame)
{
        return frame->pc - !frame->is_interrupted - symbol.address < symbol.n_bytes;
}

/* How much of the stack a native frame has, or 0 if that is not known. */
static uint64_t frame_bytes(const struct runtime_sample *sample, size_t i)
{
        if (i + 1 >= sample->n_frames || sample->frames[i].sp == 0)
                return 0;
        return saturating_sub(sample->frames[i + 1].sp, sample->frames[i].sp);
}

static bool is_in_prologue(const struct merge *merge, size_t i)
{
        const struct unwind_frame *frame = &merge->sample->frames[i];

        return frame->is_interrupted && frame->pc - merge->python->eval_loop.address < PROLOGUE_BYTES;
}

static bool is_call_site(const struct python *python, uint64_t address)
{
        for (size_t i = 0; i < python->n_call_sites; i++)
                if (python->call_sites[i] == address)
                        return true;
        return false;
}

static void learn_call_sites(struct python *python, const struct runtime_sample *sample)
{
        for (size_t i = 0; i < sample->n_frames; i++) {
                if (!is_within(python->eval_loop, &sample->frames[i]) || sample->frames[i].is_interrupted ||
                    frame_bytes(sample, i) == 0)
                        continue;

                uint64_t site = sample->frames[i + 1].pc;

                /* It is larger while arguments are pushed. */
                if (python->eval_frame_bytes == 0 || frame_bytes(sample, i) < python->eval_frame_bytes)
                        python->eval_frame_bytes = frame_bytes(sample, i);
                if (python->n_call_sites < PYTHON_CALL_SITES_MAX && !is_call_site(python, site))
                        python->call_sites[python->n_call_sites++] = site;
        }
}

/* A stripped binary has no symbol for the cold part of the eval loop, but that has the same callers and frame. */
static bool is_eval_loop(const struct merge *merge, size_t i)
{
        const struct python *python = merge->python;
        const struct runtime_sample *sample = merge->sample;

        if (is_within(python->eval_loop, &sample->frames[i]))
                return true;
        if (i + 1 == sample->n_frames || !is_within(python->text, &sample->frames[i]))
                return false;

        uint64_t n_bytes = frame_bytes(sample, i);

        return (n_bytes == 0 || n_bytes >= python->eval_frame_bytes) &&
               is_call_site(python, sample->frames[i + 1].pc);
}

/* Takes the raw frames up to this one. */
static void add_python_frames(struct merge *merge, size_t end)
{
        for (; merge->next_raw < end && !chain_is_full(merge->chain); merge->next_raw++)
                if (merge->raw->frames[merge->next_raw].code != 0)
                        python_add_frame(merge->python, merge->target, &merge->raw->frames[merge->next_raw],
                                         merge->chain);
}

/* The entry that ends the next call of the eval loop, or else the number of entries. */
static size_t end_of_call(const struct merge *merge)
{
        size_t i = merge->next_raw;

        while (i < merge->n_raw && merge->raw->frames[i].code != 0)
                i++;
        return i;
}

static bool runs_call(const struct merge *merge, size_t i, size_t end)
{
        uint64_t sp = merge->sample->frames[i].sp, n_bytes = frame_bytes(merge->sample, i);

        if (end == merge->n_raw || n_bytes == 0)
                return is_eval_loop(merge, i) && !is_in_prologue(merge, i);

        uint64_t address = merge->raw->frames[end].stack_address;

        /* The second is for a call whose native frame was missed, so that it does not hold up the rest. */
        return address - sp < n_bytes || (address < sp && is_eval_loop(merge, i));
}

/* Since 3.11, each call has left the address of a variable in its native frame. */
static void add_by_address(struct merge *merge, size_t i, size_t *end)
{
        while (merge->next_raw < merge->n_raw && runs_call(merge, i, *end)) {
                /* The variable may still point to the frame of an earlier call. */
                if (is_in_prologue(merge, i) && *end == merge->next_raw + 1)
                        merge->next_raw++;
                add_python_frames(merge, *end);
                merge->next_raw = MIN(*end + 1, merge->n_raw);
                *end = end_of_call(merge);
                if (frame_bytes(merge->sample, i) == 0)
                        break;
        }
}

/* Whether the innermost call of the eval loop has yet to link its frame, or has unlinked it. */
static bool is_between_frames(const struct merge *merge, size_t i)
{
        uint64_t n_bytes = frame_bytes(merge->sample, i);

        /* The frame of a caller would be executing. */
        if (!merge->raw->is_executing)
                return false;
        if (merge->raw->cframe != 0 && n_bytes > 0 && merge->raw->cframe - merge->sample->frames[i].sp >= n_bytes)
                return true;
        return is_in_prologue(merge, i) || (n_bytes > 0 && n_bytes < merge->python->eval_frame_bytes);
}

/* Before 3.11, each call runs one frame. Only the innermost may differ: it has none at its start and its end, and
 * throw() links generators that are not running. So if both lists are whole, they are matched from the outside. */
static size_t count_innermost_frames(const struct merge *merge, size_t innermost)
{
        size_t n_outer_calls = 0;

        if (!merge->sample->is_complete || !merge->raw->is_complete)
                return !is_between_frames(merge, innermost);
        for (size_t i = innermost + 1; i < merge->sample->n_frames; i++)
                n_outer_calls += is_eval_loop(merge, i);
        return n_outer_calls <= merge->n_raw ? merge->n_raw - n_outer_calls : !is_between_frames(merge, innermost);
}

static void add_by_count(struct merge *merge, size_t i, size_t *n_calls)
{
        if (!is_eval_loop(merge, i))
                return;

        size_t n_frames = (*n_calls)++ == 0 ? count_innermost_frames(merge, i) : 1;

        add_python_frames(merge, MIN(merge->next_raw + n_frames, merge->n_raw));
}

static bool has_more_frames(const struct merge *merge)
{
        for (size_t i = merge->next_raw; i < merge->n_raw; i++)
                if (merge->raw->frames[i].code != 0)
                        return true;
        return false;
}

static bool python_read(void *state, struct target *target, const struct runtime_sample *sample,
                        struct chain *chain)
{
        static const struct python_raw_frames no_frames = { .is_complete = true };
        const size_t head_bytes = offsetof(struct python_raw_frames, frames);
        struct merge merge = { .python = state, .target = target, .sample = sample, .chain = chain };
        bool has_frames = sample->raw_frames_bytes >= head_bytes;
        size_t n_calls = 0;

        merge.raw = has_frames ? sample->raw_frames : &no_frames;
        if (has_frames)
                merge.n_raw = MIN((sample->raw_frames_bytes - head_bytes) / sizeof(struct python_raw_frame),
                                  PYTHON_RAW_FRAMES_MAX);
        /* Here the link to the callers may not have been written yet, and has led astray. */
        if (is_in_prologue(&merge, 0) && !merge.raw->is_complete && merge.n_raw < PYTHON_RAW_FRAMES_MAX)
                merge.n_raw = 0;
        learn_call_sites(merge.python, sample);

        size_t end = end_of_call(&merge);

        for (size_t i = 0; i < sample->n_frames; i++) {
                if (merge.python->layout.minor_version >= 11)
                        add_by_address(&merge, i, &end);
                else
                        add_by_count(&merge, i, &n_calls);
                /* What is left of the native frames would seem to have called the last Python frame. */
                if (!merge.raw->is_complete && merge.n_raw > 0 && merge.next_raw == merge.n_raw)
                        return false;
                chain_add_native(chain, &sample->frames[i]);
        }

        /* These are beyond the copy of the stack. */
        bool is_complete = sample->is_complete && merge.raw->is_complete && !has_more_frames(&merge);

        add_python_frames(&merge, merge.n_raw);
        return is_complete;
}

static int python_attach(void *state, struct target *target, const struct runtime_binary *binary,
                         struct attachment *ret)
{
        struct python *python = state;
        int r = python_find_layout(target, binary, ret, &python->layout);

        if (r < 0)
                return r;
        python->unicode_type = runtime_binary_symbol(binary, "PyUnicode_Type").address;
        python->bytes_type = runtime_binary_symbol(binary, "PyBytes_Type").address;
        python->eval_loop = runtime_binary_symbol(binary, runtime_names[RUNTIME_PYTHON].symbol);
        python->text = runtime_binary_text(binary);

        _Static_assert(sizeof(python->layout) <= sizeof(ret->layout), "the layout fits");
        memcpy(ret->layout, &python->layout, sizeof(python->layout));
        ret->has_layout = true;
        return 0;
}

const struct runtime_reader python_reader = {
        .state_bytes = sizeof(struct python),
        .attach = python_attach,
        .read = python_read,
};
