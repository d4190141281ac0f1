/* The command that opens a spike. */
#include "timeline/timeline.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/text.h>

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@"
/* A step may last for days. */
#define STEP_OPENED_NS (5 * NS_PER_MINUTE)
#define FORMAT_TIME(wall_ns) FORMAT_WHEN_AS(wall_ns, WHEN_OFFSET, 2)

static void add_text(struct buffer *line, const char *text)
{
        buffer_append(line, text, strlen(text));
}

/* Only $'...' can keep control characters out of the terminal. */
static void add_word(struct buffer *line, const char *word)
{
        _cleanup_free_ char *escaped = text_escape_whole(word);
        bool is_plain = *word && !word[strspn(word, PLAIN_CHARACTERS)],
             is_printable = escaped && streq(escaped, word);

        add_text(line, is_plain ? " " : is_printable ? " '" : " $'");
        for (const unsigned char *c = (const unsigned char *)word; *c; c++) {
                char octal[8];

                snprintf(octal, sizeof(octal), "\\%03o", *c);
                if (!is_printable && !strchr(PLAIN_CHARACTERS, *c))
                        add_text(line, octal);
                else
                        add_text(line, *c == '\'' ? "'\\''" : (char[]){ (char)*c, '\0' });
        }
        add_text(line, is_plain ? "" : "'");
}

static void add_flag(struct buffer *line, const char *name, const char *value)
{
        if (!value)
                return;
        add_word(line, name);
        add_word(line, value);
}

/* A filter that is given twice selects more, so the user's own is not added to. */
static void add_tasks(struct buffer *line, const struct overview *overview, const struct spike *spike)
{
        const struct selection *selection = &overview->profiling.query.selection;
        const struct profile_task *task = &overview->timeline.tasks.items[spike->task];
        const struct profile_task *predecessor = &overview->timeline.tasks.items[spike->predecessor];

        if (overview->timeline.coverage.machines.count > 1 && selection->hosts.count == 0 && *task->host)
                add_flag(line, "--host", task->host);
        if (spike->runner_up != spike->task) {
                add_flag(line, "--group-by", "process");
        } else if (spike->n_processes == 1 && predecessor == task) {
                if (selection->pids.count == 0)
                        add_flag(line, "--pid", PATH_FORMAT("%" PRIu32, task->pid));
        } else if (selection->names.count == 0 && !streq(task->process, PROFILE_UNKNOWN)) {
                add_flag(line, "--comm", task->process);
                add_flag(line, "--comm", predecessor->process != task->process ? predecessor->process : NULL);
        }
}

static void add_times(struct buffer *line, const struct spike *spike)
{
        struct time_span span = spike->span;

        add_flag(line, "--since", FORMAT_TIME(span.since_ns));
        add_flag(line, "--until",
                 FORMAT_TIME(spike->is_step ? MIN(span.until_ns, span.since_ns + STEP_OPENED_NS) : span.until_ns));
        /* What a process does all the time would hide what it did more of. */
        if (spike->usual_cpus > spike->process_cpus / 5)
                add_flag(line, "--diff",
                         PATH_FORMAT("%s..%s", FORMAT_TIME(spike->usual.since_ns),
                                     FORMAT_TIME(spike->usual.until_ns)));
}

char *spike_command(const struct overview *overview, const struct spike *spike)
{
        _cleanup_(buffer_done) struct buffer line = { 0 };
        const struct cli *cli = overview->cli;

        add_text(&line, "perfrec report");
        if (!overview->timeline.coverage.lacks_wall_clock)
                add_times(&line, spike);
        add_tasks(&line, overview, spike);
        ARRAY_FOREACH(word, &overview->repeated)
                add_word(&line, *word);
        add_flag(&line, "--store", cli->store_path);
        add_flag(&line, "--socket", cli->socket_path);
        for (char **operand = cli->operands; operand < cli->operands + cli->n_operands; operand++)
                add_word(&line, (*operand)[0] == '-' && (*operand)[1] ? PATH_FORMAT("./%s", *operand) : *operand);
        buffer_append_string(&line, "");
        return buffer_status(&line) < 0 ? NULL : (char *)TAKE_PTR(line.data);
}
