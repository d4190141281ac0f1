#include "binaries/jit.h"
#include "binaries/jit-copy.h"
#include "binaries/table.h"
#include <perfrec/quantity.h>

#define IMAGES_MAX 1024U
#define LOOK_EVERY_NS (500 * NS_PER_MS)
#define TIMEOUT_NS (2 * NS_PER_S)
/* Where a process has its files is not known beforehand. With so many keys, one that stalls holds up few others. */
#define JOB_KEYS 16U
/* Samples are held back for less than a second, in which a machine starts fewer programs than this. */
#define RECENT_STARTS 4096U
#define RECENT_DUMPS 64U
/* Another recording may still hold back samples from so long before an image's first. */
#define FIRST_EPOCH_LEAD_NS (5 * NS_PER_S)
/* The ELF file is made from the start each time. Unless someone waits for it, that is paid for by the growth of the
 * JIT's files or by a pause of a second for so many bytes. */
#define ELF_BYTES_PER_S (128 * KIB)
/* A file of this size gets no more epochs. */
#define ELF_ENOUGH_BYTES (32 * MIB)
/* The ELF file of a copy beyond this size takes so much memory that only one is made at a time. */
#define LARGE_COPY_BYTES (256 * KIB)
/* An epoch that meets the limit has no names, so one starts shortly before. */
#define LAST_EPOCH_BYTES (JIT_MAX_BYTES / 8 * 7)

/* What the merge thread knows of an image. */
struct news {
        uint64_t ran_until_ns;
        bool replaced;   /* by an exec or a fork, at that time */
        char *dump_path; /* set once */
};

struct image {
        struct jit *jit;
        uint64_t key, start_ns, seen_ns;
        uint32_t pid;
        char subject[64];

        /* Under the table's lock. */
        struct news news;
        uint64_t searched_ns;
        bool is_in_new_file;
        int error;                                /* of the last update */
        uint64_t epoch_starts_ns[JIT_EPOCHS_MAX]; /* only the job adds to them */
        uint32_t n_epochs;

        /* The job's. */
        struct job job;
        struct jit_copy copy;
        uint64_t opened_ns, gone_ns, hurried_ns;
        uint64_t elf_tried_ns, elf_tried_bytes; /* when it was last to be made, and what was stored then */
        uint64_t epoch_bytes;                   /* what was stored at the start of the last epoch */
        int elf_error;
        bool has_ended;
};

struct jit {
        struct binaries *binaries;
        _Atomic(uint64_t) witnessed_ns, next_warning_ns, latest_epoch_ns, hurried_ns;
        atomic_size_t n_images;
        struct u64map newest; /* by pid, under the table's lock */
        pthread_mutex_t large_elf_lock;

        /* The merge thread's. */
        struct recent_start {
                uint32_t pid;
                uint64_t time_ns;
        } starts[RECENT_STARTS];
        /* For a process whose earlier sample is still held back, so that it has no image yet. */
        struct recent_dump {
                uint32_t pid;
                uint64_t time_ns;
                char *path;
        } dumps[RECENT_DUMPS];
        size_t n_dumps_seen;
};

static void run(struct job *job);

/* A runtime maps its jitdump file so that profilers learn the path. */
static bool is_dump_path(const char *path)
{
        const char *name = strrchr(path, '/');

        return name && startswith(name, "/jit-") && endswith(name, ".dump");
}

static char *find_dump_path(const struct jit *jit, const struct view *view, uint64_t time_ns)
{
        for (struct mapping piece = { 0 }; space_next(&view->user, piece.end, &piece);)
                if (is_dump_path(piece.binary->path))
                        return strdup(piece.binary->path);

        for (const struct recent_dump *dump = jit->dumps; dump < jit->dumps + RECENT_DUMPS; dump++)
                if (dump->path && dump->pid == view->pid && dump->time_ns >= time_ns)
                        return strdup(dump->path);
        return NULL;
}

static struct image *add_image(struct jit *jit, uint64_t key, const struct view *view, uint64_t time_ns)
{
        const struct recent_start *start = &jit->starts[view->pid % RECENT_STARTS];
        struct image *earlier = u64map_get_pointer(&jit->newest, view->pid);
        bool too_late = start->pid == view->pid && start->time_ns > time_ns;

