#include "stream/language-frames.h"
#include "rings/trim.h"

/* Each call from native code into a runtime that unwinds itself takes one. */
#define ROUNDS_MAX 16U

_Static_assert(UNWOUND_FRAMES_MAX <= CHAIN_MAX_FRAMES, "The helper has room for any chain");

struct language_frames {
        struct chain_request *request; /* NULL once the chain has ended */
        struct binary *functions;
        ARRAY(uint64_t) chain;
        uint32_t max_frames, n_rounds;
        bool has_taken_request, is_complete;
};

static struct chain_request *start_request(struct runtime_process *process, struct frames_sample *head,
                                           const struct unwind_sample *unwound, const void *raw_frames)
{
        head->n_frames = (uint32_t)unwound->details->count;
        return runtimes_read(process, head, unwound->details->frames, raw_frames, unwound->stack);
}

struct language_frames *language_frames_begin(struct runtime_process *process, const struct sample *sample,
                                              const struct unwind_sample *unwound, bool is_complete,
                                              size_t max_frames)
{
        struct frames_sample head = { .time_ns = sample->time_ns,
                                      .stack_start = unwound->details->frames[0].sp,
                                      .raw_frames_bytes = record_raw_frames_bytes(sample->record),
                                      .stack_bytes = (uint32_t)(unwound->stack_bytes / 8 * 8),
                                      .max_frames = (uint32_t)max_frames,
                                      .is_complete = is_complete };

        memcpy(head.registers, unwound->registers,
               (size_t)__builtin_popcountll(unwind_register_mask(UNWIND_ARCH_NATIVE)) * sizeof(uint64_t));
        struct chain_request *request =
                start_request(process, &head, unwound,
                              (const uint8_t *)sample->record + sample->record->size - head.raw_frames_bytes);
        struct language_frames *frames = request ? malloc(sizeof(*frames)) : NULL;
        if (frames)
                *frames = (struct language_frames){ .request = request, .max_frames = head.max_frames };
        else
                chain_request_unref(request);
        return frames;
}

static bool extend(struct language_frames *frames, const uint64_t *addresses, size_t count)
{
        for (size_t i = 0; i < count; i++)
                if (array_append(&frames->chain, addresses[i]) < 0)
                        return false;
        return true;
}

/* Returns whether the chain goes on in native code. */
static bool take_request(struct language_frames *frames)
{
        const struct chain_request *request = frames->request;
        const struct frames_chain *chain = request->chain;

        /* One mapping cannot have two tables. */
        if (!chain || chain->end == CHAIN_END_UNREAD ||
            (frames->functions && frames->functions != request->functions) ||
            !extend(frames, chain->frames, chain->n_frames))
                return false;

        frames->functions = frames->functions ?: binary_ref(request->functions);
        frames->is_complete = chain->end == CHAIN_END_COMPLETE;
        return chain->end == CHAIN_END_RESUME && frames->chain.count < frames->max_frames;
}

static bool has_generated_code(const struct unwind_details *details)
{
        for (size_t i = 0; i < details->count; i++)
                if (!details->frames[i].has_table)
                        return true;
        return false;
}

/* Gives the next request, if it takes one. False while it waits for an unwind table. */
static bool resume(const struct unwinder *unwinder, struct item *item, uint64_t now_ns, struct chain_request **ret)
{
        struct language_frames *frames = item->language_frames;
        const struct frames_sample *sample = frames->request->sample;
        struct unwind_frame found[UNWOUND_FRAMES_MAX];
        struct unwind_details details = { found, 0 };
        const struct unwind_sample input = { .arch = UNWIND_ARCH_NATIVE,
                                             .registers = sample->registers,
                                             .stack = frames_sample_stack(sample),
                                             .stack_bytes = sample->stack_bytes,
                                             .from = &frames->request->chain->resume,
                                             .details = &details };
        uint64_t addresses[UNWOUND_FRAMES_MAX];
        struct native_chain native = { addresses, .max_frames = frames->max_frames - frames->chain.count };

        enum table_state state = unwind_native(unwinder->tables, item, &input, now_ns, &native);
        if (state != TABLE_READY)
                return state != TABLE_COMING;

        if (!has_generated_code(&details)) {
                frames->is_complete =
                        extend(frames, addresses, native.n_frames) && native.outcome == UNWIND_COMPLETE;
                return true;
        }

        struct runtime_process *process =
                runtimes_follow(unwinder->runtimes, &item->view, item->sample.time_ns, now_ns);
        struct frames_sample head = *sample;
        head.max_frames = (uint32_t)native.max_frames;
        head.is_complete = native.outcome == UNWIND_COMPLETE;
        head.is_resumed = true;
        if (process && ++frames->n_rounds < ROUNDS_MAX)
                *ret = start_request(process, &head, &input, frames_sample_raw_frames(sample));
        return true;
}

