/* Files that are kept open for a while, in case a sample needs one when its process is gone. The caller locks. */
#pragma once

#include "symbols/deposit.h"
#include <sys/queue.h>

struct hold {
        TAILQ_ENTRY(hold) link;
        uint64_t key, until_ns;
        struct origin origin;
};

struct holds {
        struct u64map by_key;
        TAILQ_HEAD(, hold) oldest_first;
};

void holds_init(struct holds *holds);
void holds_done(struct holds *holds);

/* The key must be new, and the time no earlier than any other. Takes the origin over, unless it fails. */
int holds_add(struct holds *holds, uint64_t key, struct origin *origin, uint64_t until_ns);
/* Both give NULL if there is none. */
struct hold *holds_find(const struct holds *holds, uint64_t key);
struct hold *holds_first_expired(const struct holds *holds, uint64_t now_ns);
/* Ends the hold, and leaves the closing to the caller. */
struct origin holds_take(struct holds *holds, struct hold *hold);
