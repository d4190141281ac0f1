#include "drain/batch.h"
#include "drain/tap.h"

struct share *share_new(size_t limit_bytes)
{
        struct share *share = malloc(sizeof(*share));
        if (share)
                *share = (struct share){ .references = 1, .limit_bytes = limit_bytes, .trim = TRIM_RULES_NONE };
        return share;
}

struct share *share_ref(struct share *share)
{
        share->references++;
        return share;
}

void share_unref(struct share *share)
{
        if (!share || --share->references > 0)
                return;
        trim_events_done(&share->trim.events);
        free(share);
}

bool share_has_room(const struct share *share)
{
        return share->used_bytes < share->limit_bytes;
}

struct batch *batch_new(struct tap *tap, size_t n_bytes)
{
        struct batch *batch = malloc(sizeof(*batch) + n_bytes);
        if (!batch)
                return NULL;

        *batch = (struct batch){ .tap = tap_ref(tap), .size = n_bytes };
        tap->share->used_bytes += sizeof(*batch) + n_bytes;
        return batch;
}

struct batch *batch_shrink(struct batch *batch, size_t n_bytes)
{
        batch->tap->share->used_bytes -= batch->size - n_bytes;
        batch->size = n_bytes;
        return realloc(batch, sizeof(*batch) + n_bytes) ?: batch;
}

struct batch *batch_free(struct batch *batch)
{
        struct batch *next = batch->next;

        ARRAY_FOREACH(binary, &batch->binaries)
                binary_unref(*binary);
        array_done(&batch->binaries);
        batch->tap->share->used_bytes -= sizeof(*batch) + batch->size;
        tap_unref(batch->tap);
        free(batch);
        return next;
}
