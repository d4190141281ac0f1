#include <perfrec/clock.h>
#include <perfrec/quantity.h>
#include <perfrec/retention.h>

#define PPM UINT64_C(1000000)
/* No one capture, binary or burst is worth more than one part in so many of the history. */
#define HISTORY_SHARE 4U
/* The same once captures take more room than the history, or a trigger that keeps firing would use it all up. */
#define LAST_HISTORY_SHARE 32U
/* Beside symbols and captures, samples may always have one part in so many of a small store, or of what is free. */
#define SAMPLES_SHARE 8U
/* What is freed after a refused write: enough to begin a file again. */
#define REFUSAL_MIN_BYTES (16 * KIB)
#define REFUSAL_MAX_BYTES MIB
/* If another program has taken what we freed, the next try comes so late that it would take this long to use up the
 * history. */
#define RETRY_SPAN_NS (30 * NS_PER_DAY)
#define RETRY_PAUSE_MIN_NS (10 * NS_PER_MINUTE)

uint64_t retention_file_limit_bytes(struct retention retention)
{
        return retention.max_bytes == UINT64_MAX ? UINT64_MAX : MAX(retention.max_bytes / FILES_PER_BUDGET_MIN, 1);
}

uint64_t reserve_bytes(struct reserve reserve, uint64_t file_system_bytes)
{
        uint64_t share_bytes = file_system_bytes / PPM * reserve.ppm + file_system_bytes % PPM * reserve.ppm / PPM;

        return MAX(reserve.n_bytes, share_bytes);
}

/* Small enough that a few can be added. */
static int64_t as_signed(uint64_t n_bytes)
{
        return (int64_t)MIN(n_bytes, (uint64_t)INT64_MAX / 8);
}

static uint64_t as_unsigned(int64_t n_bytes)
{
        return (uint64_t)MAX(n_bytes, 0);
}

static int64_t above_reserve_bytes(const struct disk_space *space)
{
        return as_signed(space->free_bytes) - as_signed(space->reserve_bytes);
}

uint64_t disk_small_store_bytes(const struct disk_space *space)
{
        uint64_t all_bytes = saturating_add(space->free_bytes, space->store_bytes);
        uint64_t others_bytes = saturating_sub(space->store_bytes, space->history_bytes);
        uint64_t samples_bytes = MIN(SMALL_STORE_BYTES, saturating_sub(all_bytes, others_bytes)) / SAMPLES_SHARE;

        /* Symbols and captures that were stored while there was plenty of room may fill all of that on their own. A
         * young store would then be held to the few files that it happens to have. */
        return MAX(MIN(SMALL_STORE_BYTES, all_bytes / 2), others_bytes + samples_bytes);
}

/* How much the store may grow. Negative if it is larger than it could become now. */
static int64_t growth_bytes(const struct disk_space *space)
{
        return MAX(above_reserve_bytes(space),
                   as_signed(disk_small_store_bytes(space)) - as_signed(space->store_bytes));
}

static int64_t room_bytes(struct recycling recycling, const struct disk_space *space)
{
        return MAX(recycling.credit_bytes, growth_bytes(space));
}

static uint64_t mean_file_bytes(const struct disk_space *space)
{
        return space->history_bytes / MAX(space->n_files, 1);
}

static int64_t headroom_bytes(struct recycling recycling, const struct disk_space *space)
{
        return as_signed(MIN(space->headroom_bytes,
                             (space->history_bytes + as_unsigned(recycling.credit_bytes)) / HISTORY_SHARE));
}

static int64_t refusal_bytes(struct recycling recycling, const struct disk_space *space)
{
        return MAX(headroom_bytes(recycling, space),
                   as_signed(MIN(MAX(mean_file_bytes(space) / 2, REFUSAL_MIN_BYTES), REFUSAL_MAX_BYTES)));
}

