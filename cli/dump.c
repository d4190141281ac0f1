#include "client/store.h"
#include "files/cut-file.h"
#include "files/draft.h"
#include "files/scratch.h"
#include "query/filtered.h"
#include "query/notes.h"
#include "query/when.h"
#include "verbs.h"

#include <inttypes.h>
#include <perfrec/cut.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <signal.h>

#define DEFAULT_OUTPUT "perf.data"
#define DEFAULT_BUNDLE "perf" BUNDLE_SUFFIX

/* The file of one boot. */
struct piece {
        struct draft draft;
        struct cut_result result;
        const char *host;
        struct strings notes;
};

struct dump {
        struct query query;
        struct cut cut;
        struct symbolizer_options symbols, filter_symbols;
        struct symbolizer *symbolizer, *filter_symbolizer;
        struct progress progress;
        const char *output;
        bool bundle;
        size_t n_problems;
        ARRAY(struct piece) pieces;
};

/* A signal handler can reach nothing else. */
static atomic_bool interrupted; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

static void piece_done(struct piece *piece)
{
        draft_done(&piece->draft);
        cut_result_done(&piece->result);
        strings_done(&piece->notes);
}

static void dump_done(struct dump *dump)
{
        ARRAY_FOREACH(piece, &dump->pieces)
                piece_done(piece);
        array_done(&dump->pieces);
        symbolizer_free(dump->symbolizer);
        symbolizer_free(dump->filter_symbolizer);
        query_done(&dump->query);
}

static int take_option(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct dump *dump = context;

        if (streq(flag->name, "output"))
                return flag_set_text(&dump->output, flag, value, error);
        return flag_set_true(&dump->bundle, flag, value, error);
}

static const struct flag dump_flags[] = {
        { "output", 'o', "FILE", "where to write, or - for standard output (" DEFAULT_OUTPUT ")", take_option },
        { "bundle", 0, NULL, "write a tar.zst that also has the symbols (" DEFAULT_BUNDLE ")", take_option },
        { 0 },
};

static void note_interruption(_unused_ int signal)
{
        atomic_store(&interrupted, true);
}

/* So that no draft is left behind. A signal that is ignored, as under nohup, stays so. */
static void catch_signals(void)
{
        static const int signals[] = { SIGINT, SIGTERM, SIGHUP };
        struct sigaction before;

        for (size_t i = 0; i < ELEMENTSOF(signals); i++)
                if (sigaction(signals[i], NULL, &before) >= 0 && before.sa_handler != SIG_IGN)
                        sigaction(signals[i], &(struct sigaction){ .sa_handler = note_interruption }, NULL);
        signal(SIGXFSZ, SIG_IGN);
}

static int add_notes(const struct dump *dump, int fd, struct piece *piece)
{
        const struct cut_result *result = &piece->result;

        if (filtered_add_count(&piece->notes, &dump->query.selection, result->n_samples,
                               result->n_samples + result->n_refused) < 0)
                return -ENOMEM;
        if (result->n_clock_steps > 0 &&
            strings_add(&piece->notes, "The wall clock stepped in this time; perfrec follows that, but other "
                                       "readers misdate what comes after") < 0)
                return -ENOMEM;
        return notes_add_file(&piece->notes, &dump->query, fd, dump->symbolizer, &interrupted);
}

static bool has_match(const struct cut_result *result, const struct selection *selection)
{
        if (result->n_samples + result->n_stalls > 0)
                return true;
        if (selection_filters_functions(selection))
                return false;
        /* Nobody knows whose a lost sample was, so losses alone do not show that a filter matches. */
        if (result->n_lost > 0 && !selection_filters_tasks(selection))
                return true;
        return result->has_vitals && selection->events.count == 0 && cpuset_count(&selection->cpus) == 0;
}

/* Returns 0 if the boot has nothing that was selected, and else 1. */
static int write_piece(const struct dump *dump, const struct cut *cut, const char *target, struct piece *piece,
                       struct error *error)
{
        _cleanup_close_ int scratch_fd = dump->bundle ? scratch_file_open(error) : -1;
        int fd = dump->bundle ? scratch_fd : piece->draft.fd;

