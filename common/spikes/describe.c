#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/shorten.h>
#include <perfrec/spikes.h>
#include <perfrec/text.h>
#include <perfrec/workload.h>

/* Each name is cut by itself, so that a long one leaves room for the rest. */
#define NAME_BYTES 160
#define FUNCTION_COLUMNS 70
#define ESCAPED(text) text_escape(text, (char[NAME_BYTES]){ 0 }, NAME_BYTES)

char *spike_describe(const struct spike *spike, const struct timeline *timeline, char text[static SPIKE_TEXT_BYTES])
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
        return text;
}
