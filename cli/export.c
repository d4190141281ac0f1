#include "export/folded.h"
#include "export/rows.h"

#include "files/draft.h"
#include "query/filtered.h"
#include "query/notes.h"
#include "verbs.h"

#include <inttypes.h>
#include <perfrec/log.h>
#include <perfrec/pprof.h>
#include <perfrec/quantity.h>

static int export_pprof(const struct profiling *profiling, FILE *stream, struct error *error)
{
        int r = pprof_write(&profiling->profile, fileno(stream));
        return r < 0 ? error_set(error, r, "Cannot write the profile: %m") : 0;
}

/* Reads the inputs itself, one by one. Of the profile it fills only the problems and the loss. */
static int export_rows(struct profiling *profiling, FILE *stream, struct error *error)
{
        struct rows rows = {
                .selection = &profiling->query.selection,
                .symbolizer = profiling->symbolizer,
                .time = profiling->options.time,
                .runtime_frames = profiling->options.runtime_frames,
                .interval_ns = profiling->options.bucket_ns ?: ROWS_DEFAULT_INTERVAL_NS,
                .stream = stream,
                .problems = &profiling->profile.problems,
        };
        struct progress *progress = isatty(fileno(stream)) ? NULL : profiling->options.progress;
        int r = 0;

        progress_begin(progress, profiling->query.inputs.count);
        for (size_t i = 0; r >= 0 && !ferror(stream) && i < profiling->query.inputs.count; i++) {
                r = rows_write(&rows, &profiling->query.inputs.items[i], error);
                progress_add(progress, 1);
        }
        progress_end(progress);
        if (r < 0)
                return r;

        ARRAY_FOREACH(problem, rows.problems)
                log_warning(0, "Read only a part of %s", *problem);
        profiling->profile.lost_samples = rows.lost_samples;
        /* The explanation is to have the same names. */
        if (strings_extend(&profiling->query.symbol_folders, &profiling->symbols.folders) < 0 ||
            filtered_add_count(&profiling->notes, rows.selection, rows.kept_samples, rows.selected_samples) < 0)
                return error_no_memory(error);
        return rows.n_rows > 0 ? 0 : query_explain_nothing(&profiling->query, error);
}

static const struct format {
        const char *name;
        /* NULL for rows, which are not made from one profile. */
        int (*write)(const struct profiling *profiling, FILE *stream, struct error *error);
        bool is_detailed; /* keeps threads and addresses apart */
        bool binary;      /* not for a terminal */
} formats[] = {
        { .name = "folded", .write = export_folded },
        { .name = "pprof", .write = export_pprof, .is_detailed = true, .binary = true },
        { .name = "rows" },
};

struct export
{
        struct profiling profiling;
        const struct format *format;
        const char *output;
};

static void export_done(struct export *export)
{
        profiling_done(&export->profiling);
}

static int take_option(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct export *export = context;

        if (streq(flag->name, "output"))
                return flag_set_text(&export->output, flag, value, error);
        for (size_t i = 0; i < ELEMENTSOF(formats); i++)
                if (streq(formats[i].name, value)) {
                        export->format = &formats[i];
                        return 0;
                }
        return error_set(error, -EINVAL, "'%s' is no format; choose %s", value, flag->help);
}

static int take_interval(void *context, _unused_ const struct flag *flag, const char *value, struct error *error)
{
        uint64_t ns;

        if (parse_duration(value, &ns) < 0 || ns == 0 || ns % NS_PER_S != 0 || ns > NS_PER_DAY)
                return error_set(error, -EINVAL, "'%s' is not whole seconds from 1s to 1d, such as 10s or 5min",
                                 value);
        ((struct export *)context)->profiling.options.bucket_ns = ns;
        return 0;
}

static const struct flag export_flags[] = {
        { "format", 0, "FORMAT", "folded, pprof or rows", take_option },
        { "interval", 0, "TIME", "what rows are summed over (1min)", take_interval },
        { "output", 'o', "FILE", "where to write (standard output)", take_option },
        { 0 },
};

static int write_stream(struct export *export, FILE *stream, struct error *error)
{
        return export->format->write ? export->format->write(&export->profiling, stream, error)
                                     : export_rows(&export->profiling, stream, error);
}

static int write_file(struct export *export, struct error *error)
{
        _cleanup_(draft_done) struct draft draft = { .fd = -1 };

        int r = profiling_check_target(&export->profiling, export->output, error)
                        ?: draft_open_text(&draft, export->output, error);
        if (r >= 0)
                r = write_stream(export, draft.text, error);
        return r < 0 ? r : draft_publish(&draft, export->output, error);
}

int verb_export(struct cli *cli, struct error *error)
{
        _cleanup_(export_done) struct export export = { .output = "-" };
        struct profiling *profiling = &export.profiling;
        const struct verb_usage usage = {
                .synopsis = "perfrec export --format FORMAT [OPTION]... [FILE|FOLDER]...",
                .summary = "Converts the selected samples, with their symbols, for other tools.",
                .groups = (const struct flag_group[]){ { "Selection", query_flags, &profiling->query },
                                                       { "Weight", profiling_time_flags, profiling },
                                                       { "Symbols", profiling_symbol_flags, profiling },
                                                       { "Output", export_flags, &export },
                                                       { 0 } },
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;
        if (!export.format)
                return error_set(error, -EINVAL, "--format is missing; see --help");

        if (export.format->write && profiling->options.bucket_ns > 0)
                return error_set(error, -EINVAL, "--interval is only for --format rows");

        bool to_stdout = streq(export.output, "-");
        if (export.format->binary && to_stdout && isatty(STDOUT_FILENO))
                return error_set(error, -EINVAL, "Standard output is a terminal; name a file with -o");

        /* As the shipper makes them by default, so that a file that is also loaded by hand counts once. */
        if (!export.format->write && !profiling->inline_chosen)
                profiling->symbols.no_inline = true;
        profiling->options.threads = export.format->is_detailed;
        profiling->options.ignores_addresses = !export.format->is_detailed;

        r = export.format->write ? profiling_run(profiling, cli, error) : profiling_find(profiling, cli, error);
        if (r >= 0)
                r = to_stdout ? write_stream(&export, stdout, error) : write_file(&export, error);
        if (r < 0)
                return r;
        notes_log(&profiling->notes);
        if (profiling->profile.lost_samples > 0)
                log_warning(0, "%" PRIu64 " samples were lost in this window", profiling->profile.lost_samples);
        return profiling_exit_status(profiling);
}
