#include "memory/rewrite.h"
#include "memory/weights.h"
#include <inttypes.h>
#include <perfrec/cut.h>
#include <perfrec/file.h>
#include <perfrec/memory.h>
#include <perfrec/own-record.h>
#include <perfrec/quantity.h>
#include <perfrec/store.h>

/* Less than both is not worth a note. */
#define NOTABLE_SHARE 0.15
#define NOTABLE_BYTES ((double)MIB)

#define FORMAT_BYTES(n_bytes) FORMAT_SIZE((uint64_t)(n_bytes))

struct rewriter {
        struct followed_processes *processes;
        struct inputs inputs;
        struct selection selection;
        struct u64map samples; /* by tag */
        struct u64map stacks;  /* by a hash of the pid and the callers */
        uint64_t n_lost;
        struct growth_sums sums;
        struct strings facts;
};

static void rewriter_done(struct rewriter *rewriter)
{
        inputs_done(&rewriter->inputs);
        selection_done(&rewriter->selection);
        u64map_done(&rewriter->samples);
        u64map_done_free(&rewriter->stacks);
        strings_done(&rewriter->facts);
}

/* Again whenever the samples have been reordered. */
static int index_samples(struct rewriter *rewriter)
{
        u64map_done(&rewriter->samples);
        ARRAY_FOREACH(process, &rewriter->processes->all) {
                struct page_samples *lists[] = { &(*process)->kept, &(*process)->pages.left,
                                                 &(*process)->pages.writes };

                for (size_t i = 0; i < ELEMENTSOF(lists); i++)
                        ARRAY_FOREACH(sample, lists[i])
                                if (u64map_put_pointer(&rewriter->samples, sample->tag, sample) < 0)
                                        return -ENOMEM;
        }
        return 0;
}

/* A fault and a CPU sample meet one loop at different instructions, so the innermost frame is left out. */
static uint64_t stack_key(const struct sample *sample)
{
        uint32_t n_skipped = MIN(sample->n_frames, 2);

        return hash_bytes(sample->pid, sample->frames + n_skipped,
                          (sample->n_frames - n_skipped) * sizeof(*sample->frames));
}

static int find_stack(void *context, _unused_ const struct replay_source *source, struct reader_record *record,
                      _unused_ const struct view *view)
{
        struct rewriter *rewriter = context;
        struct page_sample *sample = u64map_get_pointer(&rewriter->samples, record->sample.period);

        if (sample)
                sample->stack =
                        u64map_ensure(&rewriter->stacks, stack_key(&record->sample), sizeof(*sample->stack));
        return sample && !sample->stack ? -ENOMEM : 0;
}

/* A pass of its own, so that only the stacks that have kept something take memory. */
static int count_faults(void *context, _unused_ const struct replay_source *source, struct reader_record *record,
                        _unused_ const struct view *view)
{
        struct rewriter *rewriter = context;
        struct stack_use *stack = u64map_get_pointer(&rewriter->stacks, stack_key(&record->sample));

        if (stack && !(record->sample.period & TAG_IS_WRITE))
                stack->n_faults += tag_period(record->sample.period);
        return 0;
}

static void count_losses(void *context, _unused_ uint32_t cpu, enum account account, uint64_t count,
                         _unused_ uint64_t time_ns)
{
        if (account == ACCOUNT_LOST_IN_KERNEL || account == ACCOUNT_DROPPED_QUEUE)
                ((struct rewriter *)context)->n_lost += count;
}

static int weigh(struct rewriter *rewriter, const struct replay_part *part, struct error *error)
{
        const struct replay_handler passes[] = {
                { .context = rewriter, .sample = find_stack, .count = count_losses },
                { .context = rewriter, .sample = count_faults }
        };
        _cleanup_(strings_done) struct strings problems = { 0 };
        int r = 0;

        ARRAY_FOREACH(slot, &rewriter->processes->all) {
                struct followed_process *process = *slot;

                r = r ?: pages_list(&process->pages, process->ended_ns > 0, process->n_faults, &process->kept);
        }
        r = r ?: index_samples(rewriter);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(passes); i++)
                r = replay_run(part, 1, &passes[i], &problems, error);
        if (r < 0)
                return r;

        ARRAY_FOREACH(process, &rewriter->processes->all)
                weigh_process(*process, (uint64_t)getpagesize(), &rewriter->sums);
        return index_samples(rewriter);
}

static bool is_notable(double n_bytes, double whole_bytes)
{
        return n_bytes >= NOTABLE_BYTES && n_bytes > NOTABLE_SHARE * whole_bytes;
}

static const char *explain_difference(const struct growth_sums *sums)
{
        if (is_notable(sums->resident_bytes - sums->sampled_bytes, sums->resident_bytes))
                return ". The rest came with no page fault, as by MAP_POPULATE or mlock(), or with too few to be "
                       "sampled, or it was in use only for a moment";
        if (is_notable(sums->replacing_bytes, sums->sampled_bytes))
                return ". They touched more, but older memory was given back meanwhile, so they are scaled down";
        return "";
}

