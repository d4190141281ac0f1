/* What the threads that add to the symbol store and the keeper's tell each other. No lock here is held while
 * waiting for the disk. Times are on the sample clock. */
#pragma once

#include <perfrec/build-id.h>
#include <pthread.h>

struct build_ids {
        struct build_id *items;
        size_t count, capacity;
};

struct symbol_mailbox {
        pthread_mutex_t mutex;
        pthread_cond_t changed;
        struct u64map wanted; /* when last */
        struct build_ids settled, unsynced;
        uint64_t reserved_bytes;

        /* One request at a time. */
        bool busy;
        uint64_t n_asked, n_answered, asked_bytes;
        struct build_id asked_id;
        int answer;
};

#define SYMBOL_MAILBOX_INIT                                                                                        \
        {                                                                                                          \
                .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER                            \
        }
void symbol_mailbox_done(struct symbol_mailbox *mailbox);

/* TIME_NEVER holds the entry for good. */
void symbol_mailbox_want(struct symbol_mailbox *mailbox, const struct build_id *id, uint64_t time_ns);
/* Posts a request. The keeper is to be woken before the wait for its answer. */
void symbol_mailbox_ask(struct symbol_mailbox *mailbox, const struct build_id *id, uint64_t n_bytes);
int symbol_mailbox_await(struct symbol_mailbox *mailbox);
void symbol_mailbox_settle(struct symbol_mailbox *mailbox, const struct build_id *id, uint64_t n_bytes);

/* The rest is for the keeper. */
struct symbol_mail {
        struct build_ids settled;
        uint64_t reserved_bytes;       /* for copies under way */
        uint64_t request, asked_bytes; /* 0 if none waits */
        struct build_id asked_id;
};

struct symbol_mail symbol_mailbox_take(struct symbol_mailbox *mailbox);
/* The ids that were settled since the last call, some perhaps more than once. */
struct build_ids symbol_mailbox_take_unsynced(struct symbol_mailbox *mailbox);
void symbol_mailbox_answer(struct symbol_mailbox *mailbox, uint64_t request, int answer);
bool symbol_mailbox_is_wanted(struct symbol_mailbox *mailbox, const struct build_id *id, uint64_t since_ns);
void symbol_mailbox_forget_wants(struct symbol_mailbox *mailbox, uint64_t before_ns);
