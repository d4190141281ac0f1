#include "source.h"

#include "input.h"
#include "path-ids.h"

#include <perfrec/off-cpu.h>
#include <perfrec/quantity.h>

#define KERNEL_TEXT_MAX_BYTES (256 * MIB)
/* A table's serials stay below this bit, but for the top one. */
#define SERIAL_INDEX_SHIFT 40

enum verdict {
        UNDECIDED,
        WANTED,
        UNWANTED
};

struct source {
        struct replay_source shown;
        const struct replay_handler *handler;
        int fd;
        struct reader *reader;
        struct reader_record record;
        bool waiting; /* the record has been read, and not played */
        struct error damage;

        struct time_span window;
        uint64_t file_start_ns; /* for the first records, which have no time; 0 for a later part of the file */
        uint64_t first_ns, now_ns, end_ns;
        bool entered; /* the window */
        bool filters_tasks, filters_cgroups, filters_cpus, filters_samples;
        bool *wanted_events;
        uint32_t stall_event; /* if its samples are to be cut to the window; else READER_NO_EVENT */
        struct u64map cgroup_verdicts, thread_cgroups;

        struct path_ids path_ids;
        uint64_t n_lost_records, n_lost_samples;

        /* For a bookmark, which outlasts the input. */
        uint64_t identity;
        uint64_t resumed_ns; /* where the window before this one ended; 0 if there was none */
};

void replay_source_free(struct source *source)
{
        if (!source)
                return;

        task_table_free(source->shown.tasks);
        reader_free(source->reader);
        closep(&source->fd);
        free(source->wanted_events);
        u64map_done(&source->cgroup_verdicts);
        u64map_done(&source->thread_cgroups);
        path_ids_done(&source->path_ids);
        free(source);
}

void replay_bookmark_done(struct replay_bookmark *bookmark)
{
        replay_source_free(atomic_exchange(&bookmark->source, NULL));
}

void replay_source_close(struct source *source)
{
        const struct input *input = source->shown.input;

        if (input->bookmark && input->ours && !replay_source_damage(source) &&
            source->window.until_ns < source->end_ns)
                source = atomic_exchange(&input->bookmark->source, source);
        replay_source_free(source);
}

/* Takes over from the bookmark's source, if that is of this file and has not gone too far. */
static bool resume(struct source *source, struct replay_bookmark *bookmark)
{
        _cleanup_(replay_source_freep) struct source *old = atomic_exchange(&bookmark->source, NULL);

        if (old && old->identity != source->identity)
                old = atomic_exchange(&bookmark->source, old);
        if (!old || old->identity != source->identity || old->window.until_ns > source->window.since_ns)
                return false;

        source->fd = TAKE_FD(old->fd);
        source->reader = TAKE_PTR(old->reader);
        source->shown.tasks = TAKE_PTR(old->shown.tasks);
        source->thread_cgroups = TAKE_STRUCT(old->thread_cgroups);
        source->record = old->record;
        source->waiting = old->waiting;
        source->first_ns = old->first_ns;
        source->now_ns = old->now_ns;
        source->resumed_ns = old->window.until_ns;
        return true;
}

/* Each window of a bookmark takes the whole of the samples that end in it. */
static uint32_t find_stall_event(const struct source *source)
{
        const struct file_events *events = &source->shown.file->events;
        const uint64_t fields = SAMPLE_HEAD_FIELDS | PERF_SAMPLE_PERIOD;
        const uint64_t others = PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID;
        bool cuts_sleeps = source->handler->cuts_sleeps && source->shown.input->ours;

        for (uint32_t i = 0; source->handler->cuts_stalls && !source->shown.input->bookmark && i < events->count;
             i++) {
                const struct file_event *event = &events->items[i];

                if ((streq(event->name, STALL_EVENT_NAME) ||
                     (cuts_sleeps && streq(event->name, OFF_CPU_EVENT_NAME))) &&
                    (event->attr.sample_type & (fields | others)) == fields && source->wanted_events[i])
                        return i;
        }
        return READER_NO_EVENT;
}

