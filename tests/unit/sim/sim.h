/* A model machine runs the real daemon, from the opening of events to the files, and the real cutting of dumps. The
 * daemon's threads take turns on a simulated clock, so a seed always repeats.
 *
 * The machine:
 *   world.c            the tasks, their mappings and cgroups, and the side-band records that they cause
 *   hits.c             the samples, and the truth about each
 *   stacks.c           their stacks, and the unwind tables that explain them
 *   kernel.c           perf events and their rings
 *   host.c             CPUs that come and go, and what else the daemon asks of its host
 *   fibers.c           threads and the clock
 *   descriptors.c      eventfds and poll
 * In place of parts of the daemon:
 *   manager.c          the main loop, with an operator who reloads and captures
 *   wishes.c           the configurations that the operator asks for
 *   dump.c             perfrec dump, and the cut that ends perfrec capture
 *   helpers.c          the scanner and the table of binaries
 *   disk.c             the writer threads, on a disk that fails
 *   absent.c           the parts that are left out
 * The verdict:
 *   judge-file.c       reads each file alone, as perf would
 *   judge-sample.c     compares a sample with its truth
 *   judge-recording.c  nothing is missing but what the accounts admit
 *   judge-dump.c       a dump holds what was asked for, and nothing else
 */
#pragma once

#include "fake-ring.h"
#include "fixture.h"
#include "recording/recordings.h"
#include <inttypes.h>
#include <perfrec/quantity.h>

#define N_CPUS 3U
#define N_NAMES 3U /* of configured recordings */
#define N_KINDS 3U /* of events; the kind is also the config of a software event */
#define RECORDINGS_PER_SEED 32U
#define FIRST_TID 100U
#define BYSTANDER_PID (FIRST_TID + 1) /* it changes nothing, so no gap may cost it its names */
#define N_TIDS 20U                    /* so few that they are soon reused */
#define N_PAGES 24U
#define N_ADDRESSES 3U
#define CGROUPS_PER_SEED 12U
#define PAGE_BYTES UINT64_C(4096)
#define STACK_COPY_BYTES 256U
#define USER_START UINT64_C(0x400000)
#define KERNEL_START UINT64_C(0xffffffff81000000)
#define BOOT_WALL_NS (UINT64_C(1798218252) * NS_PER_S)

/* Takes the place of a function that meson.build names, and must have its type. */
#define STAND_IN(name) __typeof__(name) __wrap_##name, __real_##name
#define UNUSED _unused_

/* What may go wrong, each under one seed in so many. */
#define TROUBLES(X)                                                                                                \
        X(small_rings, 3)                                                                                          \
        X(small_queues, 3)                                                                                         \
        X(storms, 3)                                                                                               \
        X(stalls, 3)                                                                                               \
        X(slow_threads, 3)                                                                                         \
        X(slow_proc, 3)                                                                                            \
        X(slow_disk, 3)                                                                                            \
        X(bad_disk, 3)                                                                                             \
        X(hotplug, 3)                                                                                              \
        X(refusals, 3)                                                                                             \
        X(slow_tables, 3)                                                                                          \
        X(reloads, 2)

struct troubles {
#define X(name, odds) bool name;
        TROUBLES(X)
#undef X
};

/* What the default seeds must all have come across, or the checks had nothing to check. */
#define OCCURRENCES(X)                                                                                             \
        X(FILE, "files")                                                                                           \
        X(FAILED_FILE, "files given up")                                                                           \
        X(CRASH, "crashes")                                                                                        \
        X(GAP, "gaps in the side-band")                                                                            \
        X(CONFIRMED, "samples of the bystander inside a gap")                                                      \
        X(OWED, "samples that had to be known")                                                                    \
        X(UNKNOWN, "samples of unknown tasks")                                                                     \
        X(CGROUP, "samples in a known cgroup")                                                                     \
        X(CPU_LEFT, "CPUs that left")                                                                              \
        X(CPU_CAME, "CPUs that came")                                                                              \
        X(CPU_BOUNCED, "CPUs that left and came between two ticks")                                                \
        X(UNSEEN_CHANGE, "changes on a CPU that had no events yet")                                                \
        X(AFTER_HOTPLUG, "samples due from a CPU that came")                                                       \
        X(RELOAD, "reloads")                                                                                       \
        X(REFUSED_RELOAD, "reloads that failed")                                                                   \
        X(ACROSS_RELOAD, "samples due during a reload")                                                            \
        X(DOUBLE_HIT, "hits of both an event and its successor")                                                   \
        X(CAPTURE, "captures")                                                                                     \
        X(JOINED_CAPTURE, "captures with samples of the past and their own")                                       \
        X(OWED_STACK, "stacks that had to be whole")                                                               \
        X(AWAITED_STACK, "stacks that had to wait for a slow table")                                               \
        X(LATE_STACK, "stacks past their deadline")                                                                \
        X(DUMP, "dumps")                                                                                           \
        X(OPEN_DUMP, "dumps of an open file")                                                                      \
        X(DUMPED, "samples in dumps")                                                                              \
        X(DESELECTED, "samples in a dump's window that it had to leave out")