struct recycling recycling_step(struct recycling recycling, const struct disk_space *space, int64_t grown_bytes,
                                uint64_t now_ns)
{
        /* Growth is not owed if there is room for it, or there was when it began. */
        int64_t least_bytes = MIN(MAX(growth_bytes(space), recycling.allowed_bytes - grown_bytes), 0);
        recycling.allowed_bytes = growth_bytes(space);
        recycling.credit_bytes = MAX(recycling.credit_bytes - grown_bytes, least_bytes);

        /* What was deleted in times of plenty is no right to grow later. A little stays, since a quota leaves the
         * figures as they are. */
        if (above_reserve_bytes(space) > recycling.credit_bytes)
                recycling.credit_bytes = MIN(recycling.credit_bytes, 2 * MAX(as_signed(mean_file_bytes(space)),
                                                                             refusal_bytes(recycling, space)));

        /* A write that is refused in spite of a credit means that another program took that space. */
        uint64_t pause_ns = MAX(RETRY_SPAN_NS / MAX(space->n_files, 1), RETRY_PAUSE_MIN_NS);
        if (space->refused && (recycling.last_ns == 0 || now_ns - recycling.last_ns >= pause_ns))
                recycling.credit_bytes = MIN(recycling.credit_bytes, 0);
        return recycling;
}

bool recycling_is_due(struct recycling recycling, const struct disk_space *space, uint64_t incoming_bytes)
{
        return room_bytes(recycling, space) < headroom_bytes(recycling, space) + as_signed(incoming_bytes) ||
               (space->refused && recycling.credit_bytes < refusal_bytes(recycling, space));
}

void recycling_count_symbols(struct recycling *recycling, int64_t grown_bytes)
{
        recycling->credit_bytes = MAX(recycling->credit_bytes - grown_bytes, MIN(recycling->credit_bytes, 0));
}

void recycling_count_deletion(struct recycling *recycling, struct disk_space *space, uint64_t n_bytes,
                              bool is_history)
{
        recycling->credit_bytes += as_signed(n_bytes);
        space->free_bytes = saturating_add(space->free_bytes, n_bytes);
        space->store_bytes = saturating_sub(space->store_bytes, n_bytes);
        if (is_history) {
                space->history_bytes = saturating_sub(space->history_bytes, n_bytes);
                space->n_files = saturating_sub(space->n_files, 1);
        }
}

uint64_t disk_room_bytes(struct recycling recycling, const struct disk_space *space)
{
        return as_unsigned(room_bytes(recycling, space) - headroom_bytes(recycling, space));
}

uint64_t disk_capture_room_bytes(struct recycling recycling, const struct disk_space *space)
{
        uint64_t captures_bytes = saturating_sub(space->store_bytes, space->history_bytes + space->symbols_bytes);

        return as_unsigned(room_bytes(recycling, space)) +
               space->history_bytes / (captures_bytes < space->history_bytes ? HISTORY_SHARE : LAST_HISTORY_SHARE);
}

uint64_t disk_symbols_room_bytes(struct recycling recycling, const struct disk_space *space)
{
        uint64_t symbols_bytes = space->symbols_bytes;

        /* Names are of no use without samples. They get three quarters of what the two share while there is room,
         * and half at the cost of files. */
        uint64_t spare_bytes = as_unsigned(room_bytes(recycling, space));
        uint64_t shared_bytes = symbols_bytes + space->history_bytes + spare_bytes;
        uint64_t part_bytes = MAX(MIN(saturating_sub(shared_bytes / 4 * 3, symbols_bytes), spare_bytes),
                                  saturating_sub(shared_bytes / 2, symbols_bytes));

        part_bytes = MAX(part_bytes, as_unsigned(above_reserve_bytes(space)) / 2);

        /* Files go ahead of the copy. On a full disk, they might go for another program's gain. */
        return MIN(MIN(part_bytes, space->free_bytes), spare_bytes + space->history_bytes / HISTORY_SHARE);
}

uint64_t disk_temporary_limit_bytes(const struct disk_space *space, uint64_t n_bytes)
{
        const struct disk_space alone = { .free_bytes = space->free_bytes,
                                          .reserve_bytes = space->reserve_bytes,
                                          .store_bytes = n_bytes };

        return as_unsigned(as_signed(n_bytes) + growth_bytes(&alone));
}

bool disk_is_short(struct recycling recycling, const struct disk_space *space)
{
        int64_t own_bytes = recycling.last_ns > 0 ? MAX(recycling.credit_bytes, 0) : 0;

        return above_reserve_bytes(space) < own_bytes + headroom_bytes(recycling, space);
}
