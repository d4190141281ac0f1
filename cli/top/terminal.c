/* The terminal, through ncurses, and the loop that waits for keys and for the next refresh. */
#include "top/top.h"

#include <curses.h>
#include <fcntl.h>
#include <perfrec/log.h>
#include <poll.h>
#include <signal.h>

#define ESCAPE_DELAY_MS 50
#define REDRAW ('L' & 0x1f)

struct terminal {
        SCREEN *screen;
        FILE *keyboard;
        int error_fd; /* standard error, while that is kept off the screen */
        attr_t styles[STYLE_COUNT];
};

int top_open_keyboard(void)
{
        if (!isatty(STDOUT_FILENO))
                return -ENOTTY;

        /* Standard input may carry the recording. */
        int fd = isatty(STDIN_FILENO) ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
                                      : open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NOCTTY);
        return fd < 0 ? -errno : fd;
}

static void terminal_done(struct terminal *terminal)
{
        if (terminal->screen) {
                endwin();
                delscreen(terminal->screen);
        }
        fclosep(&terminal->keyboard);
        if (terminal->error_fd >= 0)
                dup2(terminal->error_fd, STDERR_FILENO);
        closep(&terminal->error_fd);
}

static void choose_styles(attr_t styles[static STYLE_COUNT])
{
        const char *no_color = getenv("NO_COLOR");

        styles[STYLE_TITLE] = A_BOLD;
        styles[STYLE_HEADING] = styles[STYLE_SELECTED] = A_REVERSE;
        if ((no_color && *no_color) || !has_colors() || start_color() == ERR || use_default_colors() == ERR)
                return;

        init_pair(1, COLOR_CYAN, -1);
        init_pair(2, COLOR_RED, -1);
        init_pair(3, COLOR_GREEN, -1);
        init_pair(4, COLOR_MAGENTA, -1);
        styles[STYLE_BARS] = COLOR_PAIR(1);
        styles[STYLE_SIZES] = COLOR_PAIR(3);
        styles[STYLE_TROUBLE] = COLOR_PAIR(4);
        styles[STYLE_SELECTED] |= COLOR_PAIR(1);
        styles[STYLE_NOTE] = COLOR_PAIR(2);
}

/* What the log would say is among the screen's notes. */
static int silence_log(struct terminal *terminal)
{
        if (!isatty(STDERR_FILENO))
                return 0;

        _cleanup_close_ int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
        terminal->error_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3);
        return null_fd < 0 || terminal->error_fd < 0 || dup2(null_fd, STDERR_FILENO) < 0 ? -errno : 0;
}

static int terminal_open(struct terminal *terminal, int keyboard_fd, struct error *error)
{
        _cleanup_close_ int fd = fcntl(keyboard_fd, F_DUPFD_CLOEXEC, 3);

        terminal->keyboard = fd >= 0 ? fdopen(fd, "r") : NULL;
        if (!terminal->keyboard)
                return error_set(error, -errno, "Cannot read the keyboard: %m");
        TAKE_FD(fd);

        /* Otherwise $LINES and $COLUMNS would hide a resize. */
        use_tioctl(true);
        terminal->screen = newterm(NULL, stdout, terminal->keyboard);
        if (!terminal->screen || !tigetstr("cup"))
                return error_set(error, -EOPNOTSUPP, "A terminal of the type '%s' cannot show a live screen",
                                 getenv("TERM") ?: "");
        if (silence_log(terminal) < 0)
                return error_set(error, -errno, "Cannot keep the log off the screen: %m");

        cbreak();
        noecho();
        keypad(stdscr, true);
        nodelay(stdscr, true);
        set_escdelay(ESCAPE_DELAY_MS);
        curs_set(0);
        choose_styles(terminal->styles);
        return 0;
}

static int draw(const struct terminal *terminal, struct top *top)
{
        _cleanup_(lines_done) struct lines lines = { .width = MIN((size_t)MAX(COLS, 1), LINE_COLUMNS_MAX),
                                                     .height = (size_t)MAX(LINES, 1) };
        int row = 0;

        if (top_draw(top, &lines, true) < 0)
                return -ENOMEM;
        erase();
        ARRAY_FOREACH(line, &lines.all) {
                attr_t style = terminal->styles[line->style];

                attrset((int)style);
                if (style & A_REVERSE)
                        mvhline(row, 0, ' ' | style, COLS);
                mvaddstr(row++, 0, line->text);
        }
        standend();
        refresh();
        return 0;
}