enum occurrence {
#define X(name, text) MET_##name,
        OCCURRENCES(X)
#undef X
        OCCURRENCE_COUNT
};

struct tally {
        struct account_row accounts;
        uint64_t of[OCCURRENCE_COUNT];
};

/* Files are numbered from 1. The number is the inode, and decides how the build-id and the table are found. */
#define N_FILES 40U
enum answer {
        ANSWER_NO_ID,
        ANSWER_LATE,
        ANSWER_NEVER,
        ANSWER_EARLY
};

struct page {
        uint32_t file, index; /* file 0: nothing is mapped */
};

struct task {
        uint32_t pid; /* 0 if the tid is free */
        bool dead;    /* a leader that other threads outlive */
        char name[COMM_BYTES];

        /* A leader's. */
        uint32_t parent_pid, cgroup;
        struct page pages[N_PAGES];
        uint64_t vdso_start, forked_ns;
        uint64_t start_ns, changed_ns, scanned_ns, told_ns;
        bool told; /* the daemon has been given all that there is to know about the process */
};

/* A thread on a CPU. */
struct actor {
        struct sim *sim;
        uint32_t cpu, pid, tid;
        bool stalls; /* over its next records, which must be its last */
};

/* What a file says about a sample. */
struct telling {
        uint64_t time_ns; /* 0 if no file has it */
        uint32_t n_frames;
        bool named, has_cgroup, mapped[N_ADDRESSES], identified[N_ADDRESSES];
};

/* One hit, as one recording should have it. A sample carries the index of its truth as its period. */
struct truth {
        uint32_t recording, kind, cpu, pid, tid, cgroup;
        uint64_t time_ns, published_ns;
        uint64_t answered_ns; /* when the snapshot came that it waited for, or 0 */
        uint64_t committed_ns;
        char name[COMM_BYTES];
        uint64_t addresses[N_ADDRESSES];
        struct page pages[N_ADDRESSES];
        uint32_t n_copies; /* more than one while an event and its successor both run */
        bool due;          /* it must be written, or counted as lost */
        bool owed;         /* "unknown" will not do */
        bool unwound;
        struct telling told;
};

/* An eventfd or a perf event. */
struct descriptor {
        bool open, ready;
        struct fiber *waiter;

        struct perf_event_attr attr;
        uint64_t id, n_lost, dead_since_ns; /* the last is 0 until its CPU goes offline */
        uint32_t cpu, recording;
        bool enabled;
        struct descriptor *output; /* the owner of its ring, perhaps itself; NULL without one */
        struct fake_ring ring;
        uint64_t woken_head;
};

struct cpu {
        bool online;
        bool settled; /* the manager has had a whole tick to notice that it is online */
        uint64_t came_ns, left_ns;
};

/* A CPU that is held up between stamping records and publishing them, and its process with it. */
struct stall {
        uint32_t cpu, pid; /* pid 0: there is none */
        uint64_t until_ns;
        ARRAY(struct descriptor *) events;
        struct buffer records;
};

/* All zeroes asks for nothing. */
struct wish {
        uint32_t kinds, cpus; /* a bit for each */
        uint32_t freq_hz, ring_bytes, rotate_ms, rotate_bytes;
        bool unwinds, compresses, all_side_band;
};

