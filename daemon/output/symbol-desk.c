#include "output/symbol-desk.h"

#include "output/ledger.h"
#include "thread.h"

#define ANSWER_TIMEOUT_NS (30 * NS_PER_S)
#define BLOCK_BYTES UINT64_C(4096)

/* A file takes whole blocks, and may bring up to four folders. */
static uint64_t with_overhead(uint64_t n_bytes)
{
        return saturating_add(n_bytes, 5 * BLOCK_BYTES);
}

void symbol_desk_done(struct symbol_desk *desk)
{
        u64map_done(&desk->wanted);
        array_done(&desk->settled);
}

void symbol_desk_want(struct symbol_desk *desk, const struct build_id *id, uint64_t time_ns)
{
        LOCK_SCOPE(&desk->mutex);

        uint64_t key = ledger_key(id), before_ns = u64map_get(&desk->wanted, key);
        if (before_ns < time_ns && (before_ns > 0 || desk->wanted.count < LEDGER_ENTRIES_MAX))
                (void)u64map_put(&desk->wanted, key, time_ns);
}

void symbol_desk_ask(struct symbol_desk *desk, const struct build_id *id, uint64_t n_bytes)
{
        LOCK_SCOPE(&desk->mutex);

        while (desk->busy)
                pthread_cond_wait(&desk->changed, &desk->mutex);
        desk->busy = true;
        desk->n_asked++;
        desk->asked_id = *id;
        desk->asked_bytes = with_overhead(n_bytes);
}

int symbol_desk_await(struct symbol_desk *desk)
{
        uint64_t deadline_ns = clock_now_ns() + ANSWER_TIMEOUT_NS;
        LOCK_SCOPE(&desk->mutex);

        while (desk->n_answered != desk->n_asked)
                if (condition_wait_until(&desk->changed, &desk->mutex, deadline_ns) < 0 &&
                    desk->n_answered != desk->n_asked) {
                        desk->n_answered = desk->n_asked;
                        desk->answer = -ETIMEDOUT;
                }
        desk->busy = false;
        pthread_cond_broadcast(&desk->changed);
        return desk->answer;
}

void symbol_desk_settle(struct symbol_desk *desk, const struct build_id *id, uint64_t n_bytes)
{
        LOCK_SCOPE(&desk->mutex);

        desk->reserved_bytes = saturating_sub(desk->reserved_bytes, with_overhead(n_bytes));
        /* Without memory, it is left to the next scan. */
        (void)array_append(&desk->settled, *id);
}

struct symbol_mail symbol_desk_take(struct symbol_desk *desk)
{
        LOCK_SCOPE(&desk->mutex);

        bool waits = desk->n_answered != desk->n_asked;
        return (struct symbol_mail){ .settled = TAKE_STRUCT(desk->settled),
                                     .reserved_bytes = desk->reserved_bytes,
                                     .request = waits ? desk->n_asked : 0,
                                     .asked_bytes = waits ? desk->asked_bytes : 0,
                                     .asked_id = desk->asked_id };
}

void symbol_desk_answer(struct symbol_desk *desk, uint64_t request, int answer)
{
        LOCK_SCOPE(&desk->mutex);

        if (request != desk->n_asked || request == desk->n_answered)
                return;
        desk->n_answered = request;
        desk->answer = answer;
        if (answer >= 0)
                desk->reserved_bytes += desk->asked_bytes;
        pthread_cond_broadcast(&desk->changed);
}

bool symbol_desk_is_wanted(struct symbol_desk *desk, const struct build_id *id, uint64_t since_ns)
{
        LOCK_SCOPE(&desk->mutex);

        uint64_t wanted_ns = u64map_get(&desk->wanted, ledger_key(id));
        return wanted_ns > 0 && wanted_ns >= since_ns;
}

void symbol_desk_forget_wants(struct symbol_desk *desk, uint64_t before_ns)
{
        _cleanup_(u64map_done) struct u64map kept = { 0 };
        LOCK_SCOPE(&desk->mutex);

        U64MAP_FOREACH(slot, &desk->wanted)
                if (slot->value >= before_ns && u64map_put(&kept, slot->key, slot->value) < 0)
                        return;
        u64map_done(&desk->wanted);
        desk->wanted = TAKE_STRUCT(kept);
}