        int r = fd < 0 ? fd : profile_cut_write(cut, dump->filter_symbolizer, fd, &piece->result, error);
        if (r < 0)
                return r == -ENODATA ? 0 : r;
        if (!has_match(&piece->result, &dump->query.selection))
                return 0;
        if (add_notes(dump, fd, piece) < 0)
                return error_no_memory(error);
        if (atomic_load(&interrupted))
                return error_set(error, -ECANCELED, "Interrupted");
        if (!dump->bundle)
                return 1;

        r = bundle_write(&(struct bundle_order){ fd, target, &dump->query.symbol_folders, dump->symbolizer,
                                                 &piece->notes, &interrupted },
                         piece->draft.fd, error);
        piece->result.file_bytes = (uint64_t)lseek(piece->draft.fd, 0, SEEK_END);
        return r < 0 ? r : 1;
}

/* Adds a piece if the boot has something that was selected. */
static int cut_boot(struct dump *dump, const struct replay_part *part, const char *target, struct error *error)
{
        _cleanup_(piece_done) struct piece piece = { .draft.fd = -1, .host = part->inputs->host };
        struct inputs *inputs = &dump->query.inputs;
        struct cut cut = dump->cut;

        cut.parts = part;
        cut.n_parts = 1;
        int r = draft_open(&piece.draft, target, error);
        if (r >= 0)
                r = write_piece(dump, &cut, target, &piece, error);
        if (r < 0)
                return r;

        ARRAY_FOREACH(problem, &piece.result.problems)
                log_warning(0, "Read only a part of %s", *problem);
        dump->n_problems += piece.result.problems.count;
        if (piece.result.end_ns > piece.result.start.sample_ns)
                inputs->newest_wall_ns = MAX(inputs->newest_wall_ns, piece.result.end_wall_ns);
        if (r == 0)
                return 0;

        /* There may be more boots than a process may have descriptors. */
        if (piece.draft.path && close(TAKE_FD(piece.draft.fd)) < 0)
                return error_set(error, -errno, "Cannot write %s: %m", target);
        if (array_append(&dump->pieces, piece) < 0)
                return error_no_memory(error);
        piece = (struct piece){ .draft.fd = -1 };
        return 0;
}

static int compare_pieces(const void *left, const void *right)
{
        const struct piece *a = left, *b = right;
        uint64_t a_ns = a->result.start.wall_ns, b_ns = b->result.start.wall_ns;

        return a_ns != b_ns ? (a_ns > b_ns) - (a_ns < b_ns) : strcmp(a->host, b->host);
}

static void report_piece(const struct piece *piece, const char *target, bool with_host)
{
        const struct cut_result *result = &piece->result;
        const char *span =
                PATH_FORMAT(", %s to %s", FORMAT_WHEN(result->start.wall_ns), FORMAT_WHEN(result->end_wall_ns));

        log_info("Wrote %s: %" PRIu64 " samples, %" PRIu64 " lost, %s%s%s%s",
                 streq(target, "-") ? "standard output" : target, result->n_samples, result->n_lost,
                 FORMAT_SIZE(result->file_bytes),
                 result->start.wall_ns > 0 && result->start.sample_ns > 0 ? span : "",
                 with_host && *piece->host ? ", of " : "", with_host ? piece->host : "");
        notes_log(&piece->notes);
}

static char *piece_name(const struct dump *dump, const char *target, size_t index, char name[static PATH_MAX])
{
        return dump->pieces.count == 1 ? path_format(name, "%s", target)
                                       : path_format(name, "%s.%zu", target, index + 1);
}

