/* It works on the records as they are in the file, with a reader's task table, so it cannot know more than a reader
 * does. In the daemon that is the writer's thread, and the way of a sample up to there costs nothing more. */
#include <perfrec/accounts.h>
#include <perfrec/cpu-time.h>
#include <perfrec/interner.h>
#include <perfrec/summary.h>
#include <perfrec/tasks.h>

#define MATCH_SLOTS 256U

struct task_key {
        uint32_t pid, cgroup;
        char process[COMM_BYTES];
};

struct thread_key {
        uint32_t task, tid;
        char name[COMM_BYTES];
};

/* Until another record comes, samples like this are of this task. */
struct match {
        uint64_t generation, cgroup_id;
        uint32_t pid, tid, task;
};

struct summarizer {
        const struct file_events *events;
        struct cpu_time_use *uses;
        struct u64map event_numbers; /* the index plus one, by id */
        struct task_table *table;
        struct u64map thread_cgroups;
        uint32_t n_alive; /* threads that were forked and have not exited */

        struct interner cgroups, tasks, threads;
        ARRAY(size_t) last_cells; /* the index plus one, by task */
        struct summary summary;   /* until the end, with only its start, cells and losses */
        struct buffer vitals;

        uint64_t start_ns, now_ns;
        uint64_t counted_ns; /* the time of the last sample or loss */
        uint64_t second, next_second_ns;
        uint64_t generation; /* rises with each record that is no sample */
        struct match matches[MATCH_SLOTS];
        bool failed;
};

void summarizer_free(struct summarizer *summarizer)
{
        if (!summarizer)
                return;

        free(summarizer->uses);
        u64map_done(&summarizer->event_numbers);
        task_table_free(summarizer->table);
        u64map_done(&summarizer->thread_cgroups);
        interner_done(&summarizer->cgroups);
        interner_done(&summarizer->tasks);
        interner_done(&summarizer->threads);
        array_done(&summarizer->last_cells);
        summary_done(&summarizer->summary);
        buffer_done(&summarizer->vitals);
        free(summarizer);
}

static bool has_our_layout(const struct perf_event_attr *attr)
{
        return attr->sample_id_all && (attr->sample_type & (SAMPLE_HEAD_FIELDS | PERF_SAMPLE_ID |
                                                            PERF_SAMPLE_STREAM_ID)) == SAMPLE_HEAD_FIELDS;
}

struct summarizer *summarizer_new(const struct file_events *events, const struct strings *facts,
                                  struct clock_pair start)
{
        _cleanup_(summarizer_freep) struct summarizer *summarizer = calloc(1, sizeof(*summarizer));
        struct error ignored;

        if (!summarizer || cpu_time_plan(events, facts, &(struct selection){ 0 }, &summarizer->uses, &ignored) < 0)
                return NULL;
        for (size_t i = 0; i < events->count; i++) {
                if (!has_our_layout(&events->items[i].attr))
                        return NULL;
                ARRAY_FOREACH(id, &events->items[i].ids)
                        if (u64map_put(&summarizer->event_numbers, *id, i + 1) < 0)
                                return NULL;
        }
        summarizer->events = events;
        summarizer->summary.start_ns = summary_clock_ns(start, start.sample_ns) % NS_PER_S;
        summarizer->start_ns = summarizer->counted_ns = start.sample_ns;
        summarizer->generation = 1;
        summarizer->table = task_table_new(NULL, 0);
        return summarizer->table ? TAKE_PTR(summarizer) : NULL;
}

static inline int move_to_second(struct summarizer *summarizer, uint64_t time_ns)
{
        if (time_ns < summarizer->counted_ns)
                return -ERANGE;
        summarizer->counted_ns = time_ns;
        if (time_ns < summarizer->next_second_ns)
                return 0;

        uint64_t elapsed_ns = saturating_add(summarizer->summary.start_ns, time_ns - summarizer->start_ns);
        summarizer->second = elapsed_ns / NS_PER_S;
        summarizer->next_second_ns = saturating_add(time_ns, NS_PER_S - elapsed_ns % NS_PER_S);
        return summarizer->second > UINT32_MAX ? -ERANGE : 0;
}

static int find_task(struct summarizer *summarizer, const struct sample *sample, uint32_t *ret)
{
        struct task_key task = { .pid = sample->pid };
        struct thread_key thread = { .tid = sample->tid };
        struct view view;
        uint32_t ignored;

        task_table_view(summarizer->table, sample->pid, sample->tid,
                        sample->cgroup_id ?: u64map_get(&summarizer->thread_cgroups, sample->tid),
                        summarizer->now_ns, &view);
        memcpy(task.process, view.leader_name, strnlen(view.leader_name, COMM_BYTES - 1));
        memcpy(thread.name, view.name, strnlen(view.name, COMM_BYTES - 1));

        const char *path = view.cgroup && view.cgroup->path ? view.cgroup->path : "";
        if (interner_add(&summarizer->cgroups, path, strlen(path) + 1, &task.cgroup) < 0)
                return -ENOMEM;

        int r = interner_add(&summarizer->tasks, &task, sizeof(task), &thread.task);
        if (r < 0 || (r > 0 && !array_push(&summarizer->last_cells)) ||
            interner_add(&summarizer->threads, &thread, sizeof(thread), &ignored) < 0)
                return -ENOMEM;

        *ret = thread.task;
        return summarizer->threads.ends.count > SUMMARY_MAX_THREADS ||
                               summarizer->cgroups.keys.size > SUMMARY_MAX_BYTES
                       ? -E2BIG
                       : 0;
}

