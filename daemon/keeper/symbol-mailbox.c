#include "keeper/symbol-mailbox.h"

#include "keeper/claim-table.h"
#include "thread.h"

#define ANSWER_TIMEOUT_NS (30 * NS_PER_S)
#define BLOCK_BYTES UINT64_C(4096)

/* A file takes whole blocks, and may bring up to four folders. */
static uint64_t with_overhead(uint64_t n_bytes)
{
        return saturating_add(n_bytes, 5 * BLOCK_BYTES);
}

void symbol_mailbox_done(struct symbol_mailbox *mailbox)
{
        u64map_done(&mailbox->wanted);
        array_done(&mailbox->settled);
        array_done(&mailbox->unsynced);
}

void symbol_mailbox_want(struct symbol_mailbox *mailbox, const struct build_id *id, uint64_t time_ns)
{
        LOCK_SCOPE(&mailbox->mutex);

        uint64_t key = symbol_key(id), before_ns = u64map_get(&mailbox->wanted, key);
        if (before_ns < time_ns && (before_ns > 0 || mailbox->wanted.count < SYMBOL_ENTRIES_MAX))
                (void)u64map_put(&mailbox->wanted, key, time_ns);
}

void symbol_mailbox_ask(struct symbol_mailbox *mailbox, const struct build_id *id, uint64_t n_bytes)
{
        LOCK_SCOPE(&mailbox->mutex);

        while (mailbox->busy)
                pthread_cond_wait(&mailbox->changed, &mailbox->mutex);
        mailbox->busy = true;
        mailbox->n_asked++;
        mailbox->asked_id = *id;
        mailbox->asked_bytes = with_overhead(n_bytes);
}

int symbol_mailbox_await(struct symbol_mailbox *mailbox)
{
        uint64_t deadline_ns = clock_now_ns() + ANSWER_TIMEOUT_NS;
        LOCK_SCOPE(&mailbox->mutex);

        while (mailbox->n_answered != mailbox->n_asked)
                if (condition_wait_until(&mailbox->changed, &mailbox->mutex, deadline_ns) < 0 &&
                    mailbox->n_answered != mailbox->n_asked) {
                        mailbox->n_answered = mailbox->n_asked;
                        mailbox->answer = -ETIMEDOUT;
                }
        mailbox->busy = false;
        pthread_cond_broadcast(&mailbox->changed);
        return mailbox->answer;
}

void symbol_mailbox_settle(struct symbol_mailbox *mailbox, const struct build_id *id, uint64_t n_bytes)
{
        LOCK_SCOPE(&mailbox->mutex);

        mailbox->reserved_bytes = saturating_sub(mailbox->reserved_bytes, with_overhead(n_bytes));
        /* Without memory, it is left to the next scan and to the kernel's writeback. */
        (void)array_append(&mailbox->settled, *id);
        (void)array_append(&mailbox->unsynced, *id);
}

struct symbol_mail symbol_mailbox_take(struct symbol_mailbox *mailbox)
{
        LOCK_SCOPE(&mailbox->mutex);

        bool waits = mailbox->n_answered != mailbox->n_asked;
        return (struct symbol_mail){ .settled = TAKE_STRUCT(mailbox->settled),
                                     .reserved_bytes = mailbox->reserved_bytes,
                                     .request = waits ? mailbox->n_asked : 0,
                                     .asked_bytes = waits ? mailbox->asked_bytes : 0,
                                     .asked_id = mailbox->asked_id };
}

struct build_ids symbol_mailbox_take_unsynced(struct symbol_mailbox *mailbox)
{
        LOCK_SCOPE(&mailbox->mutex);

        return TAKE_STRUCT(mailbox->unsynced);
}

void symbol_mailbox_answer(struct symbol_mailbox *mailbox, uint64_t request, int answer)
{
        LOCK_SCOPE(&mailbox->mutex);

        if (request != mailbox->n_asked || request == mailbox->n_answered)
                return;
        mailbox->n_answered = request;
        mailbox->answer = answer;
        if (answer >= 0)
                mailbox->reserved_bytes += mailbox->asked_bytes;
        pthread_cond_broadcast(&mailbox->changed);
}

bool symbol_mailbox_is_wanted(struct symbol_mailbox *mailbox, const struct build_id *id, uint64_t since_ns)
{
        LOCK_SCOPE(&mailbox->mutex);

        uint64_t wanted_ns = u64map_get(&mailbox->wanted, symbol_key(id));
        return wanted_ns > 0 && wanted_ns >= since_ns;
}

void symbol_mailbox_forget_wants(struct symbol_mailbox *mailbox, uint64_t before_ns)
{
        _cleanup_(u64map_done) struct u64map kept = { 0 };
        LOCK_SCOPE(&mailbox->mutex);

        U64MAP_FOREACH(slot, &mailbox->wanted)
                if (slot->value >= before_ns && u64map_put(&kept, slot->key, slot->value) < 0)
                        return;
        u64map_done(&mailbox->wanted);
        mailbox->wanted = TAKE_STRUCT(kept);
}