bool language_frames_advance(const struct unwinder *unwinder, struct item *item, uint64_t now_ns)
{
        struct language_frames *frames = item->language_frames;
        struct chain_request *next = NULL;

        if (!frames->request || !frames->request->is_done)
                return !frames->request;

        frames->has_taken_request = frames->has_taken_request || take_request(frames);
        if (frames->has_taken_request && !resume(unwinder, item, now_ns, &next))
                return false;

        chain_request_unref(frames->request);
        frames->request = next;
        frames->has_taken_request = false;
        return !next;
}

/* A copy of the sample in the room, whose user frames are the chain's. False if that does not fit into a record. */
static bool splice_chain(const struct sample *sample, const struct language_frames *frames, uint64_t *room,
                         struct sample *ret)
{
        const uint64_t *words = (const uint64_t *)sample->record, *rest = sample->frames + sample->n_frames;
        size_t first = (size_t)(sample->frames - words), n_kernel_frames = count_kernel_frames(sample);
        size_t n_frames = n_kernel_frames + 1 + frames->chain.count + !frames->is_complete;
        size_t rest_bytes = sample->record->size - (size_t)(rest - words) * sizeof(*words);
        size_t n_bytes = (first + n_frames) * sizeof(*words) + rest_bytes;

        if (n_bytes > RECORD_MAX_BYTES)
                return false;

        uint64_t *next = mempcpy(room, words, (first + n_kernel_frames) * sizeof(*words));
        *next++ = PERF_CONTEXT_USER;
        next = mempcpy(next, frames->chain.items, frames->chain.count * sizeof(*words));
        if (!frames->is_complete)
                *next++ = CHAIN_TRUNCATED;
        memcpy(next, rest, rest_bytes);
        room[first - 1] = n_frames;

        struct sample_head *head = (struct sample_head *)room;
        head->header.size = (uint16_t)n_bytes;
        if (!record_in_kernel(&head->header) && address_is_language_frame(frames->chain.items[0]))
                head->ip = frames->chain.items[0];

        *ret = *sample;
        ret->record = &head->header;
        ret->ip = head->ip;
        ret->frames = room + first;
        ret->n_frames = (uint32_t)n_frames;
        ret->cgroup_offset += (uint32_t)n_bytes - sample->record->size;
        if (sample->counters.values)
                ret->counters.values = room + (sample->counters.values - words);
        if (sample->branches)
                ret->branches = (const void *)(next + ((const uint64_t *)sample->branches - rest));
        return true;
}

void language_frames_deliver(struct recorder *recorder, struct item *item)
{
        _cleanup_free_ struct language_frames *frames = TAKE_PTR(item->language_frames);
        uint64_t room[RECORD_MAX_BYTES / sizeof(uint64_t)];
        struct item whole = *item;

        if (frames->request && frames->request->is_done && !frames->has_taken_request)
                (void)take_request(frames);

        const struct mapping mapping = { .start = LANGUAGE_FRAMES_START,
                                         .end = LANGUAGE_FRAMES_END,
                                         .prot = PROT_READ | PROT_EXEC,
                                         .flags = MAP_PRIVATE,
                                         .binary = frames->functions };
        whole.view.user.maps = maps_ref(item->view.user.maps);
        whole.view.serial = 0;
        if (frames->is_complete || item->stack == STACK_COMPLETE || item->stack == STACK_NO_TABLE)
                whole.stack = frames->is_complete ? STACK_COMPLETE : STACK_TRUNCATED;

        bool has_chain = frames->functions && frames->chain.count > 0 &&
                         maps_insert(&whole.view.user.maps, &mapping) >= 0 &&
                         splice_chain(&item->sample, frames, room, &whole.sample);
        recorder_deliver(recorder, has_chain ? &whole : item);

        maps_unref(whole.view.user.maps);
        chain_request_unref(frames->request);
        binary_unref(frames->functions);
        array_done(&frames->chain);
}