static inline int add_to_cell(struct summarizer *summarizer, uint32_t task, uint64_t cpu_ns)
{
        struct summary *summary = &summarizer->summary;
        size_t *number = &summarizer->last_cells.items[task];

        if (*number > 0 && summary->cells.items[*number - 1].second == summarizer->second) {
                struct summary_cell *cell = &summary->cells.items[*number - 1];

                cell->samples++;
                cell->cpu_ns = saturating_add(cell->cpu_ns, cpu_ns);
                return 0;
        }
        *number = summary->cells.count + 1;
        if (*number > SUMMARY_MAX_CELLS)
                return -E2BIG;
        return array_append(&summary->cells,
                            (struct summary_cell){ (uint32_t)summarizer->second, task, 1, cpu_ns });
}

static inline int add_sample(struct summarizer *summarizer, struct perf_event_header *record)
{
        const struct sample_head *head = (const void *)record;
        uint64_t number = record->size >= sizeof(*head) ? u64map_get(&summarizer->event_numbers, head->id) : 0;
        struct sample sample;

        if (number == 0)
                return -EBADMSG;
        summarizer->now_ns = MAX(summarizer->now_ns, head->time_ns);

        const struct cpu_time_use *use = &summarizer->uses[number - 1];
        if (!use->counted)
                return 0;
        if (head->time_ns < summarizer->now_ns || move_to_second(summarizer, head->time_ns) < 0 ||
            sample_parse(&summarizer->events->items[number - 1].attr, record, &sample) < 0)
                return -EBADMSG;

        struct match *match = &summarizer->matches[sample.tid % MATCH_SLOTS];
        if (match->generation != summarizer->generation || match->tid != sample.tid || match->pid != sample.pid ||
            match->cgroup_id != sample.cgroup_id) {
                *match = (struct match){ summarizer->generation, sample.cgroup_id, sample.pid, sample.tid, 0 };

                int r = find_task(summarizer, &sample, &match->task);
                if (r < 0)
                        return r;
        }
        return add_to_cell(summarizer, match->task, cpu_time_ns(use, &sample));
}

/* Accounts have no time, and count at that of the record before them. */
static int add_losses(struct summarizer *summarizer, const struct own_record *record)
{
        struct summary *summary = &summarizer->summary;
        struct account_row row = { 0 };
        struct own_account entry;

        for (size_t offset = 0; offset + sizeof(entry) <= record->payload_bytes; offset += sizeof(entry)) {
                memcpy(&entry, record->payload + offset, sizeof(entry));
                if (entry.account < ACCOUNT_COUNT)
                        row.of[entry.account] = saturating_add(row.of[entry.account], entry.count);
        }

        uint64_t n_lost = account_row_lost(&row);
        if (n_lost == 0)
                return 0;
        if (move_to_second(summarizer, MAX(summarizer->now_ns, summarizer->start_ns)) < 0 ||
            summary->losses.count == SUMMARY_MAX_CELLS)
                return -ERANGE;

        struct summary_loss *last =
                summary->losses.count > 0 ? &summary->losses.items[summary->losses.count - 1] : NULL;
        if (!last || last->second != summarizer->second)
                return array_append(&summary->losses, (struct summary_loss){ summarizer->second, n_lost });
        last->samples = saturating_add(last->samples, n_lost);
        return 0;
}

static void add_vitals(struct summarizer *summarizer, const struct own_record *record)
{
        summarizer->summary.lacks_vitals |=
                summarizer->vitals.size + record->payload_bytes > SUMMARY_MAX_VITALS_BYTES;
        if (summarizer->summary.lacks_vitals)
                buffer_done(&summarizer->vitals);
        else
                buffer_append(&summarizer->vitals, record->payload, record->payload_bytes);
}

static int add_own(struct summarizer *summarizer, const struct perf_event_header *record)
{
        const struct own_record *own = own_record_cast(record, OWN_ACCOUNTS);
        if (own)
                return add_losses(summarizer, own);

        own = own_record_cast(record, OWN_VITALS);
        if (own) {
                add_vitals(summarizer, own);
                return buffer_status(&summarizer->vitals);
        }

        own = own_record_cast(record, OWN_THREAD_CGROUP);
        if (!own)
                return task_table_apply(summarizer->table, record, summarizer->now_ns, NULL);

        const struct own_thread_cgroup *entry = (const void *)own->payload;
        if (summarizer->thread_cgroups.count > SUMMARY_MAX_THREADS)
                return -E2BIG;
        if (entry->cgroup_id != 0)
                return u64map_put(&summarizer->thread_cgroups, entry->tid, entry->cgroup_id);
        u64map_remove(&summarizer->thread_cgroups, entry->tid);
        return 0;
}

