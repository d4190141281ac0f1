/* What a closed file says of itself: CPU time by second and by task, and its vital signs. See docs/format.md. */
#pragma once

#include <perfrec/features.h>
#include <perfrec/own-record.h>

/* A file past any of these has no summary. */
#define SUMMARY_MAX_THREADS (1U << 17)
#define SUMMARY_MAX_CELLS (1U << 19)
#define SUMMARY_MAX_BYTES (16U << 20) /* before compression */
/* Vital signs that take more are left out of it. */
#define SUMMARY_MAX_VITALS_BYTES (4U << 20)

/* Texts are untrusted, and empty if unknown. */
struct summary_thread {
        uint32_t tid;
        const char *name;
};

struct summary_task {
        uint32_t pid;
        uint32_t first_thread, n_threads; /* one or more: those that were sampled, once with each name */
        const char *process, *cgroup;
};

/* Second 0 is the whole second that holds the file's start, on the wall clock if the file has one. */
struct summary_cell {
        uint32_t second, task;
        uint64_t samples, cpu_ns;
};

struct summary_loss {
        uint64_t second, samples;
};

/* All zeroes is empty. */
struct summary {
        uint64_t start_ns;                /* how far into second 0 the file starts */
        ARRAY(struct summary_task) tasks; /* by pid, process and cgroup */
        ARRAY(struct summary_thread) threads;
        ARRAY(struct summary_cell) cells;  /* by second, then by task */
        ARRAY(struct summary_loss) losses; /* by second */
        const uint8_t *vitals;             /* the payloads of the file's OWN_VITALS records */
        size_t vitals_bytes;
        bool lacks_vitals; /* only the records have them */

        /* What reading keeps from one file to the next. */
        struct buffer records, content;
        struct ZSTD_DCtx_s *zstd;
};

/* The time that seconds are counted in. */
static inline uint64_t summary_clock_ns(struct clock_pair clock, uint64_t sample_ns)
{
        return clock.wall_ns > 0 ? clock_pair_to_wall(clock, sample_ns) : sample_ns;
}

/* Appends all of its OWN_SUMMARY records, or fails. */
int summary_append_records(const struct summary *summary, struct buffer *records);

/* Where a file has the summary's records. All zeroes if it has none. */
struct summary_place {
        uint64_t offset, n_bytes;
};

/* The facts are a file's last, whose record ends at this offset. */
struct summary_place summary_find(const struct strings *facts, uint64_t data_end);
/* Replaces the content. -EBADMSG if it is damaged, and -EOPNOTSUPP if it has no CPU time that we can read. */
int summary_read(struct summary *summary, int fd, struct summary_place place);
bool summary_equal(const struct summary *a, const struct summary *b);
void summary_done(struct summary *summary);

/* Makes a summary of a file's records, with the names that a replay of them would give. */
struct summarizer;

/* The events are borrowed. NULL if they tell no CPU time, or without memory; the others take that too. */
struct summarizer *summarizer_new(const struct file_events *events, const struct strings *facts,
                                  struct clock_pair start);
void summarizer_free(struct summarizer *summarizer);
DEFINE_CLEANUP(struct summarizer *, summarizer_free)

/* Whole records in the file's order, from a sink or a reader. */
void summarizer_add(struct summarizer *summarizer, const void *records, size_t n_bytes);
/* Once. The summary belongs to the summarizer. NULL past a limit, without memory, or if a sample is out of order
 * or outside the file's time. */
const struct summary *summarizer_finish(struct summarizer *summarizer, uint64_t end_ns);
