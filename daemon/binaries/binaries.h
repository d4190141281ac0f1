/* The one table of mapped files: what each is, and what is stored of it. Any thread may call, and none waits for a
 * file system, since all that may block is a job of the pool.
 *
 * A file is opened soon after it is mapped, in case it is gone by its first sample, and again when a sample needs
 * its build-id. */
#pragma once

#include "binaries/settings.h"
#include "work/pool.h"
#include <perfrec/jit.h>
#include <perfrec/strings.h>

struct binaries;
struct store;

struct binaries_setup {
        struct pool *pool;
        struct store *store;
        const char *helper_path;
        /* Called on a worker when an id or an unwind table has come that a sample may be waiting for. */
        void (*wake)(void *context);
        void *context;
};

/* Starts perfrecd-elf, and learns the ids of the kernel and the vdso from it. Nothing is stored until it is
 * configured. */
int binaries_new(const struct binaries_setup *setup, struct binaries **ret, struct error *error);
/* Jobs that have yet to start do only what a stop is worth waiting for. */
void binaries_stop(struct binaries *binaries);
/* Once the pool has stopped. */
void binaries_free(struct binaries *binaries);
DEFINE_CLEANUP(struct binaries *, binaries_free)

/* For the manager. */

void binaries_configure(struct binaries *binaries, struct symbol_settings settings);
/* Whose files may be opened before a sample needs them: those of all processes, or of those in these cgroups, whose
 * paths are relative to /. It takes the list. The last argument says whether their stacks are unwound. */
void binaries_select(struct binaries *binaries, bool all, struct strings *cgroup_paths, bool unwinds);
/* To be called at each tick. It has held files closed, and logs a file system that does not answer. */
void binaries_watch(struct binaries *binaries, uint64_t now_ns);
/* To be called when the kernel's modules may have changed. */
void binaries_check_modules(struct binaries *binaries);

/* What is left undone to stay within the CPU budget. Each level includes those before it. */
enum shedding {
        SHED_NOTHING,
        SHED_WHOLE_COPIES, /* they wait, unless someone waits for them */
        SHED_EARLY_OPENS,  /* on our root's file system, so a program that is deleted at once loses its names */
};
void binaries_shed(struct binaries *binaries, enum shedding level);
/* What all perfrecd-elf have used so far. */
uint64_t binaries_helpers_cpu_ns(const struct binaries *binaries);

/* Hurries the storing of what was sampled before the first call, and says whether that is done or has had its time.
 * The time of the first call is kept in the argument, which starts out 0. To be called again when the pool's
 * eventfd is written, and at each tick. */
bool binaries_have_caught_up(struct binaries *binaries, uint64_t *since_ns);

/* Of size 0 if unknown. */
const struct build_id *binaries_kernel_id(const struct binaries *binaries);
const struct build_id *binaries_vdso_id(const struct binaries *binaries);
/* For a code_identifier, whose context is the table. This one blocks. */
struct build_id binaries_identify_kernel_code(void *context, const struct binary *binary);

/* Since the start. Binaries that could not be stored count once for each cause in a row. */
struct binaries_counts {
        uint64_t n_stored, n_stored_bytes, n_pending;
        uint64_t n_gone, n_too_large, n_unreadable, n_failed;
};
struct binaries_counts binaries_counts(struct binaries *binaries);

#define NAMES_FAILURES_MAX 8U

struct binaries_health {
        /* The binaries whose names were last not stored for one cause. */
        struct names_failure {
                int code;
                uint64_t count;
                char path[JOB_SUBJECT_BYTES]; /* of one of them */
        } failures[NAMES_FAILURES_MAX];
        size_t n_failures;
        int jit_error;    /* why the names of a running process's JIT are not being stored, or 0 */
        int kernel_error; /* of the last attempt; -EPERM if the kernel hides its addresses */
};
/* With the failures after this time. */
void binaries_health(struct binaries *binaries, uint64_t since_ns, struct binaries_health *ret);
/* In words for an operator. */
const char *names_failure_explain(int code);

/* Wakes the merge, once a second at most, since a runtime is about to get its first samples. The table does this
 * itself when one is mapped. */
void binaries_note_runtime(struct binaries *binaries);
uint64_t binaries_runtime_noted_ns(const struct binaries *binaries);
struct helpers *binaries_helpers(struct binaries *binaries);

/* For the drain threads. */

/* Tells of a new mapping of a file. Returns true if new files have come lately, so that the next mappings should be
 * told of without delay. */
bool binaries_note_mapping(struct binaries *binaries, uint32_t pid, uint32_t tid, const struct mapping *mapping);
/* A JIT may write its names as it exits, in a container that is removed at once. */
void binaries_note_exit(struct binaries *binaries, uint32_t pid);

/* For the merge thread. */

/* For an id_client and a touch_listener, whose context is the table. */
void binaries_request_id(void *context, const struct view *view, const struct mapping *mapping, uint64_t time_ns);
void binaries_touch(void *context, const struct view *view, const struct mapping *mapping, bool first_in_file);

struct jit *binaries_jit(struct binaries *binaries);
struct unwind_tables *binaries_unwind_tables(struct binaries *binaries);
