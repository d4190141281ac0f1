#include "query/notes.h"
#include "query/paragraph.h"
#include "timeline/timeline.h"

#include <inttypes.h>
#include <math.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/shorten.h>
#include <perfrec/text.h>
#include <perfrec/workload.h>

#define INDENT 4U
#define FRAMES_SHOWN 8U
#define SYMPTOMS_OF_KIND_SHOWN 4U

/* To a tenth of a second. The day is left out if it is that of the other time. */
static char *format_moment(const struct timeline *timeline, uint64_t time_ns, uint64_t other_ns,
                           char text[static WHEN_TEXT_BYTES])
{
        time_t local_s = local_seconds(timeline, time_ns += 50 * NS_PER_MS);
        bool same_day = other_ns > 0 && local_s / 86400 == local_seconds(timeline, other_ns) / 86400;

        if (!timeline->coverage.lacks_wall_clock)
                return when_format(time_ns, same_day ? WHEN_CLOCK : WHEN_DATE, 1, text);
        snprintf(text, WHEN_TEXT_BYTES, "second %lld.%" PRIu64, (long long)local_s,
                 time_ns % NS_PER_S / (100 * NS_PER_MS));
        return text;
}
#define FORMAT_MOMENT(timeline, ns, other_ns) format_moment(timeline, ns, other_ns, (char[WHEN_TEXT_BYTES]){ 0 })

static void print_heading(const struct overview *overview, const struct chart *chart, struct terminal terminal)
{
        const struct timeline *timeline = &overview->timeline;
        struct time_span extent = timeline->coverage.extent;
        const enum group_key *keys = overview->grouping.keys;
        struct tm fields = { .tm_zone = "" };

        if (!timeline->coverage.lacks_wall_clock)
                localtime_r(&(time_t){ (time_t)(extent.until_ns / NS_PER_S) }, &fields);
        paragraph_print(terminal.n_columns, 0,
                        PATH_FORMAT("From %s to %s %s", FORMAT_MOMENT(timeline, extent.since_ns, 0),
                                    FORMAT_MOMENT(timeline, extent.until_ns, extent.since_ns), fields.tm_zone));
        paragraph_print(terminal.n_columns, 0,
                        PATH_FORMAT("%.3f CPUs on average, by %s%s%s, in columns of %s", chart->cpus,
                                    group_key_names[keys[0]], keys[1] ? " and " : "",
                                    keys[1] ? group_key_names[keys[1]] : "",
                                    FORMAT_DURATION(chart->step_s * NS_PER_S)));
        putchar('\n');
}

static void print_process(const struct overview *overview, const struct spike *spike, struct terminal terminal)
{
        const struct profile_task *tasks = overview->timeline.tasks.items, *task = &tasks[spike->task];
        struct workload workload = workload_from_cgroup(task->cgroup);
        bool has_host = overview->timeline.coverage.machines.count > 1;

        paragraph_print(terminal.n_columns, INDENT,
                        PATH_FORMAT("%s, pid %" PRIu32 "%s%s%s%s%.256s", task->process, task->pid,
                                    spike->n_processes > 1
                                            ? PATH_FORMAT(" and %" PRIu32 " more", spike->n_processes - 1)
                                            : "",
                                    *workload.unit ? ", " : "", workload.unit, has_host ? ", on " : "",
                                    has_host ? task->host : ""));
        if (spike->runner_up != spike->task)
                paragraph_print(terminal.n_columns, INDENT,
                                PATH_FORMAT("That is %.2f of the CPUs; %s grew too", spike->process_cpus,
                                            tasks[spike->runner_up].process));
        if (spike->build_change)
                paragraph_print(terminal.n_columns, INDENT, spike->build_change);
}

/* What every stack of a C program ends in. */
static bool is_start_up(const char *function)
{
        return startswith(function, "__libc_start_") || streq(function, "start_thread");
}

/* A deep stack keeps its innermost frames, and those from the telling caller on. Recursion is shown once. */
static void print_stack(const struct spike *spike, struct terminal terminal)
{
        struct paragraph paragraph = { terminal.n_columns, INDENT, 0 };
        char *const *names = spike->stack.items;
        size_t n_wanted = spike->caller ? FRAMES_SHOWN / 2 : FRAMES_SHOWN;
        bool is_cut = false;

        if (spike->stack.count == 0)
                return;
        if (spike->function_cpus < spike->process_cpus / 5)
                paragraph_add(&paragraph, "In many functions; the most is");
        paragraph_add(&paragraph, PATH_FORMAT("+%.2f in", spike->function_cpus));
        for (size_t i = 0; i < spike->stack.count && (i == 0 || !is_start_up(names[i])); i++) {
                n_wanted += spike->caller && names[i] == spike->caller ? FRAMES_SHOWN / 2 : 0;
                if (i > 0 && streq(names[i], names[i - 1]))
                        continue;
                if (n_wanted > 0)
                        paragraph_add(&paragraph,
                                      PATH_FORMAT("%s%s", i > 0 ? "< " : "",
                                                  NAME_SHORTENED(names[i], terminal.n_columns - INDENT - 2)));
                else if (!is_cut)
                        paragraph_add(&paragraph, "< ...");
                is_cut = n_wanted == 0;
                n_wanted -= n_wanted > 0;
        }
        putchar('\n');
}

static uint64_t rounded_length_ns(struct time_span span)
{
        return (span.until_ns - span.since_ns + 50 * NS_PER_MS) / (100 * NS_PER_MS) * (100 * NS_PER_MS);
}