static int add_other(struct summarizer *summarizer, struct perf_event_header *record)
{
        uint32_t type = record->type;

        summarizer->generation++;
        if (type >= RECORD_USER_FIRST)
                return type == RECORD_EVENT_TYPE ? add_own(summarizer, record) : 0;
        if (record->size < sizeof(*record) + sizeof(struct record_trailer))
                return -EBADMSG;

        summarizer->now_ns = MAX(summarizer->now_ns, record_trailer(record)->time_ns);
        if (type == PERF_RECORD_LOST || type == PERF_RECORD_LOST_SAMPLES)
                return 0;
        task_table_expire(summarizer->table, summarizer->now_ns);

        if (type == PERF_RECORD_FORK) {
                u64map_remove(&summarizer->thread_cgroups, ((const struct record_task *)record)->tid);
                if (++summarizer->n_alive > SUMMARY_MAX_THREADS)
                        return -E2BIG;
        } else if (type == PERF_RECORD_EXIT) {
                summarizer->n_alive -= summarizer->n_alive > 0;
        } else if (type != PERF_RECORD_COMM && type != PERF_RECORD_CGROUP) {
                return 0;
        }
        return task_table_apply(summarizer->table, record, summarizer->now_ns, NULL);
}

void summarizer_add(struct summarizer *summarizer, const void *records, size_t n_bytes)
{
        if (!summarizer || summarizer->failed)
                return;

        RECORD_FOREACH(record, records, n_bytes)
                if ((record->type == PERF_RECORD_SAMPLE ? add_sample(summarizer, record)
                                                        : add_other(summarizer, record)) < 0) {
                        summarizer->failed = true;
                        return;
                }
}

struct listed_thread {
        struct summary_task task;
        struct summary_thread thread;
        uint32_t task_number;
};

static int compare_threads(const void *left, const void *right)
{
        const struct listed_thread *a = left, *b = right;

        if (a->task.pid != b->task.pid)
                return a->task.pid < b->task.pid ? -1 : 1;
        if (a->task_number != b->task_number)
                return strcmp(a->task.process, b->task.process) ?: strcmp(a->task.cgroup, b->task.cgroup);
        if (a->thread.tid != b->thread.tid)
                return a->thread.tid < b->thread.tid ? -1 : 1;
        return strcmp(a->thread.name, b->thread.name);
}

static struct listed_thread thread_at(const struct summarizer *summarizer, uint32_t number)
{
        size_t n_bytes;
        const struct thread_key *thread = interner_key(&summarizer->threads, number, &n_bytes);
        const struct task_key *task = interner_key(&summarizer->tasks, thread->task, &n_bytes);

        return (struct listed_thread){
                .task = { .pid = task->pid,
                          .process = task->process,
                          .cgroup = interner_key(&summarizer->cgroups, task->cgroup, &n_bytes) },
                .thread = { thread->tid, thread->name },
                .task_number = thread->task,
        };
}

/* Fills in the tasks and threads, and gives the cells the tasks' places. */
static int list_tasks(struct summarizer *summarizer)
{
        struct summary *summary = &summarizer->summary;
        size_t count = summarizer->threads.ends.count;
        _cleanup_free_ struct listed_thread *list = calloc(count + 1, sizeof(*list));
        _cleanup_free_ uint32_t *places = calloc(count + 1, sizeof(*places));

        if (!list || !places)
                return -ENOMEM;
        for (uint32_t i = 0; i < count; i++)
                list[i] = thread_at(summarizer, i);
        qsort(list, count, sizeof(*list), compare_threads);

        for (uint32_t i = 0; i < count; i++) {
                if (i == 0 || list[i].task_number != list[i - 1].task_number) {
                        places[list[i].task_number] = (uint32_t)summary->tasks.count;
                        list[i].task.first_thread = i;
                        if (array_append(&summary->tasks, list[i].task) < 0)
                                return -ENOMEM;
                }
                summary->tasks.items[summary->tasks.count - 1].n_threads++;
                if (array_append(&summary->threads, list[i].thread) < 0)
                        return -ENOMEM;
        }
        ARRAY_FOREACH(cell, &summary->cells)
                cell->task = places[cell->task];
        return 0;
}

static int compare_cells(const void *left, const void *right)
{
        const struct summary_cell *a = left, *b = right;

        if (a->second != b->second)
                return a->second < b->second ? -1 : 1;
        return (a->task > b->task) - (a->task < b->task);
}

const struct summary *summarizer_finish(struct summarizer *summarizer, uint64_t end_ns)
{
        if (!summarizer || summarizer->failed || summarizer->counted_ns > end_ns || list_tasks(summarizer) < 0)
                return NULL;

        array_sort(&summarizer->summary.cells, compare_cells);
        summarizer->summary.vitals = summarizer->vitals.data;
        summarizer->summary.vitals_bytes = summarizer->vitals.size;
        return &summarizer->summary;
}