/* The model's side of a recording or a capture. */
struct course {
        uint32_t number;
        struct wish wish, next; /* they differ while the manager makes a change */
        bool changing;
        uint64_t missed_ns; /* the last hit that came before its event was on */
        uint64_t longest_rotate_ns;
        struct output *output;
        ARRAY(int) files;
        uint64_t n_lost_in_rings[N_CPUS];
        bool ended_on_bad_disk;
        struct recorder_totals totals; /* what the daemon said in the end */

        /* From the files judged so far. */
        struct accounts accounts;
        uint64_t covered_ns;
};

/* What a dump takes from one course. */
struct choice {
        uint32_t recording; /* 0 for none */
        uint64_t since_ns, until_ns;
        uint32_t kinds, cpus;
        uint32_t pid, cgroup; /* 0 for all */
};

struct dump {
        struct choice past, capture;
        uint64_t flushed_ns; /* the daemon has said that the past is on disk up to here */
        uint64_t made_ns, n_samples, n_lost;
        int fd; /* -1 if the cut found nothing to take */
};

struct lookup {
        struct binary *binary;
        uint64_t due_ns;
};

struct helpers {
        ARRAY(struct lookup) lookups;
        struct scanner_client client;
        bool wanted[N_TIDS], listed[N_TIDS]; /* singly, which comes first, and by a scan of everything */
        bool kernel_wanted, cgroups_wanted, scanning_all;
        struct snapshot *snapshot; /* in the making */
        bool was_read;
        uint64_t next_ns;
};

struct table_times {
        uint64_t compiled_ns;        /* or 0 */
        uint64_t ordered_ns, due_ns; /* of the last order */
        bool is_collected;
};

#define DESCRIPTORS_MAX 256U

struct sim {
        uint64_t dice, now_ns, busy_until_ns;
        struct troubles troubles;
        bool disk_mended, may_refuse;
        struct tally *tally;

        struct task tasks[N_TIDS];
        uint32_t n_names, n_mappings, n_cgroups;
        struct stall stall;
        uint64_t gap_ns; /* when side-band records were last missed */
        ARRAY(struct truth) truths;
        struct table_times tables[1 + N_FILES];

        struct cpu cpus[N_CPUS];
        int uevent_fd;
        uint64_t n_uevents, n_events, tick_ns;
        struct descriptor descriptors[DESCRIPTORS_MAX];
        uint32_t n_descriptors;

        struct host host;
        struct recordings recordings;
        struct helpers helpers;
        struct course courses[1 + RECORDINGS_PER_SEED]; /* by the recording's number */
        ARRAY(struct dump) dumps;
};

/* For the stand-ins, which get no context. */
extern struct sim *the_sim;

/* From 0 to n - 1. */
static inline uint32_t roll(struct sim *sim, uint64_t n)
{
        sim->dice = sim->dice * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        return (uint32_t)(((sim->dice ^ sim->dice >> 29) * UINT64_C(0xbf58476d1ce4e5b9) >> 32) % n);
}

static inline bool one_in(struct sim *sim, uint32_t n)
{
        return roll(sim, n) == 0;
}

static inline uint64_t within_ms(struct sim *sim, uint64_t limit_ms)
{
        return sim->now_ns + roll(sim, limit_ms * 1000) * NS_PER_US;
}

/* An instant that nothing else has. */
static inline uint64_t take_instant(struct sim *sim)
{
        return (sim->now_ns += 2 * NS_PER_US) - NS_PER_US;
}

static inline bool has_bit(uint32_t mask, uint32_t bit)
{
        return mask >> bit & 1;
}

static inline struct task *task_of(struct sim *sim, uint32_t tid)
{
        return &sim->tasks[tid - FIRST_TID];
}

static inline bool was_stalled(const struct truth *truth)
{
        return truth->published_ns > truth->time_ns + SLACK_NS;
}

#define TID_FOREACH(tid) for (uint32_t tid = FIRST_TID; tid < FIRST_TID + N_TIDS; tid++)
#define COURSE_FOREACH(course, sim)                                                                                \
        for (struct course *course = (sim)->courses + 1; course <= (sim)->courses + (sim)->recordings.last_number; \
             course++)
#define DESCRIPTOR_FOREACH(each, sim)                                                                              \
        for (struct descriptor *each = (sim)->descriptors; each < (sim)->descriptors + (sim)->n_descriptors;       \
             each++)                                                                                               \
                if ((each)->open)