        _cleanup_free_ struct image *image =
                too_late || jit->n_images == IMAGES_MAX ? NULL : malloc(sizeof(*image));
        if (!image || u64map_put_pointer(&jit->newest, view->pid, image) < 0)
                return NULL;

        /* After a loss of records the process has a new serial, and the copy for the old one ends here. */
        if (earlier && !earlier->news.replaced) {
                earlier->news.replaced = true;
                earlier->news.ran_until_ns = MAX(earlier->news.ran_until_ns, earlier->seen_ns);
        }
        *image = (struct image){ .jit = jit,
                                 .job = { .run = run,
                                          .key = view->pid % JOB_KEYS + 1,
                                          .priority = JOB_NORMAL,
                                          .timeout_ns = TIMEOUT_NS,
                                          .subject = image->subject },
                                 .key = key,
                                 .pid = view->pid,
                                 .start_ns = view->image_start_ns,
                                 .seen_ns = time_ns,
                                 .epoch_starts_ns = { saturating_sub(time_ns, FIRST_EPOCH_LEAD_NS) },
                                 .n_epochs = 1 };
        snprintf(image->subject, sizeof(image->subject), "the JIT files of process %u", view->pid);
        jit->n_images++;
        pool_submit(jit->binaries->setup.pool, &image->job, 0, time_ns);
        return TAKE_PTR(image);
}

static uint64_t key_of(const struct jit *jit, const struct view *view)
{
        return hash_bytes(jit->binaries->salt, &view->image_serial, sizeof(view->image_serial));
}

static uint64_t follow(void *context, const struct view *view, uint64_t time_ns)
{
        struct jit *jit = context;
        uint64_t key = key_of(jit, view);

        /* The code then stays anonymous to perf, which looks for the live map. */
        if (!jit->binaries->stores_symbols)
                return 0;
        LOCK_SCOPE(&jit->binaries->lock);

        struct image *image = u64map_get_pointer(&jit->newest, view->pid);
        if (!image || image->key != key)
                image = add_image(jit, key, view, time_ns);
        if (!image)
                return key;

        image->is_in_new_file = true;
        if (!image->news.dump_path && time_ns >= image->searched_ns + LOOK_EVERY_NS) {
                image->news.dump_path = find_dump_path(jit, view, time_ns);
                image->searched_ns = time_ns;
        }
        return key;
}

static uint32_t epoch_at(void *context, const struct view *view, uint64_t time_ns)
{
        struct jit *jit = context;
        LOCK_SCOPE(&jit->binaries->lock);

        const struct image *image = u64map_get_pointer(&jit->newest, view->pid);
        for (uint32_t epoch = image && image->key == key_of(jit, view) ? image->n_epochs : 0; epoch-- > 0;)
                if (image->epoch_starts_ns[epoch] <= time_ns)
                        return epoch;
        return JIT_EPOCH_NONE;
}

static uint64_t latest_epoch_ns(void *context)
{
        return ((struct jit *)context)->latest_epoch_ns;
}

struct jit_client jit_sink_client(struct jit *jit)
{
        return (struct jit_client){ follow, epoch_at, latest_epoch_ns, jit };
}

void jit_hurry(struct jit *jit, uint64_t time_ns)
{
        jit->hurried_ns = MAX(jit->hurried_ns, time_ns);
}

static void witness_mapping(struct jit *jit, const struct record_mmap2 *record, uint64_t time_ns)
{
        if (!is_dump_path(record->path))
                return;

        struct recent_dump *dump = &jit->dumps[jit->n_dumps_seen++ % RECENT_DUMPS];
        free(dump->path);
        *dump = (struct recent_dump){ record->pid, time_ns, strdup(record->path) };

        LOCK_SCOPE(&jit->binaries->lock);
        struct image *image = u64map_get_pointer(&jit->newest, record->pid);
        if (image && !image->news.replaced && !image->news.dump_path)
                image->news.dump_path = strdup(record->path);
}

