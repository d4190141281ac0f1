/* What the names in a bucket tell: date=YYYY-MM-DD/host=HOST/RECORDING/NAME, with symbols/ at the top. */
#pragma once

#include <perfrec/strings.h>
#include <perfrec/symbol-store.h>
#include <stdbool.h>
#include <stdint.h>

/* HOST is the percent-encoded host name, a dash, and so many digits of the machine id. */
#define BUCKET_ID_DIGITS 12

/* The start of the UTC day on which the files in this folder begin, or 0 if the name is not date=YYYY-MM-DD. */
uint64_t bucket_date_wall_ns(const char *name);
bool bucket_is_host(const char *name);
/* False only if no file in this host= folder can be of any of these host name patterns or machine ids. It then
 * gives the host's name. */
bool bucket_host_may_match(const char *name, const struct strings *hosts, char host[static PATH_MAX]);

/* Whether buckets and bundles take this kind of file. Any other is only the daemon's. */
static inline bool symbol_file_is_shared(enum symbol_file file)
{
        return file == SYMBOL_FILE_ELF || file == SYMBOL_FILE_DEBUG || file == SYMBOL_FILE_VDSO ||
               file == SYMBOL_FILE_KALLSYMS || file == SYMBOL_FILE_JIT || file == SYMBOL_FILE_DWZ ||
               file == SYMBOL_FILE_DWP;
}