/* No capture can rule out that pages were reused, so the first note always speaks of that. */
static int add_facts(struct rewriter *rewriter)
{
        const struct followed_processes *processes = rewriter->processes;
        const struct growth_sums *sums = &rewriter->sums;
        bool is_doubtful = is_notable(sums->doubtful_bytes, sums->sampled_bytes);
        const struct {
                bool applies;
                const char *text;
        } notes[] = {
                { is_doubtful,
                  PATH_FORMAT("These stacks may not be the leak: %s is under code that gives back most of what it "
                              "touches, and an allocator may have handed those pages to other code",
                              FORMAT_BYTES(sums->doubtful_bytes)) },
                { !is_doubtful && sums->sampled_bytes > 0,
                  "These stacks may not be the leak if the process also frees much: malloc() and garbage "
                  "collectors hand pages on unseen, and those count for the code that touched them first" },
                { true, PATH_FORMAT("The resident size grew by %s, and the stacks have %s%s",
                                    FORMAT_BYTES(sums->resident_bytes), FORMAT_BYTES(sums->sampled_bytes),
                                    explain_difference(sums)) },
                { is_notable(sums->handed_on_bytes, sums->sampled_bytes),
                  PATH_FORMAT("%s is under the code that CPU samples saw write it last, since the code that first "
                              "touched it only used it for a moment; those shares are rough",
                              FORMAT_BYTES(sums->handed_on_bytes)) },
                { is_notable(sums->ended_bytes, sums->sampled_bytes),
                  PATH_FORMAT("%s is of processes that have ended%s, as they were last seen",
                              FORMAT_BYTES(sums->ended_bytes),
                              processes->oom_kill_ns > 0 ? ", perhaps by the OOM killer" : "") },
                { processes->n_short_lived > 0,
                  PATH_FORMAT("Processes that began and soon ended are left out: %" PRIu64,
                              processes->n_short_lived) },
                { processes->n_unreadable > 0,
                  PATH_FORMAT("Processes whose /proc/PID/pagemap cannot be read are left out: %" PRIu64,
                              processes->n_unreadable) },
                { processes->is_full,
                  "The capture ended early, since it could follow no more processes or pages; select fewer" },
                { rewriter->n_lost > 0,
                  "Page faults were lost, so pages may be missing or under code that had them earlier; select "
                  "fewer processes, or lower -F" },
        };

        int r = strings_addf(&rewriter->facts, FACT_RESIDENT_GROWTH "=%.0f", sums->resident_bytes);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(notes); i++)
                if (notes[i].applies)
                        r = strings_addf(&rewriter->facts, FACT_NOTE "=%s", notes[i].text);
        return r;
}

static int set_period(void *context, _unused_ const struct replay_source *source,
                      const struct reader_record *record, _unused_ const struct view *view)
{
        const struct rewriter *rewriter = context;
        const struct page_sample *sample = u64map_get_pointer(&rewriter->samples, record->sample.period);

        if (!sample || sample->n_bytes < 1)
                return 0;
        *(uint64_t *)((struct sample_head *)record->header + 1) = (uint64_t)(sample->n_bytes + 0.5);
        return 1;
}

/* The new file takes the first one's name, by which the store keeps its symbols. */
static int replace_files(const char *folder_path, const struct cut *cut, struct error *error)
{
        _cleanup_(store_files_done) struct store_files files = { 0 };
        _cleanup_(cut_result_done) struct cut_result result = { 0 };
        _cleanup_close_ int folder_fd = open(folder_path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        struct store_file file;

        int r = folder_fd < 0 ? -errno : store_list(folder_fd, ".", &files);
        if (r < 0 || files.count == 0)
                return r ?: -ENODATA;

        _cleanup_close_ int fd = store_create(folder_fd, files.items[0].start_wall_ns, &file);
        r = fd < 0 ? fd : cut_write(cut, fd, &result, error);
        for (size_t i = 1; r >= 0 && i < files.count; i++)
                r = store_remove(folder_fd, files.items[i]);
        if (r >= 0 && renameat(folder_fd, STORE_NAME(file), folder_fd, STORE_NAME(files.items[0])) < 0)
                return -errno;
        return r;
}

int memory_rewrite(const char *folder_path, struct followed_processes *processes)
{
        _cleanup_(rewriter_done) struct rewriter rewriter = { .processes = processes,
                                                              .selection.until_ns = processes->end_ns };
        struct error ignored;

        int r = strings_add(&rewriter.selection.events, MEMORY_EVENT_NAME)
                        ?: inputs_add(&rewriter.inputs, folder_path, &rewriter.selection, &ignored);
        const struct replay_part part = { rewriter.inputs.items, rewriter.inputs.count, &rewriter.selection };
        if (r >= 0)
                r = weigh(&rewriter, &part, &ignored);
        if (r >= 0)
                r = add_facts(&rewriter);

        const struct cut cut = { .parts = &part,
                                 .n_parts = 1,
                                 .compression_level = 1,
                                 .facts = &rewriter.facts,
                                 .filter = { set_period, &rewriter } };
        return r < 0 ? r : replace_files(folder_path, &cut, &ignored);
}
