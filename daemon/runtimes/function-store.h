/* Keeps the symbol store up with one function table, which perfrecd-frames writes to a file in memory. It copies
 * the bytes, and parses none. */
#pragma once

#include "runtimes/runtimes.h"

struct function_store;

/* The outcome of each attempt to store goes to the second argument. */
int function_store_new(const struct runtimes_setup *setup, atomic_int *error, struct function_store **ret);
/* The table grows no more. Its jobs store the rest, and free it. */
void function_store_close(struct function_store *functions);

int function_store_fd(const struct function_store *functions);
/* For the mapping of a runtime's frames. */
struct binary *function_store_binary(const struct function_store *functions, enum runtime_kind runtime);
/* Says how large the table is, after a batch of samples. Returns whether it has new functions. */
bool function_store_update(struct function_store *functions, uint32_t n_functions, uint64_t n_bytes);