int replay_source_open(const struct input *input, const struct selection *selection, size_t index,
                       const struct replay_handler *handler, struct source **ret, struct error *error)
{
        _cleanup_(replay_source_freep) struct source *source = malloc(sizeof(*source));
        if (!source)
                return error_no_memory(error);

        *source = (struct source){
                .shown = { .input = input,
                           .selection = selection,
                           .index = index,
                           .covered = input_overlap(input, selection) },
                .handler = handler,
                .fd = -1,
                .window = input_window(input, selection),
                .file_start_ns = input->part.since_ns > 0 ? 0 : input->start_ns,
                .end_ns = input->end_ns,
                .filters_tasks = selection_filters_tasks(selection),
                .filters_cgroups = selection->cgroups.count + selection->units.count > 0,
                .filters_cpus = cpuset_count(&selection->cpus) > 0,
                .identity = input->identity,
        };
        source->filters_samples = source->filters_tasks || selection->events.count > 0;
        if (!input->bookmark || !resume(source, input->bookmark)) {
                int r = input_open_reader(input, &source->fd, &source->reader, error);
                if (r <= 0)
                        return r;
                source->shown.tasks = task_table_new(NULL, 0);
        }

        const struct reader_file *file = source->shown.file = reader_file(source->reader);
        source->wanted_events = calloc(file->events.count, sizeof(bool));
        if (!source->shown.tasks || !source->wanted_events ||
            (!input->ours && path_ids_add_section(&source->path_ids, &file->features) < 0))
                return error_no_memory(error);
        for (size_t i = 0; i < file->events.count; i++)
                source->wanted_events[i] = selection_has_event(selection, file->events.items[i].name);
        source->stall_event = find_stall_event(source);

        *ret = TAKE_PTR(source);
        return 1;
}

struct replay_source *replay_source_shown(struct source *source)
{
        return &source->shown;
}

uint64_t replay_source_time_ns(const struct source *source)
{
        return source->now_ns;
}

const char *replay_source_damage(const struct source *source)
{
        return source->damage.text[0] ? source->damage.text : NULL;
}

static inline void make_serials_unique(const struct source *source, struct view *view)
{
        view->image_serial ^= (uint64_t)source->shown.index << SERIAL_INDEX_SHIFT;
        view->thread_serial ^= (uint64_t)source->shown.index << SERIAL_INDEX_SHIFT;
}

static inline void take_view(struct source *source, uint32_t pid, uint32_t tid, uint64_t cgroup_id,
                             struct view *ret)
{
        task_table_view(source->shown.tasks, pid, tid, cgroup_id, source->now_ns, ret);
        make_serials_unique(source, ret);
}

static inline bool wants_cpu(const struct source *source, uint32_t cpu)
{
        return !source->filters_cpus || cpuset_has(&source->shown.selection->cpus, cpu);
}

static bool wants_cgroup(struct source *source, const struct cgroup *cgroup)
{
        if (!source->filters_cgroups)
                return true;
        if (!cgroup || !cgroup->path)
                return false;

        uint64_t verdict = u64map_get(&source->cgroup_verdicts, cgroup->id);
        if (verdict == UNDECIDED) {
                verdict = selection_has_cgroup(source->shown.selection, cgroup->path) ? WANTED : UNWANTED;
                (void)u64map_put(&source->cgroup_verdicts, cgroup->id, verdict);
        }
        return verdict == WANTED;
}

/* Returns whether anything is left. */
static bool cut_stall(const struct source *source, struct reader_record *record)
{
        struct sample *sample = &record->sample;
        struct sample_head *head = (struct sample_head *)sample->record;
        uint64_t start_ns = saturating_sub(sample->time_ns, sample->period);
        uint64_t early_ns = saturating_sub(source->window.since_ns, start_ns);

        sample->time_ns = record->time_ns = MIN(sample->time_ns, source->window.until_ns - 1);
        sample->period = *(uint64_t *)(head + 1) = saturating_sub(sample->time_ns, start_ns + early_ns);
        sample_set_asleep_s(head, sample_asleep_s(sample) + early_ns / NS_PER_S);
        return sample->period > 0;
}

static inline int play_sample(struct source *source)
{
        const struct replay_handler *handler = source->handler;
        struct reader_record *record = &source->record;
        struct sample *sample = &record->sample;
        struct view view;

        if (record->event == source->stall_event && !cut_stall(source, record))
                return 0;
        if (source->entered && source->wanted_events[record->event] && wants_cpu(source, sample->cpu)) {
                if (sample->cgroup_id == 0)
                        sample->cgroup_id = u64map_get(&source->thread_cgroups, sample->tid);
                take_view(source, sample->pid, sample->tid, sample->cgroup_id, &view);
                if (!source->filters_tasks ||
                    (wants_cgroup(source, view.cgroup) && selection_has_task(source->shown.selection, &view)))
                        return handler->sample(handler->context, &source->shown, record, &view);
        }
        if (source->now_ns < source->resumed_ns)
                atomic_store(&source->shown.input->bookmark->missed, true);
        if (sample->counters.count > 0 && handler->skipped)
                handler->skipped(handler->context, &source->shown, record);
        return 0;
}

