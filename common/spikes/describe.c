#include <inttypes.h>
#include <math.h>
#include <perfrec/file.h>
#include <perfrec/shorten.h>
#include <perfrec/spikes.h>
#include <perfrec/text.h>
#include <perfrec/workload.h>

/* Each name is cut by itself, so that a long one leaves room for the rest. */
#define NAME_BYTES 160
#define FUNCTION_COLUMNS 70
#define ESCAPED(text) text_escape(text, (char[NAME_BYTES]){ 0 }, NAME_BYTES)
#define SHORT_ID_LENGTH 12

static const struct {
        const char *name, *title;
        const char *awaited; /* in a pressure */
} kinds[SYMPTOM_KINDS] = {
        [SYMPTOM_OOM_KILL] = { "oom-kill", "OOM kill", NULL },
        [SYMPTOM_THROTTLING] = { "throttling", "throttled", NULL },
        [SYMPTOM_STEAL] = { "steal", "steal", NULL },
        [SYMPTOM_MEMORY_PRESSURE] = { "memory-pressure", "memory pressure", "memory" },
        [SYMPTOM_SWAPPING] = { "swapping", "swapping", NULL },
        [SYMPTOM_MEMORY_GROWTH] = { "memory-growth", "memory", NULL },
        [SYMPTOM_AVAILABLE_MEMORY] = { "available-memory", "available memory", NULL },
        [SYMPTOM_IO_PRESSURE] = { "io-pressure", "I/O pressure", "I/O" },
        [SYMPTOM_CPU_PRESSURE] = { "cpu-pressure", "CPU pressure", "a CPU" },
        [SYMPTOM_CPU_USE] = { "cpu", "CPU use", NULL },
};

const char *symptom_kind_name(enum symptom_kind kind)
{
        return kinds[kind].name;
}

const char *symptom_kind_title(enum symptom_kind kind)
{
        return kinds[kind].title;
}

char *symptom_format_value(enum symptom_kind kind, double value, char text[static QUANTITY_TEXT_BYTES])
{
        /* A file may hold any number. */
        uint64_t whole = (uint64_t)fmin(fmax(value, 0), 1e18);

        if (kind == SYMPTOM_MEMORY_GROWTH || kind == SYMPTOM_AVAILABLE_MEMORY)
                return format_size(whole, text);
        if (kind == SYMPTOM_SWAPPING)
                snprintf(text, QUANTITY_TEXT_BYTES, "%.30s/s", FORMAT_SIZE(whole));
        else if (kind == SYMPTOM_OOM_KILL)
                snprintf(text, QUANTITY_TEXT_BYTES, "%" PRIu64, whole);
        else if (kind == SYMPTOM_STEAL || kind == SYMPTOM_CPU_USE)
                snprintf(text, QUANTITY_TEXT_BYTES, "%.2f CPUs", value);
        else
                snprintf(text, QUANTITY_TEXT_BYTES, "%.*f%%", value < 0.01, 100 * value);
        return text;
}

char *subject_describe(const struct subject *subject, char text[static SUBJECT_TEXT_BYTES])
{
        struct workload workload = workload_from_cgroup(subject->cgroup);
        const char *place = *workload.container ? PATH_FORMAT("container %.*s", SHORT_ID_LENGTH, workload.container)
                            : *workload.unit    ? workload.unit
                                                : subject->cgroup;

        if (subject->pid == 0)
                return text_escape(place, text, NAME_BYTES);
        snprintf(text, SUBJECT_TEXT_BYTES, "%s (pid %" PRIu32 "%s%s)", ESCAPED(subject->process), subject->pid,
                 *place ? ", " : "", ESCAPED(place));
        return text;
}

