/* The thread that looks after the store, so that no writer waits for a sync or for retention. */
#pragma once

#include <perfrec/retention.h>
#include <perfrec/store.h>

struct keeper;

/* Creates the store's folder if need be, and locks it. -EBUSY if another daemon has it. */
int keeper_start(const char *store_path, struct keeper **ret, struct error *error);
/* Finishes its queue, but gives up at the deadline. Every output must have stopped. */
void keeper_stop(struct keeper *keeper, uint64_t deadline_ns);

/* For an output, whose thread may outlast both stops on a stalled disk. The lock lasts as long as a reference. */
struct keeper *keeper_ref(struct keeper *keeper);
void keeper_unref(struct keeper *keeper);

/* Returns a descriptor of a recording's folder. If the store was removed, it is made and locked again. This waits
 * for the disk. */
int keeper_open_folder(struct keeper *keeper, const char *recording, struct error *error);
/* Queues a file that its writer has let go of. An open one is finalized, and either kind is synced. */
void keeper_hand_over(struct keeper *keeper, const char *recording, struct store_file file);

/* Neither waits for the disk. Until they are called, nothing is deleted. */
void keeper_set_retention(struct keeper *keeper, const char *recording, struct retention retention);
void keeper_set_reserve(struct keeper *keeper, struct reserve reserve);
