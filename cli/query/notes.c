#include "query/notes.h"

#include "query/advice.h"
#include "query/when.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/interner.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/symbol-name.h>
#include <perfrec/symbol-store.h>

#define GAPS_SHOWN 5U
#define BINARIES_MAX 1000U
#define PYTHON_MISSING_MIN_SAMPLES 10U
#define UNKNOWN_FRAMES_MIN_SAMPLES 10U
#define UNKNOWN_FRAMES_MIN_PERCENT 5U
/* The files of a fleet end at different times, and arrive at different times. */
#define MACHINE_EDGE_MIN_NS (5 * NS_PER_MINUTE)

#define FORMAT_MILLISECONDS(ns) FORMAT_DURATION((ns) / NS_PER_MS * NS_PER_MS)

static int add_edges(struct strings *notes, const struct query *query, struct time_span recorded)
{
        uint64_t since_ns = query->selection.since_wall_ns;
        uint64_t until_ns = query->selection.until_wall_ns ?: since_ns > 0 ? query->now_wall_ns : 0;
        int r = 0;

        if (since_ns > 0 && saturating_sub(recorded.since_ns, since_ns) >= GAP_MIN_NS)
                r = strings_addf(notes, "The window is only partly covered: it has nothing before %s",
                                 FORMAT_WHEN(recorded.since_ns));
        if (r >= 0 && recorded.until_ns > 0 && saturating_sub(until_ns, recorded.until_ns) >= GAP_MIN_NS)
                r = strings_addf(notes, "The window is only partly covered: it has nothing after %s",
                                 FORMAT_WHEN(recorded.until_ns));
        return r;
}

struct gap {
        uint64_t since_ns, length_ns;
        const char *host;
};

struct gaps {
        struct gap *items;
        size_t count, capacity;
};

static void gaps_done(struct gaps *gaps)
{
        array_done(gaps);
}

static int add_gap(struct gaps *gaps, const char *host, uint64_t since_ns, uint64_t until_ns, uint64_t min_ns)
{
        uint64_t length_ns = saturating_sub(until_ns, since_ns);

        return length_ns < min_ns ? 0 : array_append(gaps, (struct gap){ since_ns, length_ns, host });
}

static int find_gaps(const struct coverage *coverage, struct gaps *gaps)
{
        struct time_span extent = coverage_extent(coverage);
        int r = 0;

        ARRAY_FOREACH(machine, &coverage->machines) {
                uint64_t since_ns = machine->extent.since_ns;

                r = r ?: add_gap(gaps, machine->host, extent.since_ns, since_ns, MACHINE_EDGE_MIN_NS);
                ARRAY_FOREACH(span, &machine->spans) {
                        r = r ?: add_gap(gaps, machine->host, since_ns, span->since_ns, GAP_MIN_NS);
                        since_ns = span->until_ns;
                }
                r = r ?: add_gap(gaps, machine->host, since_ns, machine->extent.until_ns, GAP_MIN_NS);
                r = r
                            ?: add_gap(gaps, machine->host, machine->extent.until_ns, extent.until_ns,
                                       MACHINE_EDGE_MIN_NS);
        }
        return r;
}

static int compare_gaps(const void *left, const void *right)
{
        const struct gap *a = left, *b = right;

        return (a->length_ns < b->length_ns) - (a->length_ns > b->length_ns)
                       ?: (a->since_ns > b->since_ns) - (a->since_ns < b->since_ns);
}

static int add_gaps(struct strings *notes, const struct coverage *coverage)
{
        _cleanup_(gaps_done) struct gaps gaps = { 0 };
        bool with_host = coverage->machines.count > 1;
        uint64_t rest_ns = 0;

        int r = coverage->lacks_wall_clock ? 0 : find_gaps(coverage, &gaps);
        array_sort(&gaps, compare_gaps);
        ARRAY_FOREACH(gap, &gaps)
                if ((size_t)(gap - gaps.items) >= GAPS_SHOWN)
                        rest_ns = saturating_add(rest_ns, gap->length_ns);
                else if (r >= 0)
                        r = strings_addf(notes, "The window has a gap: nothing was recorded%s%s for %s, from %s",
                                         with_host ? " on " : "", with_host ? gap->host : "",
                                         FORMAT_MILLISECONDS(gap->length_ns), FORMAT_WHEN(gap->since_ns));
        if (r >= 0 && rest_ns > 0)
                r = strings_addf(notes, "Shorter gaps: %zu more, %s in all", gaps.count - GAPS_SHOWN,
                                 FORMAT_MILLISECONDS(rest_ns));
        return r;
}

