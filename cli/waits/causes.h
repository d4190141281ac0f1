/* What one stack says of a wait. */
#pragma once

#include <perfrec/macro.h>

enum cause {
        CAUSE_OTHER,
        CAUSE_LOCK, /* or a condition, or another thread's result */
        CAUSE_DISK,
        CAUSE_NETWORK,
        CAUSE_PAGE_FAULT,
        CAUSE_CHILD,
        CAUSE_TIMER,
        /* No stack tells these two apart. */
        CAUSE_CPU_QUOTA,
        CAUSE_OTHER_TASKS,
        CAUSE_COUNT,
};

/* Whether the wait holds up work. */
enum holdup {
        HOLDUP_UNKNOWN, /* as of a condition variable, which idle threads wait on too */
        HOLDUP_NO,
        HOLDUP_LIKELY,
        HOLDUP_YES, /* no caller changes that */
};

/* What a function means, if a thread sleeps in it. A caller knows better than its callee. */
struct wait_rule {
        enum cause cause;
        enum holdup holdup;
        const char *names; /* patterns, with blanks between */
        enum {
                RULE_PLAIN,
                RULE_WEAK,        /* it names the call, and counts only if no callee has a rule */
                RULE_SYNC,        /* it commits data, which programs do while they hold a lock */
                RULE_ROW_LOCK,    /* a transaction holds it until it has committed */
                RULE_PYTHON_LOCK, /* a holdup if named Python code calls it, and not a queue or a condition */
        } kind;
};

enum frame_role {
        ROLE_KERNEL,
        ROLE_LIBC,     /* or no code at all */
        ROLE_RUNTIME,  /* a language's runtime or standard library */
        ROLE_POOL,     /* the loop of a runtime's pool of threads */
        ROLE_NAMELESS, /* of the application, as are the next two */
        ROLE_APPLICATION,
        ROLE_REQUEST, /* it handles one request */
};

struct wait_frame {
        const char *name;
        const struct wait_rule *rule; /* may be NULL */
        enum frame_role role;
        bool is_python;
};

/* Borrows the name. The binary is the last part of its path, or NULL for the kernel. */
struct wait_frame wait_frame_make(const char *name, const char *binary);

struct wait {
        enum cause cause;
        enum holdup holdup;
        const char *call; /* the function that tells the cause; may be NULL */
        size_t n_to_call; /* the frames up to and with it */
        size_t n_inner;   /* the frames below the application's, or a pool's loop, that waits */
        bool is_sync, is_row_lock;
};

/* The frames are those of a blocked thread, the innermost first. */
struct wait wait_of_frames(const struct wait_frame *frames, size_t n_frames);
