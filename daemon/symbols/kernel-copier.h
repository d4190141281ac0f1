/* The thread that puts the vdso, and the symbols of the kernel and its modules, into the symbol store. */
#pragma once

#include "keeper/keeper.h"
#include "resolve/resolver.h"

struct kernel_copier;

int kernel_copier_start(const char *store_path, struct keeper *keeper, struct resolver *resolver,
                        struct kernel_copier **ret);
/* Copies what is still due, but gives up at the deadline. */
void kernel_copier_stop(struct kernel_copier *copier, uint64_t deadline_ns);

/* Neither waits. It starts out disabled. */
void kernel_copier_enable(struct kernel_copier *copier, bool enabled);
void kernel_copier_check_modules(struct kernel_copier *copier);
/* Why the last attempt failed, or 0. -EPERM if the kernel hides its addresses. */
int kernel_copier_error(const struct kernel_copier *copier);