static void witness_task(struct jit *jit, const struct perf_event_header *record, uint64_t time_ns)
{
        const struct record_task *task = (const void *)record;
        bool execs = record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC);
        bool starts = execs || (record->type == PERF_RECORD_FORK && task->pid == task->tid);

        if (!starts && record->type != PERF_RECORD_EXIT)
                return;

        uint32_t pid = execs ? ((const struct record_comm *)record)->pid : task->pid;
        if (starts)
                jit->starts[pid % RECENT_STARTS] = (struct recent_start){ pid, time_ns };
        if (jit->n_images == 0)
                return;

        LOCK_SCOPE(&jit->binaries->lock);
        struct image *image = u64map_get_pointer(&jit->newest, pid);
        if (image && !image->news.replaced) {
                image->news.ran_until_ns = time_ns;
                image->news.replaced = starts;
        }
}

void jit_witness(struct jit *jit, const struct perf_event_header *record, uint64_t time_ns)
{
        if (record->type == PERF_RECORD_MMAP2)
                witness_mapping(jit, (const void *)record, time_ns);
        else
                witness_task(jit, record, time_ns);
}

void jit_advance(struct jit *jit, uint64_t time_ns)
{
        jit->witnessed_ns = time_ns;
}

void binaries_note_exit(struct binaries *binaries, uint32_t pid)
{
        if (binaries->jit->n_images == 0)
                return;

        LOCK_SCOPE(&binaries->lock);
        struct image *image = u64map_get_pointer(&binaries->jit->newest, pid);
        if (image)
                pool_submit(binaries->setup.pool, &image->job, 0, TIME_NEVER);
}

static bool nears_limit(const struct image *image)
{
        return image->copy.stored_bytes >= LAST_EPOCH_BYTES && image->elf_tried_bytes < LAST_EPOCH_BYTES;
}

/* Each epoch repeats the names that last. So it takes a doubling, of the image's age or of its files, to get one.
 */
static bool needs_epoch(const struct image *image, uint64_t now_ns)
{
        const struct jit_copy *copy = &image->copy;
        uint64_t start_ns = image->epoch_starts_ns[image->n_epochs - 1];

        if (copy->full || start_ns > now_ns || image->n_epochs == JIT_EPOCHS_MAX)
                return false;
        if (nears_limit(image))
                return true;
        return copy->is_contested && copy->elf_bytes < ELF_ENOUGH_BYTES &&
               (now_ns - start_ns >= saturating_sub(start_ns, image->seen_ns) ||
                copy->stored_bytes >= 2 * image->epoch_bytes);
}

/* The clock is read under the lock, so no sample of the new epoch has been written yet. */
static void start_epoch(struct image *image)
{
        LOCK_SCOPE(&image->jit->binaries->lock);

        image->jit->latest_epoch_ns = image->epoch_starts_ns[image->n_epochs++] =
                (clock_now_ns() / NS_PER_S + 1) * NS_PER_S;
        image->epoch_bytes = image->copy.stored_bytes;
}

/* Keeps the ELF file for perf up with the stored copy. */
static int keep_elf(struct image *image, bool is_awaited)
{
        struct binaries *binaries = image->jit->binaries;
        struct jit_copy *copy = &image->copy;
        uint64_t now_ns = clock_now_ns(), n_bytes = copy->stored_bytes;
        bool is_paid_for = n_bytes >= image->elf_tried_bytes + image->elf_tried_bytes / 2 ||
                           now_ns - image->elf_tried_ns >= (n_bytes + copy->elf_bytes) * NS_PER_S / ELF_BYTES_PER_S;

        if (n_bytes == 0 || !(is_paid_for || is_awaited || nears_limit(image)))
                return image->elf_error;
        bool starts_epoch = image->gone_ns == 0 && needs_epoch(image, now_ns),
             is_large = n_bytes > LARGE_COPY_BYTES;
        if (!starts_epoch && copy->named_bytes == n_bytes && copy->n_stored_epochs == image->n_epochs)
                return 0;

        /* Unless someone waits, it is left to the next look, so that this job holds up no other JIT's. */
        pool_set_timeout(binaries->setup.pool, JOB_TIMEOUT_NS);
        if (is_large && (is_awaited ? pthread_mutex_lock : pthread_mutex_trylock)(&image->jit->large_elf_lock) != 0)
                return image->elf_error;
        if (starts_epoch)
                start_epoch(image);

        int r = jit_copy_make_elf(copy, &binaries->helpers, image->epoch_starts_ns, image->n_epochs);
        if (is_large)
                pthread_mutex_unlock(&image->jit->large_elf_lock);
        image->elf_tried_ns = now_ns;
        image->elf_tried_bytes = copy->stored_bytes;
        /* The copy is begun anew if its entry has left the store. */
        return image->elf_error = r == -ESTALE ? 0 : r;
}