static void count(const struct source *source, uint32_t cpu, enum account account, uint64_t n)
{
        if (n > 0 && source->entered && source->handler->count && wants_cpu(source, cpu))
                source->handler->count(source->handler->context, cpu, account, n, source->now_ns);
}

static void play_accounts(const struct source *source, const struct own_record *own)
{
        struct own_account entry;

        for (size_t offset = 0; offset + sizeof(entry) <= own->payload_bytes; offset += sizeof(entry)) {
                memcpy(&entry, own->payload + offset, sizeof(entry));

                bool of_written = entry.account == ACCOUNT_LATE || entry.account == ACCOUNT_UNRESOLVED;
                if (entry.account < ACCOUNT_COUNT && entry.account != ACCOUNT_WRITTEN &&
                    entry.account != ACCOUNT_THROTTLED && !(of_written && source->filters_samples))
                        count(source, entry.cpu, entry.account, entry.count);
        }
}

static int play_own(struct source *source, const struct perf_event_header *record)
{
        const struct own_record *own;

        if ((own = own_record_cast(record, OWN_THREAD_CGROUP))) {
                const struct own_thread_cgroup *entry = (const void *)own->payload;

                if (entry->cgroup_id != 0)
                        return u64map_put(&source->thread_cgroups, entry->tid, entry->cgroup_id);
                u64map_remove(&source->thread_cgroups, entry->tid);
        } else if ((own = own_record_cast(record, OWN_ACCOUNTS))) {
                play_accounts(source, own);
        }
        record_read_end_fact(record, &source->end_ns);
        return task_table_apply(source->shown.tasks, record, source->now_ns, NULL) == -ENOMEM ? -ENOMEM : 0;
}

/* perf may report one loss in both kinds of record, so the larger sum counts. Our own files have accounts. */
static void play_loss(struct source *source, uint64_t *sum, uint64_t n)
{
        uint64_t before = MAX(source->n_lost_records, source->n_lost_samples);

        *sum = saturating_add(*sum, n);
        if (!source->shown.input->ours)
                count(source, source->record.trailer.cpu, ACCOUNT_LOST_IN_KERNEL, saturating_sub(*sum, before));
}

/* Older versions of perf let the kernel's mapping reach from 0, or up to the end of memory across the modules. Its
 * offset is where the text really starts. */
static void trim_kernel_mapping(struct record_mmap *map)
{
        uint64_t end = saturating_add(map->start, map->length);

        if (map->file_offset > map->start && map->file_offset < end)
                map->start = map->file_offset;
        map->length = MIN(end - map->start, KERNEL_TEXT_MAX_BYTES);
}

static int apply_foreign_mapping(struct source *source, struct record_mmap *map)
{
        if (record_in_kernel(&map->header))
                map->pid = KERNEL_PID;

        _cleanup_(binary_unrefp) struct binary *binary = binary_from_record(map, source->now_ns);
        if (!binary)
                return -ENOMEM;
        if (binary->kind == BINARY_KERNEL)
                trim_kernel_mapping(map);
        path_ids_identify(&source->path_ids, binary);
        return task_table_apply(source->shown.tasks, &map->header, source->now_ns, binary);
}

static bool is_mapping(const struct perf_event_header *record)
{
        return record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2;
}

static int show_other(struct source *source)
{
        struct reader_record *record = &source->record;
        uint32_t type = record->header->type, pid = record->trailer.pid, tid = record->trailer.tid;
        bool throttle = type == PERF_RECORD_THROTTLE || type == PERF_RECORD_UNTHROTTLE;
        bool switches = type == PERF_RECORD_SWITCH || type == PERF_RECORD_SWITCH_CPU_WIDE;
        struct view view;

        if (type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT) {
                pid = ((const struct record_task *)record->header)->pid;
                tid = ((const struct record_task *)record->header)->tid;
        } else if (type == PERF_RECORD_COMM || is_mapping(record->header)) {
                pid = ((const struct record_comm *)record->header)->pid;
                tid = ((const struct record_comm *)record->header)->tid;
        } else if (type == PERF_RECORD_KSYMBOL || type == PERF_RECORD_CGROUP) {
                pid = tid = KERNEL_PID;
        }
        if ((throttle && !source->wanted_events[record->event]) ||
            ((throttle || switches) && !wants_cpu(source, record->trailer.cpu)))
                return 0;

        take_view(source, pid, tid, 0, &view);
        if (pid != KERNEL_PID && !throttle && !selection_has_task(source->shown.selection, &view))
                return 0;
        record->time_ns = record->trailer.time_ns = source->now_ns;
        return source->handler->other(source->handler->context, &source->shown, record, &view);
}

