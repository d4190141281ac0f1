#include "waits/causes.h"

/* A stripped program has some frames without names between those that have rules. */
#define NAMELESS_RUN_MAX 3U

struct walk {
        struct wait wait;
        const struct wait_rule *rule; /* the last that counted */
        bool has_user_call;
};

static void set_call(struct walk *walk, const struct wait_frame *frames, size_t index)
{
        walk->wait.call = frames[index].name;
        walk->wait.n_to_call = walk->wait.n_inner = index + 1;
        walk->has_user_call = frames[index].role != ROLE_KERNEL;
}

static void apply_rule(struct walk *walk, const struct wait_frame *frames, size_t index)
{
        const struct wait_rule *rule = frames[index].rule;
        bool is_weak = rule->kind == RULE_WEAK, is_final = walk->wait.holdup == HOLDUP_YES;
        /* A fault reads the disk, and takes locks. */
        bool counts = rule->cause == CAUSE_PAGE_FAULT || (is_weak ? !walk->rule : !is_final);

        walk->wait.is_sync |= rule->kind == RULE_SYNC;
        walk->wait.is_row_lock |= rule->kind == RULE_ROW_LOCK;
        if (counts) {
                walk->rule = rule;
                walk->wait.cause = rule->cause;
                walk->wait.holdup = rule->holdup;
        }
        if (counts || is_weak || rule->cause == walk->wait.cause || !walk->has_user_call)
                set_call(walk, frames, index);
}

/* Goes outwards as far as the first function of the application. */
static void find_cause(struct walk *walk, const struct wait_frame *frames, size_t n_frames)
{
        size_t n_nameless = 0;

        for (size_t i = 0; i < n_frames && n_nameless <= NAMELESS_RUN_MAX; i++) {
                const struct wait_frame *frame = &frames[i];

                if (frame->rule) {
                        apply_rule(walk, frames, i);
                        n_nameless = 0;
                        continue;
                }
                if (frame->role == ROLE_POOL && walk->wait.cause == CAUSE_LOCK &&
                    walk->wait.holdup == HOLDUP_UNKNOWN && n_nameless == 0)
                        walk->wait.holdup = HOLDUP_NO;
                else if (frame->is_python && frame->role != ROLE_NAMELESS && walk->rule &&
                         walk->rule->kind == RULE_PYTHON_LOCK)
                        walk->wait.holdup = HOLDUP_YES;

                /* Above the application, the C library starts a thread or a signal's handler. */
                n_nameless += frame->role == ROLE_NAMELESS;
                if (frame->role == ROLE_POOL || frame->role > ROLE_NAMELESS ||
                    (n_nameless > 0 && frame->role == ROLE_LIBC))
                        return;
                if (n_nameless > 0)
                        continue;
                if (frame->role != ROLE_KERNEL && !walk->has_user_call)
                        set_call(walk, frames, i);
                walk->wait.n_inner = i + 1;
        }
}

struct wait wait_of_frames(const struct wait_frame *frames, size_t n_frames)
{
        struct walk walk = { 0 };

        find_cause(&walk, frames, n_frames);
        for (size_t i = walk.wait.n_inner; i < n_frames; i++)
                if (frames[i].role == ROLE_REQUEST)
                        walk.wait.holdup = HOLDUP_YES;
        return walk.wait;
}
