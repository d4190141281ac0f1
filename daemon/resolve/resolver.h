/* Finds the build-ids of mapped files, on threads of its own and through perfrecd-elf. */
#pragma once

#include <perfrec/error.h>
#include <perfrec/mapping.h>

struct archivist;
struct resolver;

/* Starts the helper, and learns the ids of the kernel and the vdso from it. */
int resolver_start(struct resolver **ret, struct error *error);
/* The same with a given perfrecd-elf. */
int resolver_start_with(const char *helper_path, struct resolver **ret, struct error *error);
/* Before the first submission: passes on the files that may be gone by their first sample. */
void resolver_offer_to(struct resolver *resolver, struct archivist *archivist);
/* Does not wait for a thread that a file system holds. */
void resolver_stop(struct resolver *resolver);
DEFINE_CLEANUP(struct resolver *, resolver_stop)

/* For a thread that may outlive resolver_stop(). Its calls stay safe, and identify nothing. */
struct resolver *resolver_ref(struct resolver *resolver);
void resolver_unref(struct resolver *resolver);

/* Sees to it that the mapping's binary, if pending, is settled. Any thread may call; it never blocks on a file.
 * An urgent request, for a mapping that has just appeared, goes before those that come from reading /proc. Its
 * binary must not be submitted by another thread as well. */
void resolver_submit(struct resolver *resolver, uint32_t pid, uint32_t tid, const struct mapping *mapping,
                     bool urgent);
/* To be called at each tick, so that no file stays open for long. */
void resolver_watch(struct resolver *resolver, uint64_t now_ns);
/* Waits until no request is left, or until the deadline, and says whether none is. */
bool resolver_wait_idle(struct resolver *resolver, uint64_t deadline_ns);

/* What the openers have used so far. */
uint64_t resolver_cpu_ns(struct resolver *resolver);

/* Of size 0 if unknown. */
const struct build_id *resolver_kernel_id(const struct resolver *resolver);
const struct build_id *resolver_vdso_id(const struct resolver *resolver);
/* Asks the helper about the ELF notes in a file of sysfs, and waits for the answer. */
int resolver_identify_notes(struct resolver *resolver, const char *path, struct build_id *ret);
/* The id of the kernel, or of a module from the sysfs under this root. Of size 0 for other code. */
struct build_id resolver_identify_kernel_code(struct resolver *resolver, const char *root,
                                              const struct binary *binary);