int notes_add_coverage(struct strings *notes, const struct query *query, const struct coverage *coverage)
{
        return add_edges(notes, query, coverage_extent(coverage)) ?: add_gaps(notes, coverage) ?: strings_extend(notes, &coverage->notes);
}

/* One binary, or all the generated code in processes of one name. */
struct unnamed {
        const struct profile_binary *binary;
        const char *process;
        uint64_t own_samples, samples;       /* in that code, and with it anywhere in the stack */
        const struct profile_entry *counted; /* so that a stack counts once */
};

struct tally {
        struct interner keys;
        struct u64map numbers; /* plus one, by task and binary */
        ARRAY(struct unnamed) binaries;
        struct u64map advice; /* from advice_find() */
};

static void tally_done(struct tally *tally)
{
        interner_done(&tally->keys);
        u64map_done(&tally->numbers);
        array_done(&tally->binaries);
        u64map_done(&tally->advice);
}

/* The id is what to look for. */
static bool is_told_by_id(const struct profile_binary *binary)
{
        return (binary->missing == NAMES_NO_FILE || binary->missing == NAMES_NO_KALLSYMS ||
                binary->missing == NAMES_STALLED_MOUNT || binary->missing == NAMES_STRIPPED ||
                binary->missing == NAMES_NO_FUNCTION_TABLE) &&
               binary->id.size > 0;
}

/* NULL without memory. */
static struct unnamed *find_unnamed(struct tally *tally, const struct profile *profile, uint32_t task,
                                    uint32_t index)
{
        const struct profile_binary *binary = &profile->binaries.items[index];
        bool is_generated = binary->missing == NAMES_NO_JIT_MAP;
        uint64_t slot = (uint64_t)(is_generated ? task : 0) << 32 | index,
                 found = u64map_get(&tally->numbers, slot);
        uint32_t number;

        if (found > 0)
                return &tally->binaries.items[found - 1];

        struct unnamed unnamed = { .binary = binary,
                                   .process = is_generated ? profile->tasks.items[task].process : NULL };
        const uint64_t key[] = { (uintptr_t)(unnamed.process ?: binary->path), binary->missing,
                                 is_told_by_id(binary) ? hash_bytes(0, &binary->id, sizeof(binary->id)) : 0 };
        int r = interner_add(&tally->keys, key, sizeof(key), &number);
        if (r < 0 || (r > 0 && array_append(&tally->binaries, unnamed) < 0) ||
            u64map_put(&tally->numbers, slot, number + UINT64_C(1)) < 0)
                return NULL;
        return &tally->binaries.items[number];
}

static int tally_entry(struct tally *tally, const struct profile *profile, const struct profile_entry *entry)
{
        for (uint32_t depth = 0; depth < profile->stacks.items[entry->stack].depth; depth++) {
                const struct profile_location *location = profile_stack_location(profile, entry->stack, depth);
                const struct profile_function *function =
                        &profile->functions.items[profile_location_frame(profile, location, location->n_frames - 1)
                                                          ->function];

                if (profile->binaries.items[location->binary].missing == NAMES_NOT_MISSING ||
                    (function->known && !symbol_name_is_bounds(function->name)))
                        continue;

                struct unnamed *unnamed = find_unnamed(tally, profile, entry->task, location->binary);
                if (!unnamed)
                        return -ENOMEM;
                unnamed->own_samples += depth == 0 ? entry->samples : 0;
                unnamed->samples += unnamed->counted != entry ? entry->samples : 0;
                unnamed->counted = entry;
        }
        return 0;
}

static int compare_unnamed(const void *left, const void *right)
{
        const struct unnamed *a = left, *b = right;

        return (a->own_samples < b->own_samples) - (a->own_samples > b->own_samples) ?: (a->samples < b->samples) - (a->samples > b->samples) ?: strcmp(a->binary->path, b->binary->path);
}

