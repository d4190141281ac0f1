/* Names the code at an address. A name is right or unknown: it comes only from a file with the recorded build-id.
 * Part of the library "symbolizer". */
#pragma once

#include <perfrec/inputs.h>
#include <perfrec/symbol-store.h>

/* Of functions inlined into each other at one address. The outermost is always among them. */
#define SYMBOL_FRAMES_MAX 128U

enum symbol_sources {
        SYMBOLS_ANYWHERE,
        SYMBOLS_ON_MACHINE, /* no server is asked */
        SYMBOLS_FOR_BUNDLE, /* the folders of the options, and what symbolizer_open_unstored() finds */
};

struct symbolizer_options {
        struct strings folders; /* in perf's cache layout; searched in order, before the machine's own places */
        enum symbol_sources sources;
        bool no_inline; /* read no DWARF: no inlined functions, files or lines */
        bool no_demangle;
        /* If set, the only source: it stands for a store's symbols, in a process that can open nothing. Returns a
         * descriptor or -ENOENT. */
        int (*open_stored)(const struct build_id *id, enum symbol_file file);
};

/* The texts are untrusted, and last until the symbolizer's next call. */
struct symbol_frame {
        const char *name;
        const char *system_name; /* as the linker knows it */
        const char *file;        /* NULL if unknown */
        uint32_t line;           /* 0 if unknown */
        uint32_t start_line;     /* where the function is declared; 0 if unknown */
};

/* Where code is, whichever process had it mapped and wherever. */
struct symbol_site {
        const struct input *input;
        const struct mapping *mapping;
        uint64_t address; /* as the mapping places it; of a return address, pass the byte before */
        uint64_t time_ns; /* of the sample, since a JIT reuses addresses */
};

struct symbolizer;

/* Borrows the options. It keeps no file open, and drops the tables used least lately when they grow too large. */
int symbolizer_new(const struct symbolizer_options *options, struct symbolizer **ret);
void symbolizer_free(struct symbolizer *symbolizer);
DEFINE_CLEANUP(struct symbolizer *, symbolizer_free)
/* Threads that share it hold the lock for each call, and while they use its texts. */
void symbolizer_lock(struct symbolizer *symbolizer);
void symbolizer_unlock(struct symbolizer *symbolizer);
/* Drops all tables. A mount that did not answer is tried again if it has answered since. */
void symbolizer_reset(struct symbolizer *symbolizer);
/* For a recording that goes on. A table is read again at its next use, if the folders have more for it by then. */
void symbolizer_refresh(struct symbolizer *symbolizer);

/* Looks on the machine for a binary that no folder has whole, and for its debug file. Of a stripped binary that a
 * folder has, it looks only for a missing symbol table. It also looks for the rest of their DWARF. Each result is
 * a descriptor or -ENOENT, and goes before a stored file of its kind. */
void symbolizer_open_unstored(struct symbolizer *symbolizer, const struct build_id *id, const char *path,
                              int ret_fds[static SYMBOL_FILE_KINDS]);

/* Returns a descriptor of the whole binary or vdso, with its code and .eh_frame, or else -ENOENT. It is sought as
 * names are, anew with each call. */
int symbolizer_open_binary(struct symbolizer *symbolizer, const struct binary *binary);
/* The same for a file with its .debug_frame, which may be compressed: its debug file, or the binary itself. The
 * offsets in a debug file's segments are not those of the binary. */
int symbolizer_open_debug_frame(struct symbolizer *symbolizer, const struct binary *binary);

/* Returns the number of frames, innermost first, which is 0 if the code is unknown; or -ENOMEM. */
int symbolizer_resolve(struct symbolizer *symbolizer, const struct symbol_site *site,
                       struct symbol_frame ret[static SYMBOL_FRAMES_MAX]);

/* The same with inlined functions and demangled names, whatever the options say. */
int symbolizer_resolve_fully(struct symbolizer *symbolizer, const struct symbol_site *site,
                             struct symbol_frame ret[static SYMBOL_FRAMES_MAX]);
/* For a site in a JIT's code: its name, which is empty if unknown, and the time until which that holds. */
int symbolizer_find_jit_name(struct symbolizer *symbolizer, const struct symbol_site *site, const char **ret,
                             uint64_t *ret_until_ns);

struct object;

/* Gives the symbols of the site's binary, which any thread may search without the lock until they are released.
 * NULL if more than a symbol decides an address's names, or if too much is held. */
int symbolizer_hold_symbols(struct symbolizer *symbolizer, const struct symbol_site *site,
                            const struct object **ret);
void symbolizer_release_symbols(struct symbolizer *symbolizer);
/* Equal for places with the same symbol, or with none. A place is an offset in a file, or a kernel's address. */
uint64_t object_function_number(const struct object *object, uint64_t place);

enum missing_names {
        NAMES_NOT_MISSING, /* the binary has its symbols, and the address is in none */
        NAMES_NO_BUILD_ID,
        NAMES_NO_FILE,
        NAMES_STRIPPED,
        NAMES_NO_KALLSYMS,
        NAMES_NO_JIT_MAP,
        NAMES_NO_FUNCTION_TABLE,
        NAMES_STALLED_MOUNT,
};

/* Why the site has no name: an enum missing_names, or -ENOMEM. */
int symbolizer_explain(struct symbolizer *symbolizer, const struct symbol_site *site);