#define REQUIRE(truth, condition)                                                                                  \
        do {                                                                                                       \
                if (!(condition))                                                                                  \
                        fail_msg("sample of %u/%u (%s) on CPU %u at %" PRIu64 " in recording %u: not %s",          \
                                 (truth)->pid, (truth)->tid, (truth)->name, (truth)->cpu, (truth)->time_ns,        \
                                 (truth)->recording, #condition);                                                  \
        } while (0)

/* run.c */
void run_seed(uint64_t seed, bool verbose, struct tally *tally);

/* world.c */
#define FILE_PATH(file) file_path(file, (char[32]){ 0 })
#define CGROUP_PATH(cgroup) cgroup_path(cgroup, (char[32]){ 0 })
char *file_path(uint32_t file, char path[static 32]);
char *cgroup_path(uint32_t cgroup, char path[static 32]);
struct build_id file_id(uint32_t file);
enum answer file_answer(uint32_t file);
void world_start(struct sim *sim);
void world_step(struct sim *sim);
/* The daemon knows nothing from then until now. */
void world_note_gap(struct sim *sim, uint64_t from_ns);
void world_note_snapshot(struct sim *sim, const struct snapshot *snapshot);

/* hits.c */
void hit(const struct actor *actor);

/* stacks.c */
bool file_has_table(uint32_t file);
/* Appends a sample's registers and stack, and returns where they end. */
uint64_t *stack_copy(const struct truth *truth, uint64_t *words);

/* kernel.c */
bool event_is_live(const struct descriptor *event, uint32_t cpu);
void kernel_emit(const struct actor *actor, struct descriptor *event, struct perf_event_header *record);
void kernel_end_stall(struct sim *sim);
void kernel_lose_cpu(struct sim *sim, uint32_t cpu);

/* host.c */
void host_set_up(struct sim *sim);
void host_step(struct sim *sim);

/* fibers.c */
struct fiber *fiber_start(void *(*function)(void *), void *argument, bool may_starve);
struct fiber *fiber_self(void);
/* Until the deadline, or until it is woken. */
void fiber_wait(uint64_t deadline_ns);
void fiber_sleep(uint64_t until_ns);
void fiber_wake(struct fiber *fiber);
/* Gives each fiber that is due one turn. False once all have ended, and else gives when the next is due. */
bool fibers_run(uint64_t *ret_next_ns);

/* descriptors.c */
int descriptor_open(struct sim *sim);
/* NULL for one of the real kernel. */
struct descriptor *descriptor_find(struct sim *sim, int fd);
void descriptor_signal(struct descriptor *descriptor);

/* manager.c */
void *manager_fiber(void *context);

/* wishes.c */
extern const char *const kind_names[N_KINDS];
struct wish wish_new(struct sim *sim);
/* Changes one thing. */
struct wish wish_vary(struct sim *sim, struct wish wish);
void wish_to_config(const struct wish *wish, const char *name, struct recording_config *ret);

/* dump.c */
struct choice dump_choose(struct sim *sim, uint32_t recording);
void dump_make(struct sim *sim, struct dump dump);

/* helpers.c */
void helpers_step(struct sim *sim);
void helpers_done(struct helpers *helpers);

/* disk.c */
void disk_step(struct output *output);
bool disk_has_open_file(const struct output *output);

/* judge-file.c */
enum ending {
        FILE_CLOSED,
        FILE_GIVEN_UP,
        FILE_CRASHED
};
/* Returns the number of samples. A crash is one that might have been, so its file does not count. */
uint64_t judge_file(struct sim *sim, struct course *course, int fd, enum ending ending);
/* Fills in what the file tells of each truth, by index, and returns its accounts. */
struct account_row judge_cut_file(struct sim *sim, int fd, struct telling *tellings);

/* judge-sample.c */
struct model;
/* The cgroup's path is NULL if the file has not told it. */
struct telling judge_sample(const struct sim *sim, const struct truth *truth, const struct sample *sample,
                            struct model *model, const char *cgroup);
/* As it leaves the stream for the writer. */
void judge_delay(const struct sim *sim, const struct truth *truth);
bool stack_is_owed(const struct sim *sim, const struct truth *truth);

/* judge-recording.c */
void judge_recording(struct sim *sim, const struct course *course);

/* judge-dump.c */
void judge_dump(struct sim *sim, const struct dump *dump);
