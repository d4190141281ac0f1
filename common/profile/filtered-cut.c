/* A cut that keeps samples by their functions. A profile of the inputs comes first, since that reads each binary
 * once. The cut then finds the stacks among those of the profile. */
#include "build.h"
#include "events.h"

struct judge {
        struct profile_builder *builder;
        struct chains chains; /* the mark of each is what it matches, plus one */
        struct stack_copies copies;
};

static void judge_done(struct judge *judge)
{
        stack_copies_done(&judge->copies);
        chains_done(&judge->chains);
        profile_builder_freep(&judge->builder);
}

static int keeps_sample(void *context, const struct replay_source *source, const struct reader_record *record,
                        const struct view *view)
{
        struct judge *judge = context;
        struct profile_builder *builder = judge->builder;
        const struct file_event *event = &source->file->events.items[record->event];
        struct sample sample = record->sample;
        uint32_t index, stack;

        if (chains_bytes(&judge->chains) >= CHAINS_FULL_BYTES)
                chains_done(&judge->chains);
        if (stack_copies_unwind(&judge->copies, &event->attr, view, &sample) < 0 ||
            chains_add(&judge->chains, source->input, &event->attr, &sample, view, &index) < 0)
                return -ENOMEM;

        uint32_t *mark = &judge->chains.all.items[index].mark;
        if (*mark == 0) {
                if (profile_stacks_find(&builder->stacks, &judge->chains, index, &stack) < 0)
                        return -ENOMEM;
                *mark = function_filter_match(&builder->filter, &builder->profile, stack).all + 1U;
        }
        return function_filter_keeps(&builder->filter, *mark - 1, profile_event_state(event));
}

int profile_cut_write(const struct cut *cut, struct symbolizer *symbolizer, int fd, struct cut_result *ret,
                      struct error *error)
{
        if (cut->n_parts == 0 || !selection_filters_functions(cut->parts->selection))
                return cut_write(cut, fd, ret, error);

        const struct profile_options options = { .cancel = cut->cancel,
                                                 .parallel = true,
                                                 .progress = cut->progress };
        _cleanup_(judge_done) struct judge judge = {
                .builder = profile_builder_new(cut->parts->selection, &options, symbolizer),
                .chains.symbolizer = symbolizer,
        };
        struct cut filtered = *cut;
        if (!judge.builder)
                return error_no_memory(error);

        judge.copies.shared = &judge.builder->tables;
        filtered.filter = (struct cut_filter){ keeps_sample, &judge };
        int r = profile_builder_read(judge.builder, cut->parts, cut->n_parts, error);
        return r < 0 ? r : cut_write(&filtered, fd, ret, error);
}