static int add_unnamed(struct strings *notes, const struct tally *tally, const struct unnamed *unnamed)
{
        static const char *const causes[] = {
                [NAMES_NO_BUILD_ID] = "its build-id could not be read while it ran",
                [NAMES_NO_FILE] = "it is not among the stored symbols, and no other copy was found",
                [NAMES_STRIPPED] = "it is stripped, and no debug file was found",
                [NAMES_NO_KALLSYMS] = "its kallsyms is not among the stored symbols",
                [NAMES_NO_JIT_MAP] = "no perf map or jitdump among the stored symbols names it",
                [NAMES_NO_FUNCTION_TABLE] = "the stored symbols lack its function table, or have an older copy",
                [NAMES_STALLED_MOUNT] =
                        "they are not among the stored symbols, and a mount that may have them does not answer",
        };
        const struct profile_binary *binary = unnamed->binary;
        const char *advice = binary->missing == NAMES_STRIPPED ? "install its debug package or set DEBUGINFOD_URLS"
                             : unnamed->process ? u64map_get_pointer(&tally->advice, (uintptr_t)unnamed->process)
                                                : NULL;
        /* Other samples of the process have language frames, so it needs no map. */
        const char *cause = advice && !*advice
                                    ? "it was not read as language frames, as in a process's first samples"
                                    : causes[binary->missing];

        return strings_addf(notes, "Names are missing for %s%s in %" PRIu64 " sample%s: %s%s%s%s",
                            unnamed->process ? "generated code of " : "", unnamed->process ?: binary->path,
                            unnamed->samples, unnamed->samples == 1 ? "" : "s", cause,
                            advice && *advice ? "; " : "", advice ?: "",
                            is_told_by_id(binary) ? PATH_FORMAT(" (build-id %s)", BUILD_ID_TEXT(&binary->id)) : "");
}

/* The samples of the processes of one name. */
struct interpreted {
        const char *process;
        uint64_t with_frames, without_frames;
};

struct interpreters {
        struct interner keys;
        ARRAY(struct interpreted) processes;
};

static void interpreters_done(struct interpreters *interpreters)
{
        interner_done(&interpreters->keys);
        array_done(&interpreters->processes);
}

static int tally_python(struct interpreters *interpreters, const struct profile *profile,
                        const struct profile_entry *entry, const char *loop)
{
        const char *process = profile->tasks.items[entry->task].process;
        bool has_frames = false, has_loop = false;
        uint32_t number;

        for (uint32_t depth = 0; !has_frames && depth < profile->stacks.items[entry->stack].depth; depth++) {
                const struct profile_location *location = profile_stack_location(profile, entry->stack, depth);

                has_frames = profile->binaries.items[location->binary].runtime == RUNTIME_PYTHON;
                has_loop |=
                        profile->functions
                                .items[profile_location_frame(profile, location, location->n_frames - 1)->function]
                                .name == loop;
        }
        if (!has_frames && !has_loop)
                return 0;

        int r = interner_add(&interpreters->keys, &process, sizeof(process), &number);
        if (r < 0 ||
            (r > 0 && array_append(&interpreters->processes, (struct interpreted){ .process = process }) < 0))
                return -ENOMEM;

        struct interpreted *sum = &interpreters->processes.items[number];
        *(has_frames ? &sum->with_frames : &sum->without_frames) += entry->samples;
        return 0;
}

/* CPython has no generated code whose names could be missed. A few samples of any process lack its frames. */
static int add_python(struct strings *notes, const struct profile *profile)
{
        _cleanup_(interpreters_done) struct interpreters interpreters = { 0 };
        const char *loop = NULL;
        int r = 0;

        ARRAY_FOREACH(function, &profile->functions)
                if (streq(function->name, runtime_names[RUNTIME_PYTHON].symbol))
                        loop = function->name;
        ARRAY_FOREACH(entry, &profile->entries)
                if (r >= 0 && loop)
                        r = tally_python(&interpreters, profile, entry, loop);
        ARRAY_FOREACH(sum, &interpreters.processes)
                if (r >= 0 && sum->without_frames >= PYTHON_MISSING_MIN_SAMPLES &&
                    sum->without_frames > sum->with_frames)
                        r = strings_addf(
                                notes, "Python's frames are missing for %s in %" PRIu64 " samples; " ADVICE_STATUS,
                                sum->process, sum->without_frames);
        return r;
}