char *symptom_describe(const struct symptom *symptom, char text[static SPIKE_TEXT_BYTES])
{
        const char *subject = SUBJECT_TEXT(&symptom->subject), *who = *subject ? subject : "the machine";
        const char *value = SYMPTOM_VALUE(symptom->kind, symptom->value);
        const char *before = SYMPTOM_VALUE(symptom->kind, symptom->before);
        const char *limit = symptom->limit_bytes > 0
                                    ? PATH_FORMAT(", with a limit of %s", FORMAT_SIZE(symptom->limit_bytes))
                                    : "";
        char what[256];

        switch (symptom->kind) {
        case SYMPTOM_OOM_KILL:
                snprintf(what, sizeof(what), "had %s OOM kill%s%.60s", value, symptom->value > 1 ? "s" : "", limit);
                break;
        case SYMPTOM_THROTTLING:
                snprintf(what, sizeof(what), "was throttled by its CPU quota %.100s",
                         symptom->n_periods > 0 ? PATH_FORMAT("in %" PRIu64 " of %" PRIu64 " periods",
                                                              symptom->n_throttled, symptom->n_periods)
                                                : PATH_FORMAT("%s of the time", value));
                break;
        case SYMPTOM_STEAL:
                snprintf(what, sizeof(what), "lost %s to its hypervisor", value);
                break;
        case SYMPTOM_SWAPPING:
                snprintf(what, sizeof(what), "swapped %s", value);
                break;
        case SYMPTOM_MEMORY_GROWTH:
                snprintf(what, sizeof(what), "%.60s %s%.60s%s",
                         symptom->before == 0               ? "started and took"
                         : symptom->before < symptom->value ? PATH_FORMAT("grew from %s to", before)
                                                            : "had",
                         value, limit, symptom->has_ended ? ", and ended" : "");
                break;
        case SYMPTOM_AVAILABLE_MEMORY:
                snprintf(what, sizeof(what), "went from %s of available memory to %s", before, value);
                break;
        case SYMPTOM_CPU_USE:
                snprintf(what, sizeof(what), "%s %s", isnan(symptom->before) ? "used" : "grew by",
                         SYMPTOM_VALUE(symptom->kind, symptom->value - fmax(symptom->before, 0)));
                break;
        default:
                snprintf(what, sizeof(what), "waited for %s %s of the time", kinds[symptom->kind].awaited, value);
        }
        snprintf(text, SPIKE_TEXT_BYTES, "%s %s", who, what);
        return text;
}

char *spike_name(const struct spike *spike, const struct timeline *timeline, char text[static SUBJECT_TEXT_BYTES])
{
        if (spike_has_cpu(spike))
                return text_escape(timeline->tasks.items[spike->task].process, text, NAME_BYTES);

        const struct symptom *first = spike->symptoms.items;
        if (first->subject.pid > 0)
                return text_escape(first->subject.process, text, NAME_BYTES);
        if (!*subject_describe(&first->subject, text))
                text_copy(text, SUBJECT_TEXT_BYTES, kinds[first->kind].title);
        return text;
}

static void describe_cpu(const struct spike *spike, const struct timeline *timeline,
                         char text[static SPIKE_TEXT_BYTES])
{
        const struct profile_task *task = &timeline->tasks.items[spike->task];
        struct workload workload = workload_from_cgroup(task->cgroup);
        const char *others =
                spike->n_processes > 1 ? PATH_FORMAT(" and %" PRIu32 " more", spike->n_processes - 1) : "";
        const char *rest = spike->process_cpus < spike->cpus
                                   ? PATH_FORMAT(", and others by %.2f", spike->cpus - spike->process_cpus)
                                   : "";

        snprintf(text, SPIKE_TEXT_BYTES, "%s (pid %" PRIu32 "%.20s%s%s) grew by %.2f CPUs%s%s%s%s%.40s%s%s",
                 ESCAPED(task->process), task->pid, others, *workload.unit ? ", " : "", ESCAPED(workload.unit),
                 spike->process_cpus, spike->stack.count > 0 ? " in " : "",
                 spike->stack.count > 0 ? NAME_SHORTENED(spike->stack.items[0], FUNCTION_COLUMNS) : "",
                 spike->caller ? ", under " : "", NAME_SHORTENED(spike->caller ?: "", FUNCTION_COLUMNS), rest,
                 spike->build_change ? ". " : "", ESCAPED(spike->build_change ?: ""));
}

char *spike_describe(const struct spike *spike, const struct timeline *timeline, char text[static SPIKE_TEXT_BYTES])
{
        *text = '\0';
        if (spike_has_cpu(spike))
                describe_cpu(spike, timeline, text);
        ARRAY_FOREACH(symptom, &spike->symptoms) {
                const char *clause = PATH_FORMAT("%s%s", *text ? "; " : "", SYMPTOM_TEXT(symptom));
                size_t length = strlen(text);

                if (length + strlen(clause) < SPIKE_TEXT_BYTES)
                        text_copy(text + length, SPIKE_TEXT_BYTES - length, clause);
        }
        return text;
}