static void say_reading(void)
{
        mvaddstr(LINES - 1, 0, "Reading; Ctrl-C quits");
        clrtoeol();
        refresh();
}

/* Returns a key, ERR after the time or a signal, or KEY_CLOSE once the terminal has gone. */
static int wait_for_key(const struct terminal *terminal, const struct top *top, uint64_t wait_ns)
{
        struct pollfd polled[] = { { .fd = fileno(terminal->keyboard), .events = POLLIN },
                                   { .fd = STDOUT_FILENO } };
        const struct timespec timeout = timespec_from_ns(wait_ns);
        sigset_t all, before;

        /* No signal may come between the look at what signals have caused and the wait. */
        sigfillset(&all);
        sigdelset(&all, SIGTTIN);
        pthread_sigmask(SIG_BLOCK, &all, &before);
        int key = getch();
        if (key == ERR && wait_ns > 0 && !atomic_load(top->files.cancel))
                ppoll(polled, ELEMENTSOF(polled), wait_ns == TIME_NEVER ? NULL : &timeout, &before);
        pthread_sigmask(SIG_SETMASK, &before, NULL);

        if ((polled[0].revents | polled[1].revents) & (POLLHUP | POLLERR | POLLNVAL))
                return KEY_CLOSE;
        if (key != ERR)
                return key;
        key = getch();
        return key == ERR && polled[0].revents & POLLIN && errno == EIO ? KEY_CLOSE : key;
}

/* A failure goes on the screen, since another time may be readable. */
static void read_table(struct top *top, bool advance)
{
        if (top_read(top, advance, &top->failure) >= 0)
                top->failure.text[0] = '\0';
}

/* The table does not wait for the strip, which takes longer. */
static int show(const struct terminal *terminal, struct top *top, bool advance)
{
        struct error error;

        read_table(top, advance);
        if (atomic_load(top->files.cancel))
                return 0;

        int r = draw(terminal, top);
        return r >= 0 && !*top->failure.text && top_read_strip(top, &error) != 0 ? draw(terminal, top) : r;
}

/* Takes all keys that wait, so that one that is held down does not queue up readings. Returns false to quit. */
static bool take_keys(const struct terminal *terminal, struct top *top, int key)
{
        for (bool first = true; key != ERR; key = wait_for_key(terminal, top, 0), first = false) {
                if (key == KEY_CLOSE || atomic_load(top->files.cancel))
                        return false;
                if (key == KEY_RESIZE || key == REDRAW) {
                        clearok(curscr, true);
                        continue;
                }
                if (!first && top_key_needs_reading(top, key))
                        read_table(top, false);
                if (top_key_may_be_slow(top, key))
                        say_reading();
                if (!top_take_key(top, key))
                        return false;
        }
        return true;
}

int top_run_terminal(struct top *top, int keyboard_fd, struct error *error)
{
        _cleanup_(terminal_done) struct terminal terminal = { .error_fd = -1 };

        int r = terminal_open(&terminal, keyboard_fd, error);
        if (r < 0)
                return r;

        if (top_is_wide(top))
                say_reading();
        r = show(&terminal, top, false);
        for (uint64_t due_ns = TIME_NEVER; r >= 0 && !atomic_load(top->files.cancel);) {
                uint64_t wait_ns = top_wait_ns(top), now_ns = clock_now_ns();

                /* Keys must not put a refresh off for ever. */
                due_ns = wait_ns == TIME_NEVER ? TIME_NEVER : MIN(due_ns, now_ns + MAX(wait_ns, NS_PER_S / 10));
                int key = wait_for_key(&terminal, top,
                                       due_ns == TIME_NEVER ? due_ns : saturating_sub(due_ns, now_ns));
                if (!take_keys(&terminal, top, key))
                        break;

                bool is_due = key == ERR && clock_now_ns() >= due_ns;
                if (is_due)
                        due_ns = TIME_NEVER;
                r = show(&terminal, top, is_due);
        }
        return r < 0 ? error_no_memory(error) : 0;
}