/* Returns whether the image needs another look. */
static bool look_at(struct image *image, struct news news, bool is_in_new_file, bool is_awaited, int *error)
{
        struct binaries *binaries = image->jit->binaries;
        uint64_t witnessed_ns = binaries->stopping ? TIME_NEVER : image->jit->witnessed_ns;

        if (image->opened_ns == 0) {
                if (jit_copy_open(&image->copy, binaries->setup.store, image->key, image->pid, image->start_ns,
                                  image->seen_ns) < 0)
                        return false;
                image->opened_ns = clock_now_ns();
        }
        /* Then /proc showed us its successor. */
        if (news.replaced && news.ran_until_ns <= image->opened_ns)
                return false;

        if (image->gone_ns == 0 && !jit_origin_is_running(&image->copy.origin))
                image->gone_ns = clock_now_ns();
        jit_copy_find(&image->copy, news.dump_path, image->gone_ns > 0);
        /* The image stays while copying is off, so that its entry can go on where it ended. */
        if (witnessed_ns >= image->opened_ns && binaries->stores_symbols)
                *error = jit_copy_update(&image->copy, news.ran_until_ns, is_in_new_file);
        jit_copy_let_go(&image->copy);
        if (binaries->stores_symbols) {
                int r = keep_elf(image, is_awaited || binaries->stopping || news.replaced || image->gone_ns > 0);
                *error = *error ?: r;
        }
        if (*error < 0 && *error != image->error &&
            shared_limit_allows(&image->jit->next_warning_ns, NS_PER_MINUTE))
                log_warning(*error, "Cannot keep all JIT symbols of process %u, %s: %s.", image->pid,
                            image->copy.origin.program, names_failure_explain(*error));

        /* An exec drops the old mappings a little before its record is made. */
        return witnessed_ns < image->opened_ns ||
               (witnessed_ns != TIME_NEVER && !news.replaced &&
                (image->gone_ns == 0 || witnessed_ns < image->gone_ns + NS_PER_S));
}

static void run(struct job *job)
{
        struct image *image = JOB_OWNER(job, struct image, job);
        struct jit *jit = image->jit;
        struct binaries *binaries = jit->binaries;
        int error = 0;

        if (image->has_ended) {
                if (image->opened_ns > 0)
                        jit_copy_done(&image->copy);
                jit->n_images--;
                free(image->news.dump_path);
                free(image);
                return;
        }

        pthread_mutex_lock(&binaries->lock);
        struct news news = image->news;
        bool is_in_new_file = TAKE_STRUCT(image->is_in_new_file);
        pthread_mutex_unlock(&binaries->lock);

        uint64_t now_ns = clock_now_ns(), hurried_ns = jit->hurried_ns;
        image->has_ended = !look_at(image, news, is_in_new_file, hurried_ns > image->hurried_ns, &error);
        image->hurried_ns = hurried_ns;

        /* An exit may have queued the job again, so only its next run can free it. All look at one instant. */
        LOCK_SCOPE(&binaries->lock);
        image->error = error;
        if (image->has_ended && u64map_get_pointer(&jit->newest, image->pid) == image)
                u64map_remove(&jit->newest, image->pid);
        pool_submit(binaries->setup.pool, job,
                    image->has_ended ? 0
                                     : (clock_now_ns() / LOOK_EVERY_NS + 1) * LOOK_EVERY_NS + LOOK_EVERY_NS / 10,
                    now_ns);
}

struct jit *jit_new(struct binaries *binaries)
{
        struct jit *jit = calloc(1, sizeof(*jit));

        if (jit) {
                jit->binaries = binaries;
                pthread_mutex_init(&jit->large_elf_lock, NULL);
        }
        return jit;
}

void jit_free(struct jit *jit)
{
        if (!jit)
                return;

        u64map_done(&jit->newest);
        for (size_t i = 0; i < RECENT_DUMPS; i++)
                free(jit->dumps[i].path);
        free(jit);
}

int jit_error(const struct jit *jit)
{
        U64MAP_FOREACH(slot, &jit->newest) {
                const struct image *image = u64map_pointer(slot->value);

                if (image->error < 0)
                        return image->error;
        }
        return 0;
}
