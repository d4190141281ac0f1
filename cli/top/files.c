#include "top/files.h"

#include "client/store.h"

#include <libgen.h>
#include <perfrec/file.h>
#include <perfrec/own-record.h>

/* A folder's time is coarse, so a second change soon after the first may leave it as it is. */
#define FOLDER_SETTLES_NS (20 * NS_PER_MS)
/* Between two files of a recording, none may be open. */
#define ROTATION_MAX_NS NS_PER_S

static bool all_are_folders(const struct cli *cli)
{
        struct stat status;

        for (size_t i = 0; i < cli->n_operands; i++)
                if (streq(cli->operands[i], "-") || stat(cli->operands[i], &status) < 0 || !S_ISDIR(status.st_mode))
                        return false;
        return true;
}

/* The store may get its folder of symbols only later. */
static int take_symbol_folders(struct top_files *files)
{
        struct strings *folders = &files->profiling.symbols.folders;

        ARRAY_FOREACH(folder, &files->found.symbol_folders)
                if (!strings_contain(folders, *folder)) {
                        symbolizer_free(TAKE_PTR(files->profiling.symbolizer));
                        if (strings_add(folders, *folder) < 0)
                                return -ENOMEM;
                }
        return files->profiling.symbolizer
                       ? 0
                       : symbolizer_new(&files->profiling.symbols, &files->profiling.symbolizer);
}

static void take_inputs(struct top_files *files, struct inputs *inputs)
{
        inputs_done(&files->found.inputs);
        files->found.inputs = TAKE_STRUCT(*inputs);
        files->extent =
                (struct time_span){ files->found.inputs.oldest_wall_ns, files->found.inputs.newest_wall_ns };

        /* A descriptor would keep the space that retention wants to free. */
        ARRAY_FOREACH(input, &files->found.inputs)
                if (files->in_folders)
                        closep(&input->fd);
}

/* Not every file says where it ends. */
static int measure_named_files(struct top_files *files, struct error *error)
{
        _cleanup_(timeline_done) struct timeline timeline = { 0 };
        size_t n_without = 0;
        bool ends_known = true;

        ARRAY_FOREACH(input, &files->found.inputs) {
                n_without += input->clock.wall_ns == 0;
                ends_known &= input->start_ns > 0 && input->end_ns != TIME_NEVER;
        }
        if (n_without > 0 && n_without < files->found.inputs.count)
                return error_set(error, -ENODATA, "Only some of the files have a wall clock; name one kind");
        files->lacks_wall_clock = n_without > 0;
        if (ends_known && !files->lacks_wall_clock)
                return 0;

        int r = top_files_read_timeline(files, (struct time_span){ 0 }, READ_CPU, NULL, &timeline, error);
        files->extent = timeline.coverage.extent;
        return r;
}

static void find_open_file(struct top_files *files)
{
        uint64_t now_ns = clock_read_ns(CLOCK_REALTIME);

        files->recording = files->recording && files->extent.until_ns + ROTATION_MAX_NS > now_ns;
        ARRAY_FOREACH(input, &files->found.inputs) {
                struct stat status;

                input->flushed_ns = 0;
                if (!input->ours || !input_is_being_written(input, &status))
                        continue;

                /* An idle machine writes nothing, so the last record does not tell how far the file reaches. */
                input->flushed_ns = input->clock.sample_ns + saturating_sub(now_ns, input->clock.wall_ns);
                files->missed |= input->identity != files->open_identity &&
                                 clock_pair_to_wall(input->clock, input->start_ns) < files->read_until_ns;
                files->open_identity = input->identity;
                files->recording = true;
                files->written_ns = timespec_to_ns(status.st_mtim);
                files->paused = strings_value(&input->facts, FACT_PAUSED);
                files->extent.until_ns = now_ns;
        }
}

int top_files_open(struct top_files *files, struct time_span *ret_window, struct error *error)
{
        struct query *query = &files->profiling.query;
        struct selection *selection = &query->selection;
        struct time_span window = { selection->since_wall_ns, selection->until_wall_ns };

        /* This first search checks the window. Of a folder, it need only find the ends. */
        files->in_folders = all_are_folders(files->cli);
        query->now_wall_ns = query->now_wall_ns ?: clock_read_ns(CLOCK_REALTIME);
        if (window.until_ns == 0 || window.until_ns > window.since_ns) {
                selection->since_wall_ns = files->in_folders ? (window.until_ns ?: query->now_wall_ns) - 1 : 0;
                selection->until_wall_ns = files->in_folders ? window.until_ns : 0;
        }
        int r = profiling_find(&files->profiling, files->cli, error);
        if (r >= 0 && files->cli->n_operands == 0)
                r = client_find_store(files->cli, &files->store, error);
        if (r < 0)
                return r;

        selection->since_wall_ns = selection->until_wall_ns = 0;
        const struct inputs *inputs = &query->inputs;
        bool ruled_out = inputs->other_hosts.count + inputs->other_recordings.count > 0 || inputs->has_wanted_host;
        if (inputs->count == 0 && (!files->in_folders || (ruled_out && !inputs->has_wanted_labels)))
                return query_explain_nothing(query, error);
        take_inputs(files, &query->inputs);
        if (take_symbol_folders(files) < 0)
                return error_no_memory(error);
        if (files->in_folders)
                find_open_file(files);
        else if ((r = measure_named_files(files, error)) < 0)
                return r;
        if (files->lacks_wall_clock && (window.since_ns > 0 || window.until_ns > 0))
                return error_set(
                        error, -ENODATA,
                        "The files have no wall clock to select a time by; perf record stores one with -k");
        *ret_window = window;
        return 0;
}