static void print_title(const struct timeline *timeline, const struct spike *spike, struct terminal terminal)
{
        struct paragraph paragraph = { terminal.n_columns, INDENT, INDENT - 1 };
        const struct symptom *first = spike->symptoms.items;
        uint64_t spike_ns = rounded_length_ns(spike->span),
                 first_ns = first ? rounded_length_ns(first->span) : spike_ns;
        /* A rise of CPU use and its symptom share one length only if that is about true of both. */
        bool is_apart = MIN(spike_ns, first_ns) < MAX(spike_ns, first_ns) / 4 * 3;
        const char *preposition = "for";

        paragraph_add(&paragraph, FORMAT_MOMENT(timeline, spike->span.since_ns, 0));
        if (spike_has_cpu(spike))
                paragraph_add(&paragraph,
                              PATH_FORMAT("+%.2f CPUs%s", spike->cpus,
                                          is_apart ? PATH_FORMAT(" for %s, and", FORMAT_DURATION(spike_ns))
                                          : first  ? " and"
                                                   : ""));
        if (first && (first->kind == SYMPTOM_MEMORY_GROWTH || first->kind == SYMPTOM_AVAILABLE_MEMORY)) {
                paragraph_add(&paragraph,
                              PATH_FORMAT("%c%s of", first->value > first->before ? '+' : '-',
                                          SYMPTOM_VALUE(first->kind, fabs(first->value - first->before))));
                preposition = "in";
        }
        if (first) {
                paragraph_add(&paragraph, symptom_kind_title(first->kind));
                preposition = first->kind == SYMPTOM_OOM_KILL ? "within" : preposition;
        }
        paragraph_add(&paragraph,
                      PATH_FORMAT("%s %s%s", preposition, FORMAT_DURATION(is_apart ? first_ns : spike_ns),
                                  spike->is_step ? "," : ""));
        if (spike->is_step)
                paragraph_add(&paragraph, first ? "up to the end" : "a step that lasts to the end");
        putchar('\n');
}

/* Those of a kind stand together, the largest first. */
static void print_symptoms(const struct overview *overview, const struct spike *spike, struct terminal terminal)
{
        size_t counts[SYMPTOM_KINDS] = { 0 }, n_hidden = 0;

        ARRAY_FOREACH(symptom, &spike->symptoms) {
                bool has_host = symptom == spike->symptoms.items && overview->timeline.coverage.machines.count > 1;

                if (counts[symptom->kind]++ >= SYMPTOMS_OF_KIND_SHOWN && overview->limit != UINT64_MAX)
                        n_hidden++;
                else
                        paragraph_print(terminal.n_columns, INDENT,
                                        PATH_FORMAT("%s%s%.256s", SYMPTOM_TEXT(symptom), has_host ? ", on " : "",
                                                    has_host ? symptom->subject.host : ""));
        }
        if (n_hidden > 0)
                paragraph_print(terminal.n_columns, INDENT,
                                PATH_FORMAT("and %zu more, which --limit none shows", n_hidden));
}

static int print_spike(const struct overview *overview, size_t index, struct terminal terminal)
{
        const struct spike *spike = &overview->spikes.items[index];
        _cleanup_(strings_done) struct strings commands = { 0 };

        if (spike_commands(overview, spike, &commands) < 0)
                return -ENOMEM;
        printf("%s%2zu.", index > 0 ? "\n" : "", index + 1);
        print_title(&overview->timeline, spike, terminal);
        if (spike_has_cpu(spike)) {
                print_process(overview, spike, terminal);
                print_stack(spike, terminal);
        }
        print_symptoms(overview, spike, terminal);
        /* A break in one would be pasted too. */
        ARRAY_FOREACH(command, &commands)
                printf("%*s%s\n", (int)INDENT, "", *command);
        return 0;
}

static void print_rest(const struct overview *overview, struct terminal terminal)
{
        size_t n_kills = 0;

        for (size_t i = overview->n_shown; i < overview->spikes.count; i++)
                n_kills += spike_is_kill(&overview->spikes.items[i]);
        paragraph_print(terminal.n_columns, 0,
                        PATH_FORMAT("Smaller spikes: %zu more%s, which --limit none shows",
                                    overview->spikes.count - overview->n_shown,
                                    n_kills > 0 ? PATH_FORMAT(", %zu of them OOM kills", n_kills) : ""));
}

int overview_print(const struct overview *overview, const struct chart *chart, struct terminal terminal)
{
        const struct strings *notes = &overview->profiling.notes;
        const char *order = "the largest";

        print_heading(overview, chart, terminal);
        chart_print(overview, chart, terminal);
        ARRAY_FOREACH(spike, &overview->spikes)
                order = spike->symptoms.count > 0 ? "the largest of each kind" : order;
        putchar('\n');
        paragraph_print(terminal.n_columns, 0,
                        overview->spikes.count == 0 ? "No spikes." : PATH_FORMAT("Spikes, %s first:", order));
        for (size_t i = 0; i < overview->n_shown; i++)
                if (print_spike(overview, i, terminal) < 0)
                        return -ENOMEM;
        if (overview->spikes.count > overview->n_shown || notes->count > 0)
                putchar('\n');
        if (overview->spikes.count > overview->n_shown)
                print_rest(overview, terminal);

        size_t n_notes = overview->limit == UINT64_MAX ? notes->count : MIN(notes->count, NOTES_SHOWN);
        for (size_t i = 0; i < n_notes; i++)
                paragraph_print(terminal.n_columns, 0, PATH_FORMAT("Note: %.1000s", notes->items[i]));
        if (notes->count > n_notes)
                paragraph_print(terminal.n_columns, 0,
                                PATH_FORMAT("Notes: %zu more, which --limit none shows", notes->count - n_notes));
        return 0;
}
