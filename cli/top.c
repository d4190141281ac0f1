#include "top/top.h"
#include "verbs.h"

#include <locale.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <signal.h>
#include <sys/ioctl.h>

#define DEFAULT_COLUMNS 80U
#define DEFAULT_LINES 24U

/* A signal handler can reach nothing else. */
static atomic_bool interrupted; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

static const struct flag top_flags[] = {
        { "json", 0, NULL, "print the units and processes as JSON, and exit", flag_set_true },
        { 0 },
};

static void note_interruption(_unused_ int signal)
{
        atomic_store(&interrupted, true);
}

/* So that the terminal is restored. ncurses itself sees to that for Ctrl-Z. */
static void catch_signals(void)
{
        static const int signals[] = { SIGINT, SIGQUIT, SIGTERM, SIGHUP };

        for (size_t i = 0; i < ELEMENTSOF(signals); i++)
                sigaction(signals[i], &(struct sigaction){ .sa_handler = note_interruption }, NULL);
        signal(SIGXFSZ, SIG_IGN);
}

static size_t size_from(const char *variable, size_t otherwise)
{
        uint64_t size;

        return parse_u64(getenv(variable) ?: "", 10, &size) >= 0 && size > 0 ? size : otherwise;
}

static int print_screen(struct top *top, struct error *error)
{
        struct winsize size = { 0 };

        (void)ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
        _cleanup_(lines_done) struct lines lines = {
                .width = MIN(size_from("COLUMNS", size.ws_col ?: DEFAULT_COLUMNS), LINE_COLUMNS_MAX),
                .height = size_from("LINES", size.ws_row ?: DEFAULT_LINES),
        };

        if (top_draw(top, &lines, false) < 0)
                return error_no_memory(error);
        ARRAY_FOREACH(line, &lines.all)
                puts(line->text);
        return 0;
}

static int print_once(struct top *top, bool json, struct error *error)
{
        top->for_json = json;

        int r = top_read(top, false, error);
        if (r >= 0)
                r = top_read_strip(top, error);
        if (r >= 0 && json)
                top_print_json(top);
        else if (r >= 0)
                r = print_screen(top, error);
        return r < 0 ? r : top->n_problems > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int verb_top(struct cli *cli, struct error *error)
{
        /* No server may hold up the screen. */
        _cleanup_(top_done) struct top top = { .files = { .cli = cli,
                                                          .cancel = &interrupted,
                                                          .profiling.symbols = { .sources = SYMBOLS_ON_MACHINE,
                                                                                 .no_inline = true } } };
        struct profiling *profiling = &top.files.profiling;
        bool json = false;
        const struct verb_usage usage = {
                .synopsis = "perfrec top [OPTION]... [FILE|FOLDER]...",
                .summary = "Shows units, processes and functions in CPUs, and vital signs, live or at a past "
                           "time. The key ? lists the keys.",
                .groups = (const struct flag_group[]){ { "Selection", query_flags, &profiling->query },
                                                       { "Symbols", profiling_symbol_flags, profiling },
                                                       { "Output", top_flags, &json },
                                                       { 0 } },
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;

        setlocale(LC_CTYPE, "");
        _cleanup_close_ int keyboard_fd = json ? -ENOTTY : top_open_keyboard();
        r = top_start(&top, keyboard_fd >= 0, error);
        if (r < 0)
                return r;
        if (keyboard_fd < 0)
                return print_once(&top, json, error);

        catch_signals();
        r = top_run_terminal(&top, keyboard_fd, error);
        if (r != -EOPNOTSUPP)
                return r;
        const struct error why = *error;
        r = print_once(&top, false, error);
        fflush(stdout);
        log_info("%s", why.text);
        return r;
}
