/* Opens each input when its time has come, and lets the one that is furthest behind play. */
#include "input.h"
#include "source.h"

struct entry {
        const struct input *input;
        const struct selection *selection;
        uint64_t since_ns;
        size_t index;
};

struct replay {
        const struct replay_handler *handler;
        struct strings *problems;
        struct error *error;
        ARRAY(struct entry) entries;
        size_t n_begun, n_playing;
        struct source *playing[REPLAY_MAX_OVERLAP];
};

static void replay_done(struct replay *replay)
{
        for (size_t i = 0; i < replay->n_playing; i++)
                replay_source_free(replay->playing[i]);
        array_done(&replay->entries);
}

static int compare_entries(const void *left, const void *right)
{
        const struct entry *a = left, *b = right;

        if (a->input->boot != b->input->boot)
                return a->input->boot < b->input->boot ? -1 : 1;
        if (a->since_ns != b->since_ns)
                return a->since_ns < b->since_ns ? -1 : 1;
        return (a->index > b->index) - (a->index < b->index);
}

static int list_entries(struct replay *replay, const struct replay_part *parts, size_t n_parts)
{
        size_t index = 0;

        for (const struct replay_part *part = parts; part < parts + n_parts; part++)
                for (size_t i = 0; i < part->n_inputs; i++, index++) {
                        struct time_span overlap = input_overlap(&part->inputs[i], part->selection);
                        struct entry entry = { &part->inputs[i], part->selection, overlap.since_ns, index };

                        if (overlap.since_ns <= overlap.until_ns && array_append(&replay->entries, entry) < 0)
                                return error_no_memory(replay->error);
                }
        array_sort(&replay->entries, compare_entries);
        return 0;
}

static int begin_next(struct replay *replay)
{
        const struct entry *entry = &replay->entries.items[replay->n_begun++];
        const struct replay_handler *handler = replay->handler;
        struct source *source;

        if (replay->n_playing == REPLAY_MAX_OVERLAP)
                return error_set(replay->error, -E2BIG, "More than %u files cover the same time",
                                 REPLAY_MAX_OVERLAP);
        int r = replay_source_open(entry->input, entry->selection, entry->index, handler, &source, replay->error);
        if (r <= 0)
                return r;

        replay_source_shown(source)->alone = replay->n_playing == 0;
        replay->playing[replay->n_playing++] = source;
        return handler->begin ? handler->begin(handler->context, replay_source_shown(source)) : 0;
}

static int end_source(struct replay *replay, size_t place)
{
        _cleanup_(replay_source_closep) struct source *source = replay->playing[place];
        const struct replay_handler *handler = replay->handler;
        const char *damage = replay_source_damage(source);

        replay->playing[place] = replay->playing[--replay->n_playing];
        if (damage &&
            strings_addf(replay->problems, "%s: %s", replay_source_shown(source)->input->path, damage) < 0)
                return error_no_memory(replay->error);
        return handler->end ? handler->end(handler->context, replay_source_shown(source)) : 0;
}

static int step(struct replay *replay)
{
        if (replay->n_playing == 0)
                return begin_next(replay);

        size_t first = 0;
        uint64_t limit_ns = TIME_NEVER;
        for (size_t i = 1; i < replay->n_playing; i++) {
                uint64_t time_ns = replay_source_time_ns(replay->playing[i]),
                         first_ns = replay_source_time_ns(replay->playing[first]);

                limit_ns = MIN(limit_ns, MAX(time_ns, first_ns));
                if (time_ns < first_ns)
                        first = i;
        }

        struct source *source = replay->playing[first];
        const struct entry *next = &replay->entries.items[replay->n_begun];
        if (replay->n_begun < replay->entries.count &&
            next->input->boot == replay_source_shown(source)->input->boot) {
                if (next->since_ns < replay_source_time_ns(source))
                        return begin_next(replay);
                limit_ns = MIN(limit_ns, next->since_ns);
        }

        int r = replay_source_play(source, limit_ns);
        return r == 0 ? end_source(replay, first) : r;
}

int replay_run(const struct replay_part *parts, size_t n_parts, const struct replay_handler *handler,
               struct strings *problems, struct error *error)
{
        _cleanup_(replay_done) struct replay replay = { .handler = handler, .problems = problems, .error = error };

        int r = list_entries(&replay, parts, n_parts);
        while (r >= 0 && (replay.n_playing > 0 || replay.n_begun < replay.entries.count))
                r = step(&replay);
        return r == -ENOMEM ? error_no_memory(error) : MIN(r, 0);
}
