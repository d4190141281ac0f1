#include "keeper/tenant.h"

#include <perfrec/clock.h>

/* A recording that has had no file for this long holds no symbols back. */
#define IDLE_NS NS_PER_MINUTE

bool tenant_grow_file(struct tenant *tenant, struct store_file file, uint64_t n_bytes, uint64_t now_ns)
{
        uint64_t step_bytes = saturating_sub(n_bytes, tenant->open_bytes);
        bool round_due = step_bytes > tenant->room_bytes || step_bytes > tenant->step_bytes;

        tenant->writing = true;
        tenant->open_start_wall_ns = file.start_wall_ns;
        tenant->open_bytes = n_bytes;
        tenant->step_bytes = MAX(tenant->step_bytes, step_bytes);
        tenant->room_bytes = saturating_sub(tenant->room_bytes, step_bytes);

        /* A trigger syncs its own file, and that of a running capture does not outlast a restart. */
        if (folder_kind_of(tenant->folder) == FOLDER_RECORDING) {
                tenant->unsynced_ns = tenant->unsynced_ns ?: now_ns;
                tenant->awaits_sync = true;
        }
        return round_due;
}

void tenant_close_file(struct tenant *tenant, uint64_t now_ns)
{
        if (tenant->writing) {
                tenant->closed_before_ns = tenant->closed_ns;
                tenant->closed_ns = now_ns;
        }
        tenant->writing = false;
        tenant->open_bytes = 0;
        tenant->step_bytes -= tenant->step_bytes / 8;
}

struct keeper_usage tenant_usage(const struct tenant *tenant)
{
        struct keeper_usage usage = tenant->closed;

        if (tenant->writing && usage.n_files++ == 0)
                usage.oldest_start_wall_ns = tenant->open_start_wall_ns;
        usage.n_bytes += tenant->open_bytes;
        usage.unsynced_ns = tenant->unsynced_ns;
        usage.sync_error = tenant->sync_error;
        return usage;
}

uint64_t tenant_horizon_ns(const struct tenant *tenant, uint64_t now_ns)
{
        return tenant->writing || tenant->closed_ns + IDLE_NS > now_ns ? tenant->closed_before_ns : now_ns;
}

void tenant_charge_open_file(struct tenant *tenant, struct catalog_folder *folder)
{
        struct shelf *shelf = &folder->shelf;
        const struct shelf_file *open = tenant->writing ? shelf_find(shelf, tenant->open_start_wall_ns) : NULL;

        if (open)
                shelf_remove(shelf, open);
        shelf->other_bytes = tenant->open_bytes;
        /* One write wakes the keeper, and another may come before it has made room. */
        shelf->headroom_bytes = 2 * tenant->step_bytes;
        folder->refused = TAKE_STRUCT(tenant->refused);
}

bool tenant_take_outcome(struct tenant *tenant, const struct catalog_folder *folder)
{
        const struct shelf_file *oldest = shelf_oldest(&folder->shelf);
        uint64_t grown_bytes = saturating_sub(tenant->open_bytes, folder->shelf.other_bytes);

        tenant->room_bytes = saturating_sub(folder->room_bytes, grown_bytes);
        tenant->closed = (struct keeper_usage){ .n_bytes = folder->shelf.n_bytes,
                                                .n_files = shelf_count(&folder->shelf),
                                                .oldest_start_wall_ns = oldest ? oldest->file.start_wall_ns : 0,
                                                .n_deleted = folder->n_deleted,
                                                .max_capture_bytes = folder->max_capture_bytes };
        return grown_bytes > folder->room_bytes;
}

void tenant_take_sync(struct tenant *tenant, uint64_t start_wall_ns, uint64_t began_ns, int result)
{
        /* A file that has been closed meanwhile is synced as such. */
        tenant->sync_error = result == -ENOENT ? 0 : result;
        if (result >= 0)
                tenant->synced_wall_ns = start_wall_ns;
        if (tenant->sync_error < 0)
                tenant->awaits_sync = true;
        else
                tenant->unsynced_ns = tenant->awaits_sync ? began_ns : 0;
}
