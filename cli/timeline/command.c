/* The commands to go on with from a spike. */
#include "timeline/timeline.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/text.h>
#include <perfrec/workload.h>

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@"
/* A step may last for days. */
#define STEP_OPENED_NS (5 * NS_PER_MINUTE)
#define BEFORE_KILL_NS (30 * NS_PER_S)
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

static void add_host(struct buffer *line, const struct overview *overview, const char *host)
{
        if (overview->timeline.coverage.machines.count > 1 &&
            overview->profiling.query.selection.hosts.count == 0 && *host)
                add_flag(line, "--host", host);
}

/* A filter that is given twice selects more, so the user's own is not added to. */
static void add_tasks(struct buffer *line, const struct overview *overview, const struct spike *spike)
{
        const struct selection *selection = &overview->profiling.query.selection;
        const struct profile_task *task = &overview->timeline.tasks.items[spike->task];
        const struct profile_task *predecessor = &overview->timeline.tasks.items[spike->predecessor];

        add_host(line, overview, task->host);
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

static void add_subject(struct buffer *line, const struct selection *selection, const struct subject *subject)
{
        struct workload workload = workload_from_cgroup(subject->cgroup);

        if (subject->pid > 0 && selection->pids.count == 0)
                add_flag(line, "--pid", PATH_FORMAT("%" PRIu32, subject->pid));
        else if (subject->pid == 0 && *subject->cgroup && selection->units.count == 0 &&
                 selection->cgroups.count == 0)
                add_flag(line, workload.is_unit ? "--unit" : "--cgroup",
                         workload.is_unit ? workload.unit : subject->cgroup);
}

static void add_times(struct buffer *line, const struct overview *overview, struct time_span span, bool is_step)
{
        if (overview->timeline.coverage.lacks_wall_clock)
                return;
        add_flag(line, "--since", FORMAT_TIME(span.since_ns));
        add_flag(line, "--until",
                 FORMAT_TIME(is_step ? MIN(span.until_ns, span.since_ns + STEP_OPENED_NS) : span.until_ns));
}

static int add_line(struct strings *commands, struct buffer *line)
{
        buffer_append_string(line, "");
        return buffer_status(line) ?: strings_add(commands, (const char *)line->data);
}

/* Ends a command that reads what the timeline read. */
static int add_query(struct strings *commands, struct buffer *line, const struct overview *overview)
{
        const struct cli *cli = overview->cli;

        ARRAY_FOREACH(word, &overview->repeated)
                add_word(line, *word);
        add_flag(line, "--store", cli->store_path);
        add_flag(line, "--socket", cli->socket_path);
        for (char **operand = cli->operands; operand < cli->operands + cli->n_operands; operand++)
                add_word(line, (*operand)[0] == '-' && (*operand)[1] ? PATH_FORMAT("./%s", *operand) : *operand);
        return add_line(commands, line);
}

static int add_report_of_cpu(struct strings *commands, const struct overview *overview, const struct spike *spike)
{
        _cleanup_(buffer_done) struct buffer line = { 0 };

        add_text(&line, "perfrec report");
        add_times(&line, overview, spike->span, spike->is_step);
        /* What a process does all the time would hide what it did more of. */
        if (spike->usual_cpus > spike->process_cpus / 5 && !overview->timeline.coverage.lacks_wall_clock)
                add_flag(&line, "--diff",
                         PATH_FORMAT("%s..%s", FORMAT_TIME(spike->usual.since_ns),
                                     FORMAT_TIME(spike->usual.until_ns)));
        add_tasks(&line, overview, spike);
        return add_query(commands, &line, overview);
}

static int add_verb(struct strings *commands, const struct overview *overview, const char *verb,
                    const struct spike *spike, const struct subject *subject)
{
        _cleanup_(buffer_done) struct buffer line = { 0 };
        /* An entry that is also a spike of CPU use has the time of that, which may miss the suffering. */
        struct time_span span = spike->symptoms.items->span;

        if (spike_is_kill(spike))
                span.since_ns = saturating_sub(span.since_ns, BEFORE_KILL_NS);
        add_text(&line, verb);
        add_times(&line, overview, span, spike->is_step);
        add_host(&line, overview, subject->host);
        add_subject(&line, &overview->profiling.query.selection, subject);
        return add_query(commands, &line, overview);
}

/* The unit of a process that has ended may have started another. */
static int add_capture(struct strings *commands, const struct overview *overview, const struct symptom *growth)
{
        _cleanup_(buffer_done) struct buffer line = { 0 };
        struct subject subject = growth->subject;

        if (growth->has_ended && !endswith(subject.cgroup, ".service"))
                return 0;
        subject.pid = growth->has_ended ? 0 : subject.pid;
        add_text(&line, "perfrec capture --memory");
        add_subject(&line, &(struct selection){ 0 }, &subject);
        add_flag(&line, "--socket", overview->cli->socket_path);
        return add_line(commands, &line);
}

static const struct symptom *find_symptom(const struct spike *spike, enum symptom_kind kind)
{
        ARRAY_FOREACH(symptom, &spike->symptoms)
                if (symptom->kind == kind)
                        return symptom;
        return NULL;
}

/* Who takes the CPUs or the disk waits for them too, so the unit of interest is another. */
static const struct subject *find_victim(const struct spike *spike, const char *culprit_cgroup)
{
        const struct symptom *first = spike->symptoms.items, *victim = first;

        ARRAY_FOREACH(symptom, &spike->symptoms) {
                if (!*symptom->subject.cgroup || symptom_is_growth(symptom))
                        continue;
                if (!streq(symptom->subject.cgroup, culprit_cgroup) || first->kind == SYMPTOM_THROTTLING)
                        return &symptom->subject;
                victim = symptom;
        }
        return &victim->subject;
}

int spike_commands(const struct overview *overview, const struct spike *spike, struct strings *commands)
{
        const struct symptom *first = spike->symptoms.items, *growth = find_symptom(spike, SYMPTOM_MEMORY_GROWTH);
        const struct symptom *user = find_symptom(spike, SYMPTOM_CPU_USE);
        const char *culprit_cgroup = spike_has_cpu(spike) ? overview->timeline.tasks.items[spike->task].cgroup
                                     : user               ? user->subject.cgroup
                                                          : "";
        bool has_waits = first && first->kind != SYMPTOM_OOM_KILL && first->kind != SYMPTOM_AVAILABLE_MEMORY &&
                         first != growth;

        int r = has_waits ? add_verb(commands, overview, "perfrec waits", spike, find_victim(spike, culprit_cgroup))
                          : 0;
        if (r >= 0 && growth)
                r = add_capture(commands, overview, growth);
        if (r < 0 || spike_has_cpu(spike))
                return r ?: add_report_of_cpu(commands, overview, spike);
        if (user)
                return add_verb(commands, overview, "perfrec report", spike, &user->subject);
        /* A capture may come too late. */
        if (first && !has_waits && (first != growth || growth->has_ended))
                return add_verb(commands, overview, "perfrec report", spike, &(growth ?: first)->subject);
        return 0;
}
