/* Keeps other daemons out of the store, even if it is removed and made again. Any thread may open a folder. */
#pragma once

#include <perfrec/error.h>
#include <pthread.h>

struct store_lock {
        const char *path;      /* borrowed */
        pthread_mutex_t mutex; /* held while waiting for the disk */
        int fd;
        _Atomic(uint64_t) waiting_since_ns; /* TIME_NEVER unless a folder is being opened */
};

/* Does not touch the disk. */
void store_lock_init(struct store_lock *lock, const char *path);
void store_lock_done(struct store_lock *lock);

/* Creates the store if need be, and locks what is at its path now. -EBUSY if another daemon has it. */
int store_lock_take(struct store_lock *lock, struct error *error);
/* Does the same first, and then returns a descriptor of a folder in the store that we can write to. */
int store_lock_open_folder(struct store_lock *lock, const char *folder, struct error *error);