static int play_other(struct source *source)
{
        struct perf_event_header *record = source->record.header;

        switch (record->type) {
        case RECORD_EVENT_TYPE:
                return play_own(source, record);
        case RECORD_BUILD_ID:
                return path_ids_add_record(&source->path_ids, record);
        case PERF_RECORD_LOST:
                play_loss(source, &source->n_lost_records, ((const struct record_lost *)record)->count);
                return 0;
        case PERF_RECORD_LOST_SAMPLES:
                play_loss(source, &source->n_lost_samples, record_samples_lost(record));
                return 0;
        case PERF_RECORD_FORK:
                u64map_remove(&source->thread_cgroups, ((const struct record_task *)record)->tid);
                break;
        default:
                if (source->record.event == READER_NO_EVENT)
                        return 0;
        }

        task_table_expire(source->shown.tasks, source->now_ns);
        int r = is_mapping(record) && !source->shown.input->ours
                        ? apply_foreign_mapping(source, (struct record_mmap *)record)
                        : task_table_apply(source->shown.tasks, record, source->now_ns, NULL);
        if (r == -ENOMEM)
                return r;
        return source->entered && source->handler->other ? show_other(source) : 0;
}

static void show_alive(void *context, const struct view *view)
{
        const struct source *source = context;
        struct view unique = *view;

        make_serials_unique(source, &unique);
        if (selection_has_task(source->shown.selection, view))
                source->handler->alive(source->handler->context, &unique, source->now_ns);
}

static void enter_window(struct source *source)
{
        source->entered = true;
        if (source->handler->alive)
                task_table_visit(source->shown.tasks, show_alive, source);
}

/* A file that does not say where it starts or ends is known to reach as far as its records. */
static int finish(struct source *source)
{
        const struct input *input = source->shown.input;
        struct time_span *covered = &source->shown.covered;
        uint64_t end_ns = saturating_add(source->now_ns, 1);

        if (!replay_source_damage(source))
                end_ns = source->end_ns != TIME_NEVER ? source->end_ns : MAX(end_ns, input->flushed_ns);
        covered->since_ns = MAX(covered->since_ns, input->start_ns ?: source->first_ns);
        covered->until_ns = MIN(source->window.until_ns, end_ns);
        return 0;
}

static inline int read_record(struct source *source)
{
        const struct input *input = source->shown.input;

        int r = reader_next(source->reader, &source->record, &source->damage);
        if (r != 0 || !input->bookmark || !input->ours)
                return r;

        r = reader_follow(source->reader, &source->damage);
        return r <= 0 ? r : reader_next(source->reader, &source->record, &source->damage);
}

/* Goes on from the first record after the window, and shows only stalls. They come at the window's last instant. */
static int play_later_stalls(struct source *source, uint64_t limit_ns)
{
        uint64_t horizon_ns = saturating_add(source->window.until_ns, 2 * STALL_PART_MAX_NS);
        int r = 1;

        source->now_ns = source->window.until_ns - 1;
        if (source->now_ns > limit_ns)
                return 1;
        if (!source->entered)
                enter_window(source);

        for (; r > 0 && source->record.time_ns < horizon_ns; r = read_record(source)) {
                bool is_sample = source->record.header->type == PERF_RECORD_SAMPLE;

                source->entered = is_sample && source->record.event == source->stall_event;
                r = source->entered ? play_sample(source) : is_sample ? 0 : play_other(source);
                if (r < 0)
                        return r;
        }
        /* Damage behind the window takes nothing else from it. */
        source->damage.text[0] = '\0';
        return r == -ENOMEM ? r : finish(source);
}

int replay_source_play(struct source *source, uint64_t limit_ns)
{
        for (;;) {
                if (!source->waiting) {
                        int r = read_record(source);
                        if (r <= 0)
                                return r == -ENOMEM ? r : finish(source);
                        source->now_ns = MAX(source->now_ns, source->record.time_ns);
                        source->first_ns = source->first_ns ?: source->now_ns;
                }
                if (MAX(source->now_ns, source->record.time_ns) >= source->window.until_ns &&
                    source->window.until_ns != TIME_NEVER) {
                        source->waiting = true;
                        return source->stall_event == READER_NO_EVENT ? finish(source)
                                                                      : play_later_stalls(source, limit_ns);
                }
                source->waiting = source->now_ns > limit_ns;
                if (source->waiting)
                        return 1;
                if (!source->entered && MAX(source->now_ns, source->file_start_ns) >= source->window.since_ns)
                        enter_window(source);

                int r = source->record.header->type == PERF_RECORD_SAMPLE ? play_sample(source)
                                                                          : play_other(source);
                if (r < 0)
                        return r;
        }
}
