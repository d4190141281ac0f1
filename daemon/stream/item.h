/* One step of one recording, on its way from the task table through the annotate stage to the recorder. */
#pragma once

#include <perfrec/accounts.h>
#include <perfrec/description.h>
#include <perfrec/view.h>

enum item_kind {
        /* These have a view, and may have to wait. */
        ITEM_SAMPLE,
        ITEM_SIDE_BAND,
        ITEM_ANNOUNCE,

        ITEM_SKIP, /* a sample that is not wanted, and has counter values */
        ITEM_THROTTLE,
        ITEM_COUNT,
        ITEM_CUT, /* ends the file, if there is one, and begins the next */
        ITEM_FLUSH,
        ITEM_END,
};

struct recorder;

struct item {
        enum item_kind kind;
        uint32_t event;
        struct recorder *recorder;
        /* Every kind has a time, and record is NULL or the record that is passed on. Only a sample has all the
         * rest. */
        struct sample sample;
        union {
                struct view view;
                struct {
                        enum account account;
                        uint64_t count;
                };
                struct {
                        struct description *description;
                        uint64_t file_limit_bytes, wall_ns;
                };
        };
};

static inline bool item_has_view(const struct item *item)
{
        return item->kind <= ITEM_ANNOUNCE;
}