/* When the folder of the newest file last got or lost a name, or 0. */
static uint64_t read_folder_time(const struct inputs *inputs)
{
        const struct input *newest = NULL;
        struct stat status;

        ARRAY_FOREACH(input, inputs)
                if (!newest || input->clock.wall_ns >= newest->clock.wall_ns)
                        newest = input;
        return newest && stat(dirname(PATH_FORMAT("%s", newest->path)), &status) >= 0
                       ? timespec_to_ns(status.st_mtim)
                       : 0;
}

/* As an operand, the store is searched without a word to the daemon. */
static int search(struct top_files *files, struct time_span span, struct error *error)
{
        struct query query = { .selection = files->profiling.query.selection };
        const struct cli *cli = files->cli;
        uint64_t began_ns = clock_read_ns(CLOCK_REALTIME);

        query.selection.since_wall_ns = span.since_ns;
        query.selection.until_wall_ns = span.until_ns == TIME_NEVER ? 0 : span.until_ns;
        int r = files->store ? query_find_inputs(&query, cli, &files->store, 1, error)
                             : query_find_inputs(&query, cli, cli->operands, cli->n_operands, error);
        if (r >= 0) {
                take_inputs(files, &query.inputs);
                strings_done(&files->found.symbol_folders);
                files->found.symbol_folders = TAKE_STRUCT(query.symbol_folders);
                files->searched = span;

                uint64_t changed_ns = read_folder_time(&files->found.inputs);
                bool in_doubt = changed_ns + FOLDER_SETTLES_NS > began_ns && changed_ns < began_ns + NS_PER_MINUTE;
                files->folder_changed_ns = in_doubt ? 0 : changed_ns;
                r = take_symbol_folders(files) < 0 ? error_no_memory(error) : 0;
        }
        query.selection = (struct selection){ 0 };
        query_done(&query);
        return r;
}

int top_files_search(struct top_files *files, struct time_span span, struct error *error)
{
        if (!files->in_folders)
                return 0;

        if (span.since_ns < files->searched.since_ns || span.until_ns > files->searched.until_ns ||
            files->folder_changed_ns == 0 || files->folder_changed_ns != read_folder_time(&files->found.inputs)) {
                int r = search(files, span, error);
                if (r < 0)
                        return r;
        }
        find_open_file(files);
        return 0;
}

void top_files_done(struct top_files *files)
{
        query_done(&files->found);
        profiling_done(&files->profiling);
        free(files->store);
}

int top_part_init(struct top_part *part, struct top_files *files, const struct selection *selection,
                  struct time_span span, struct replay_bookmark *bookmark)
{
        *part = (struct top_part){ .selection = *selection };
        *(files->lacks_wall_clock ? &part->selection.since_ns : &part->selection.since_wall_ns) = span.since_ns;
        *(files->lacks_wall_clock ? &part->selection.until_ns : &part->selection.until_wall_ns) = span.until_ns;

        ARRAY_FOREACH(input, &files->found.inputs) {
                struct time_span window = input_window(input, &part->selection);

                if (window.since_ns >= input->end_ns || window.until_ns <= input->start_ns)
                        continue;
                if (array_append(&part->inputs, *input) < 0)
                        return -ENOMEM;
                part->inputs.items[part->inputs.count - 1].bookmark = bookmark;
        }
        part->replay = (struct replay_part){ part->inputs.items, part->inputs.count, &part->selection };
        if (bookmark)
                files->read_until_ns = span.until_ns;
        return 0;
}

void top_part_done(struct top_part *part)
{
        array_done(&part->inputs);
}

int top_files_read_timeline(struct top_files *files, struct time_span span, enum top_reading reading,
                            struct replay_bookmark *bookmark, struct timeline *ret, struct error *error)
{
        const struct timeline_options options = { .vitals = reading != READ_CPU,
                                                  .vitals_only = reading == READ_VITALS,
                                                  .runtime_frames = files->profiling.options.runtime_frames,
                                                  .cancel = files->cancel };
        _cleanup_(top_part_done) struct top_part part = { 0 };

        if (top_part_init(&part, files, &files->profiling.query.selection, span, bookmark) < 0)
                return error_no_memory(error);
        return timeline_build(&part.replay, &options, files->profiling.symbolizer, ret, error);
}
