#include <perfrec/description.h>

struct description *description_new(void)
{
        struct description *description = calloc(1, sizeof(*description));

        if (description)
                atomic_init(&description->references, 1);
        return description;
}

struct description *description_ref(struct description *description)
{
        atomic_fetch_add_explicit(&description->references, 1, memory_order_relaxed);
        return description;
}

void description_unref(struct description *description)
{
        if (!description || atomic_fetch_sub_explicit(&description->references, 1, memory_order_acq_rel) > 1)
                return;

        file_events_done(&description->events);
        feature_set_done(&description->features);
        strings_done(&description->facts);
        build_id_list_done(&description->build_ids);
        free(description);
}