static int publish(struct dump *dump, const char *target, struct error *error)
{
        const char *old = PATH_FORMAT("%s.old", target);
        size_t count = dump->pieces.count;
        char name[PATH_MAX];
        int r = 0;

        if (count > 1 && target_is_stream(target))
                return error_set(error, -EINVAL,
                                 "The samples are of %zu boots, and each needs a file; name one with -o", count);
        for (size_t i = 0; r >= 0 && i < count; i++)
                r = query_check_target(&dump->query, piece_name(dump, target, i, name), error);
        /* As perf record does, since nobody asked for that file to be replaced. */
        if (r >= 0 && !dump->output && count == 1)
                r = query_check_target(&dump->query, old, error);
        if (r >= 0 && !dump->output && count == 1 && rename(target, old) < 0 && errno != ENOENT)
                r = error_set(error, -errno, "Cannot rename %s to %s: %m", target, old);
        if (r < 0)
                return r;

        if (count > 1)
                log_info("The samples are of %zu boots, and each gets a file", count);
        if (!dump->bundle)
                cut_note_pipe(target);
        array_sort(&dump->pieces, compare_pieces);
        for (size_t i = 0; i < count; i++) {
                struct piece *piece = &dump->pieces.items[i];

                r = draft_publish(&piece->draft, piece_name(dump, target, i, name), error);
                if (r < 0)
                        return r;
                report_piece(piece, name, count > 1);
        }
        return 0;
}

static int run(struct dump *dump, struct error *error)
{
        const struct inputs *inputs = &dump->query.inputs;
        const char *target = dump->output ?: (dump->bundle ? DEFAULT_BUNDLE : DEFAULT_OUTPUT);

        /* Whoever opens a bundle has only what is in it. */
        dump->symbols =
                (struct symbolizer_options){ .folders = dump->query.symbol_folders,
                                             .sources = dump->bundle ? SYMBOLS_FOR_BUNDLE : SYMBOLS_ON_MACHINE,
                                             .no_inline = true,
                                             .no_demangle = true };
        if (symbolizer_new(&dump->symbols, &dump->symbolizer) < 0)
                return error_no_memory(error);
        /* The same samples are to be kept as by a report. */
        dump->filter_symbols.folders = dump->query.symbol_folders;
        if (selection_filters_functions(&dump->query.selection) &&
            symbolizer_new(&dump->filter_symbols, &dump->filter_symbolizer) < 0)
                return error_no_memory(error);

        catch_signals();
        int r = query_check_target(&dump->query, target, error);
        for (size_t first = 0, count; r >= 0 && inputs->items && first < inputs->count; first += count) {
                count = inputs_count_boot(inputs, first);
                r = cut_boot(dump, &(struct replay_part){ inputs->items + first, count, &dump->query.selection },
                             target, error);
        }
        if (r >= 0)
                r = dump->pieces.count > 0 ? publish(dump, target, error)
                                           : query_explain_nothing(&dump->query, error);
        if (r < 0)
                return r;
        return dump->n_problems + inputs->problems.count > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* A file that was saved earlier may still have its symbols in this machine's store. */
static int add_own_symbols(struct dump *dump, const struct cli *cli, struct error *error)
{
        _cleanup_free_ char *store = NULL;

        if (client_find_store(cli, &store, error) < 0)
                return 0;
        return symbol_folders_add(&dump->query.symbol_folders, store) < 0 ? error_no_memory(error) : 0;
}

int verb_dump(struct cli *cli, struct error *error)
{
        _cleanup_(dump_done) struct dump dump = { .cut = { .cancel = &interrupted, .progress = &dump.progress },
                                                  .progress.label = "Reading samples" };
        const struct verb_usage usage = {
                .synopsis = "perfrec dump [OPTION]... [FILE|FOLDER]...",
                .summary = "Saves the selected samples of the store, or of these files, as one perf.data file.",
                .groups = (const struct flag_group[]){ { "Selection", query_flags, &dump.query },
                                                       { "Output", dump_flags, &dump },
                                                       { "Format", cut_flags, &dump.cut },
                                                       { 0 } },
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;

        r = query_find_inputs(&dump.query, cli, cli->operands, cli->n_operands, error);
        if (r >= 0 && dump.query.n_operands > 0)
                r = add_own_symbols(&dump, cli, error);
        return r < 0 ? r : run(&dump, error);
}
