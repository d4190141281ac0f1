/* Puts the vdso, and the symbols of the kernel and its modules, into the symbol store. */
#pragma once

struct binaries;
struct kernel_symbols;

/* To be freed with free(). NULL without memory. */
struct kernel_symbols *kernel_symbols_new(struct binaries *binaries);
/* Has it look soon whether the store lacks any. */
void kernel_symbols_check(struct kernel_symbols *kernel);
int kernel_symbols_error(const struct kernel_symbols *kernel);
