/* Address spaces: sets of disjoint mappings. A set is a persistent tree, so a fork or a snapshot is one more
 * reference, and a change leaves other holders' view alone. References to sets belong to one thread. */
#pragma once

#include <perfrec/build-id.h>
#include <perfrec/segments.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum binary_kind {
        BINARY_FILE, /* also the vdso */
        BINARY_ANONYMOUS,
        BINARY_KERNEL,
        BINARY_MODULE,
        BINARY_BPF,        /* one function, named by the path */
        BINARY_TRAMPOLINE, /* the same, for the kernel's other generated code */
};

enum binary_state {
        BINARY_PENDING,
        BINARY_IDENTIFIED,
        BINARY_UNIDENTIFIED,
};

/* What is mapped. Any thread may hold one; it is settled once, and only when a sample needs it. */
struct binary {
        atomic_uint references;
        _Atomic(enum binary_state) state;
        enum binary_kind kind;
        struct build_id id;                 /* valid once identified */
        struct segments segments;           /* the same; none unless the file itself was read */
        uint32_t owner, quality;            /* the same: who vouches for the file's names, and how good they are */
        uint8_t runtime;                    /* the same: an enum runtime_kind */
        uint64_t device, inode, generation; /* as the kernel reported them; the device is a dev_t */
        uint64_t seen_ns;                   /* when it was mapped or, if /proc showed it, read */
        bool from_proc;
        bool is_program;      /* it was the first mapping after an exec */
        bool starts_at_stext; /* of a kernel that lists no _text, as many for aarch64 do */
        bool known_by_path;   /* perf recorded it without an id, so readers are to go on looking at the path */

        struct moved_text *moved; /* may be NULL */

        /* While it is pending: the requests for its id that have no answer yet, and the last one. */
        atomic_uint n_requests;
        uint32_t asked_pid;
        uint64_t asked_ns, asked_sample_ns;
        char path[];
};

/* A file starts out pending, and the other kinds unidentified until they are settled. NULL without memory. */
struct binary *binary_new(enum binary_kind kind, const char *path, uint64_t seen_ns);
/* The same for the path of an MMAP2 record or of /proc/PID/maps: it tells the kind, and loses " (deleted)". */
struct binary *binary_from_user_path(const char *path, uint64_t seen_ns);
/* The id is NULL if there is none. */
void binary_settle(struct binary *binary, const struct build_id *id);
struct binary *binary_ref(struct binary *binary);
void binary_unref(struct binary *binary);
DEFINE_CLEANUP(struct binary *, binary_unref)

static inline enum binary_state binary_state(const struct binary *binary)
{
        return atomic_load_explicit(&binary->state, memory_order_acquire);
}

struct mapping {
        uint64_t start, end, file_offset;
        uint32_t prot, flags;
        struct binary *binary;
};

/* Of anonymous code that may be a copy of a file's text, as programs make to get it on huge pages. Its binary is
 * pending until that is known, and then unidentified either way. */
struct moved_text {
        uint64_t start, end;  /* of the anonymous code */
        struct mapping piece; /* of the file, which says where that was loaded; it holds a reference */
        uint32_t n_tries;
        struct mapping text; /* once settled: the part that is the file's, or all zeroes */
};

/* A new binary for the anonymous mapping, which may have the text of the file that the piece is of. NULL without
 * memory. */
struct binary *binary_new_moved(const struct mapping *anonymous, const struct mapping *piece);

/* perf leaves the protection of the kernel's mappings at 0. */
static inline bool mapping_is_data(const struct mapping *mapping)
{
        return mapping->prot != 0 && !(mapping->prot & PROT_EXEC);
}

/* Not the kernel's own pages, such as [vsyscall] and [uprobes]. */
static inline bool mapping_may_be_jit(const struct mapping *mapping)
{
        const char *path = mapping->binary->path;

        return mapping->binary->kind == BINARY_ANONYMOUS && !mapping_is_data(mapping) &&
               (path[0] != '[' || streq(path, "[heap]") || startswith(path, "[stack"));
}

/* NULL is the empty set. */
struct maps {
        struct mapping mapping;
        struct maps *lower, *higher;
        uint32_t references;
        bool is_settled; /* no binary from here down is pending; false may be out of date */
};

static inline const struct mapping *maps_find(const struct maps *maps, uint64_t address)
{
        while (maps && (address < maps->mapping.start || address >= maps->mapping.end))
                maps = address < maps->mapping.start ? maps->lower : maps->higher;
        return maps ? &maps->mapping : NULL;
}

/* The first mapping that ends above the address. */
const struct mapping *maps_next(const struct maps *maps, uint64_t address);

/* In the order of addresses. The set must not change during the loop. */
#define MAPS_FOREACH(piece, maps)                                                                                  \
        for (const struct mapping *piece = maps_next(maps, 0); piece; piece = maps_next(maps, piece->end))

/* These trim what they overlap. Without memory they empty the set, since unknown is better than stale. */
int maps_insert(struct maps **maps, const struct mapping *mapping);
int maps_remove(struct maps **maps, uint64_t start, uint64_t end);

/* Whether no binary is pending. Once that is so, asking again takes one step. */
bool maps_are_settled(struct maps *maps);

struct maps *maps_ref(struct maps *maps);
void maps_unref(struct maps *maps);
