/* A model machine feeds the real data path, from the rings to the files, on one thread and a simulated clock.
 *
 *   world.c    the tasks and their mappings, the records that they cause, and the truth about each sample
 *   helpers.c  in place of the scanner and the resolver
 *   run.c      in place of the manager, the drain threads and the merge thread
 *   disk.c     in place of the writer thread, on a disk that fails
 *   judge.c    reads each file alone, as perf would, and compares it with the truth
 */
#pragma once

#include "fake-ring.h"
#include "fixture.h"
#include "stream/merge.h"
#include "stream/pipeline.h"
#include "stream/recorder.h"

#define N_CPUS 3U
#define N_RECORDINGS 3U
#define FIRST_TID 100U
#define N_TIDS 20U /* so few that they are soon reused */
#define N_PAGES 24U
#define N_ADDRESSES 3U
#define PAGE_BYTES UINT64_C(4096)
#define USER_START UINT64_C(0x400000)
#define KERNEL_START UINT64_C(0xffffffff81000000)
#define SAMPLE_TYPE (FAKE_SAMPLE_TYPE | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN)

/* What goes wrong under one seed. */
struct troubles {
        bool small_rings, small_shares, storms, stalls, slow_drains, slow_proc, slow_disk, bad_disk;
};

/* What all seeds together have come across. */
struct tally {
        struct account_row accounts;
        uint64_t n_files, n_failed_files, n_crashes, n_gaps, n_owed, n_unknown;
};

/* Files are numbered from 1. The number is the inode, and decides how the build-id is found. */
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
        uint32_t parent_pid;
        struct page pages[N_PAGES];
        uint64_t start_ns, changed_ns, scanned_ns;
        bool told; /* the daemon has been given all that there is to know about the process */
};

/* A sample carries the index of its truth as its period. */
struct truth {
        uint32_t recording, cpu, pid, tid;
        uint64_t time_ns, published_ns;
        uint64_t answered_ns; /* when the snapshot came that it waited for, or 0 */
        char name[COMM_BYTES];
        uint64_t addresses[N_ADDRESSES];
        struct page pages[N_ADDRESSES];
        bool owed; /* "unknown" will not do */
        bool seen;
};

struct sim_ring {
        struct fake_ring fake;
        struct tap *tap;
};

struct cpu {
        struct sim_ring side_band;
        uint64_t watermark_ns, next_drain_ns;
};

/* A CPU that is held up between stamping a record and publishing it, and its process with it. */
struct stall {
        struct sim_ring *ring; /* NULL if there is none */
        uint32_t pid;
        uint64_t until_ns;
        union fake_record record;
};

struct recording {
        uint32_t number;
        enum {
                RECORDING_DUE,
                RECORDING_RUNNING,
                RECORDING_ENDED
        } state;
        uint64_t start_ns, end_ns, rotate_ns;
        struct sim_ring rings[N_CPUS];
        struct output *output;
        struct recorder *recorder;
        uint64_t n_produced[N_CPUS];

        /* From the files judged so far. */
        struct accounts accounts;
        uint64_t covered_ns;
};

struct lookup {
        struct binary *binary;
        uint64_t due_ns;
};

struct helpers {
        ARRAY(struct lookup) lookups;
        bool wanted[N_TIDS], kernel_wanted;
        struct snapshot *snapshot; /* in the making */
        bool was_read;
        uint64_t next_ns;
};

struct sim {
        uint64_t dice, now_ns;
        struct troubles troubles;
        bool disk_mended;
        struct tally *tally;

        struct task tasks[N_TIDS];
        uint32_t n_names;
        struct stall stall;
        uint64_t gap_ns; /* when side-band records were last missed */
        ARRAY(struct truth) truths;

        struct cpu cpus[N_CPUS];
        struct recording recordings[N_RECORDINGS];
        struct helpers helpers;
        struct merge merge;
        struct pipeline *pipeline;
        ARRAY(struct command) commands;
        size_t n_commands_done;
        uint64_t merged_ns;
};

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
        return sim->now_ns + roll(sim, limit_ms * NS_PER_MS);
}

static inline struct task *task_of(struct sim *sim, uint32_t tid)
{
        return &sim->tasks[tid - FIRST_TID];
}

#define TID_FOREACH(tid) for (uint32_t tid = FIRST_TID; tid < FIRST_TID + N_TIDS; tid++)
#define RECORDING_FOREACH(recording, sim)                                                                          \
        for (struct recording *recording = (sim)->recordings; recording < (sim)->recordings + N_RECORDINGS;        \
             recording++)

/* world.c */
#define FILE_PATH(file) file_path(file, (char[32]){ 0 })
char *file_path(uint32_t file, char path[static 32]);
struct build_id file_id(uint32_t file);
enum answer file_answer(uint32_t file);
void world_start(struct sim *sim);
void world_step(struct sim *sim);
void world_end_stall(struct sim *sim);
/* Side-band records may be missing from then until now. */
void world_note_gap(struct sim *sim, uint64_t from_ns);
void world_note_snapshot(struct sim *sim, const struct snapshot *snapshot);

/* helpers.c */
void helpers_look_up(struct sim *sim, struct binary *binary);
void helpers_request(void *context, enum snapshot_kind kind, uint32_t pid);
void helpers_request_all(void *context);
void helpers_step(struct sim *sim);
void helpers_done(struct helpers *helpers);

/* run.c */
void run_seed(uint64_t seed, struct tally *tally);
void run_post(struct sim *sim, struct command command);

/* disk.c */
struct output *disk_new(struct sim *sim, struct recording *recording);
void disk_step(struct output *output);
void disk_free(struct output *output);

/* judge.c */
enum ending {
        FILE_CLOSED,
        FILE_GIVEN_UP,
        FILE_CRASHED
};
/* Returns the number of samples. A crash is one that might have been, so its file does not count. */
uint64_t judge_file(struct sim *sim, struct recording *recording, int fd, enum ending ending);
void judge_accounts(struct sim *sim, const struct recording *recording);