/* Frames that the daemon could not name, as opposed to those whose table is missing. */
static int add_unknown_frames(struct strings *notes, const struct profile *profile, enum runtime_kind runtime)
{
        uint64_t n_samples = 0, n_unknown = 0;
        const char *path = NULL;
        bool has_runtime = false;

        ARRAY_FOREACH(binary, &profile->binaries)
                has_runtime |= binary->runtime == runtime;
        if (!has_runtime)
                return 0;

        ARRAY_FOREACH(entry, &profile->entries) {
                bool has_frames = false, has_unknown = false;

                for (uint32_t depth = 0; depth < profile->stacks.items[entry->stack].depth; depth++) {
                        const struct profile_location *at = profile_stack_location(profile, entry->stack, depth);
                        const struct profile_binary *binary = &profile->binaries.items[at->binary];

                        if (binary->runtime != runtime || binary->missing != NAMES_NOT_MISSING)
                                continue;
                        path = binary->path;
                        has_frames = true;
                        has_unknown |=
                                !profile->functions.items[profile_location_frame(profile, at, 0)->function].known;
                }
                n_samples += has_frames ? entry->samples : 0;
                n_unknown += has_unknown ? entry->samples : 0;
        }
        if (n_unknown < UNKNOWN_FRAMES_MIN_SAMPLES || n_unknown * 100 < n_samples * UNKNOWN_FRAMES_MIN_PERCENT)
                return 0;
        return strings_addf(
                notes,
                "The unknown frame %s is in %" PRIu64
                " samples: mostly, its code was freed or its process had exited before the name was read",
                path, n_unknown);
}

int notes_add_names(struct strings *notes, const struct profile *profile)
{
        _cleanup_(tally_done) struct tally tally = { 0 };
        int r = add_python(notes, profile);
        bool lacks_names = false;

        ARRAY_FOREACH(binary, &profile->binaries)
                lacks_names |= binary->missing != NAMES_NOT_MISSING;
        for (enum runtime_kind runtime = RUNTIME_NONE + 1; runtime < RUNTIME_KINDS; runtime++)
                r = r ?: add_unknown_frames(notes, profile, runtime);
        for (size_t i = 0; r >= 0 && lacks_names && i < profile->entries.count; i++)
                r = tally_entry(&tally, profile, &profile->entries.items[i]);
        if (r >= 0 && tally.binaries.count > 0)
                r = advice_find(profile, &tally.advice);
        array_sort(&tally.binaries, compare_unnamed);
        for (size_t i = 0; r >= 0 && i < MIN(tally.binaries.count, BINARIES_MAX); i++)
                r = add_unnamed(notes, &tally, &tally.binaries.items[i]);
        if (r >= 0 && tally.binaries.count > BINARIES_MAX)
                r = strings_addf(notes, "Names are missing for %zu more binaries",
                                 tally.binaries.count - BINARIES_MAX);
        return r;
}

int notes_add_file(struct strings *notes, const struct query *query, int fd, struct symbolizer *symbolizer,
                   const atomic_bool *cancel)
{
        _cleanup_(selection_done) struct selection everything = { 0 };
        _cleanup_(inputs_done) struct inputs inputs = { 0 };
        _cleanup_(profile_done) struct profile profile = { 0 };
        struct error error;

        /* Time off the CPU counts only if events are named. */
        if (strings_add(&everything.events, "*") < 0)
                return -ENOMEM;

        int r = inputs_add_fd(&inputs, fd, "the new file", &everything, &error);
        if (r >= 0)
                r = profile_build(&(struct replay_part){ inputs.items, inputs.count, &everything }, 1,
                                  &(struct profile_options){ .cancel = cancel }, symbolizer, &profile, &error);
        /* The file is worth having even so. */
        return r < 0 ? strings_addf(notes, "Cannot tell what it lacks: %s", error.text)
                     : notes_add_coverage(notes, query, &profile.coverage) ?: notes_add_names(notes, &profile);
}

int notes_add_file_gaps(struct strings *notes, int fd)
{
        _cleanup_(inputs_done) struct inputs inputs = { 0 };
        _cleanup_(coverage_done) struct coverage coverage = { 0 };

        int r = inputs_add_fd(&inputs, fd, "the new file", &(struct selection){ 0 }, &(struct error){ 0 });
        ARRAY_FOREACH(input, &inputs)
                r = r ?: coverage_add(&coverage, input, (struct time_span){ input->start_ns, input->end_ns });
        coverage_finish(&coverage);
        return r ?: add_gaps(notes, &coverage);
}

void notes_log(const struct strings *notes)
{
        for (size_t i = 0; i < MIN(notes->count, NOTES_SHOWN); i++)
                log_warning(0, "%s", notes->items[i]);
        if (notes->count > NOTES_SHOWN)
                log_warning(0, "There are %zu more such notes, which report --limit none shows",
                            notes->count - NOTES_SHOWN);
}
