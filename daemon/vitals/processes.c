#include "vitals/processes.h"

#include "proc/process-stat.h"
#include "proc/scan-process-cgroup.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

#define SAMPLED_PER_READING 64U
/* Holds 64 to 85 names of /proc. */
#define TURN_BYTES 2048U
#define SIZES_MAX (1U << 17)
/* A process grows once it is above its least size by this part of that, within these bounds. */
#define GROWTH_DIVISOR 16U
#define GROWTH_MIN_BYTES (8 * MIB)
#define GROWTH_MAX_BYTES (64 * MIB)
/* For this long after it has grown, every file states its size. */
#define STATED_NS (10 * NS_PER_MINUTE)
/* The size of one that is younger begins at 0, so that a reader can tell a start from a leak. */
#define YOUNG_NS (30 * NS_PER_S)

struct process_size {
        uint64_t least_bytes, read_ns;
        uint32_t pass; /* the last in which it was seen */
};

struct reading {
        struct process_vitals *processes;
        uint64_t now_ns;
        struct vital_news **news; /* NULL for the first */
};

/* 0 for a kernel thread, and for a process that has ended. Unlike stat, this file costs nothing for each thread. */
static uint64_t read_resident_bytes(int proc_fd, uint32_t pid)
{
        char text[160], path[32];

        snprintf(path, sizeof(path), "%u/statm", pid);
        const char *second = file_read_text(proc_fd, path, text, sizeof(text)) >= 0 ? strchr(text, ' ') : NULL;
        return second ? strtoull(second, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

static bool has_grown(uint64_t least_bytes, uint64_t bytes)
{
        return bytes >= least_bytes + MIN(MAX(least_bytes / GROWTH_DIVISOR, GROWTH_MIN_BYTES), GROWTH_MAX_BYTES);
}

static void tell(const struct reading *reading, struct grower *grower, uint64_t bytes, uint64_t time_ns)
{
        const struct vital_entry entry = { .subject = { grower->cgroup, grower->name, grower->pid },
                                           .vital = VITAL_RESIDENT,
                                           .since_ns = MIN(grower->read_ns, time_ns),
                                           .until_ns = time_ns,
                                           .value = bytes };

        vital_news_add_level(reading->news, entry, grower->told_bytes);
        if (bytes > grower->told_bytes)
                grower->grown_ns = reading->now_ns;
        grower->told_bytes = bytes;
        grower->read_ns = time_ns;
}

static void grower_done(struct grower *grower)
{
        free(grower->cgroup);
        *grower = (struct grower){ 0 };
}

static bool is_same_process(const struct process_vitals *processes, const struct grower *grower)
{
        struct process_stat stat;

        return process_stat_read(processes->proc_fd, PATH_FORMAT("%u/stat", grower->pid), &stat) >= 0 &&
               stat.start_boot_ns == grower->start_boot_ns;
}

static void follow(const struct reading *reading, struct grower *grower)
{
        uint64_t bytes = read_resident_bytes(reading->processes->proc_fd, grower->pid);
        bool has_moved = bytes == 0 || vital_level_has_moved(grower->told_bytes, bytes);

        if (has_moved && (bytes == 0 || !is_same_process(reading->processes, grower))) {
                tell(reading, grower, 0, reading->now_ns);
                grower_done(grower);
                return;
        }
        if (has_moved || reading->now_ns < grower->grown_ns + STATED_NS)
                tell(reading, grower, has_moved ? bytes : grower->told_bytes, reading->now_ns);
        grower->read_ns = reading->now_ns;
}

/* The process's own place, or else a free one, or else that of the one whose growth is longest ago. */
static struct grower *find_place(struct process_vitals *processes, uint32_t pid)
{
        struct grower *oldest = processes->growers;

        for (struct grower *grower = processes->growers; grower < processes->growers + GROWERS_MAX; grower++) {
                if (grower->pid == pid)
                        return grower;
                if (grower->grown_ns < oldest->grown_ns)
                        oldest = grower;
        }
        return oldest;
}

/* One that was born since the last look has grown from nothing, or after a fork from what its parent has. */
static void admit(const struct reading *reading, struct grower *place, uint32_t pid, struct process_size before,
                  uint64_t idle_until_ns, uint64_t bytes)
{
        const struct process_vitals *processes = reading->processes;
        struct process_stat stat;

        if (process_stat_read(processes->proc_fd, PATH_FORMAT("%u/stat", pid), &stat) < 0)
                return;

        uint64_t start_ns =
                saturating_sub(clock_now_ns(), saturating_sub(clock_read_ns(CLOCK_BOOTTIME), stat.start_boot_ns));
        bool is_unseen = start_ns > before.read_ns;
        if (is_unseen)
                before.least_bytes =
                        stat.forked_only ? read_resident_bytes(processes->proc_fd, stat.parent_pid) : 0;

        char *cgroup =
                has_grown(before.least_bytes, bytes) ? process_read_cgroup(pid, processes->reads_cgroups) : NULL;
        if (!cgroup)
                return;
        grower_done(place);
        *place = (struct grower){
                .pid = pid, .cgroup = cgroup, .start_boot_ns = stat.start_boot_ns, .read_ns = start_ns
        };
        text_copy(place->name, sizeof(place->name), stat.name);
        if (!is_unseen && start_ns + YOUNG_NS > reading->now_ns)
                tell(reading, place, before.least_bytes, before.read_ns);
        if (!is_unseen) {
                place->told_bytes = before.least_bytes;
                place->read_ns = MAX(before.read_ns, idle_until_ns);
        }
        tell(reading, place, bytes, reading->now_ns);
}

/* Growth takes CPU time. So it is put after the time up to which the process is known to have had no sample. */
static void look_at(const struct reading *reading, uint32_t pid, uint64_t idle_until_ns)
{
        struct process_vitals *processes = reading->processes;
        struct grower *place = find_place(processes, pid);
        uint64_t bytes = place->pid == pid ? place->told_bytes : read_resident_bytes(processes->proc_fd, pid);
        struct process_size *size = u64map_get_pointer(&processes->sizes, pid);

        if (bytes == 0 || (!size && processes->sizes.count >= SIZES_MAX))
                return;

        /* The first pass has seen all that are older. */
        const struct process_size before = size ? *size : (struct process_size){ bytes, processes->first_ns, 0 };
        bool is_candidate = reading->news && place->pid != pid && has_grown(size ? before.least_bytes : 0, bytes);
        /* One that finds no place is looked at again in its turn. */
        if (is_candidate && place->grown_ns == reading->now_ns)
                return;
        if (is_candidate)
                admit(reading, place, pid, before, idle_until_ns, bytes);

        size = size ?: u64map_ensure(&processes->sizes, pid, sizeof(*size));
        if (size)
                *size = (struct process_size){ is_candidate || place->pid == pid ? bytes
                                                                                 : MIN(before.least_bytes, bytes),
                                               reading->now_ns, processes->pass };
}

/* A process that a whole pass has not seen has ended. */
static void end_pass(struct process_vitals *processes)
{
        _cleanup_(u64map_done) struct u64map all = TAKE_STRUCT(processes->sizes);

        U64MAP_FOREACH(slot, &all) {
                struct process_size *size = u64map_pointer(slot->value);

                if (processes->pass - size->pass > 1 || u64map_put_pointer(&processes->sizes, slot->key, size) < 0)
                        free(size);
        }
        processes->pass++;
        lseek(processes->proc_fd, 0, SEEK_SET);
}

/* readdir() would have the kernel list a thousand at once. Returns false at the end of a pass. */
static bool take_turn(const struct reading *reading)
{
        uint64_t room[TURN_BYTES / sizeof(uint64_t)];
        ssize_t n_bytes = getdents64(reading->processes->proc_fd, room, sizeof(room));

        for (ssize_t offset = 0; offset < n_bytes;) {
                const char *entry = (const char *)room + offset;
                uint16_t entry_bytes;
                uint64_t pid;

                if (parse_u64(entry + offsetof(struct dirent64, d_name), 10, &pid) >= 0)
                        look_at(reading, (uint32_t)pid, 0);
                memcpy(&entry_bytes, entry + offsetof(struct dirent64, d_reclen), sizeof(entry_bytes));
                offset += entry_bytes;
        }
        if (n_bytes <= 0)
                end_pass(reading->processes);
        return n_bytes > 0;
}

void process_vitals_begin(struct process_vitals *processes, int root_fd, bool reads_cgroups)
{
        *processes =
                (struct process_vitals){ .proc_fd = openat(root_fd, "proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                                         .reads_cgroups = reads_cgroups,
                                         .first_ns = clock_now_ns() };
        while (take_turn(&(struct reading){ processes, processes->first_ns, NULL }))
                ;
}

void process_vitals_read(struct process_vitals *processes, struct sampled_pids *sampled, uint64_t now_ns,
                         struct vital_news **news)
{
        const struct reading reading = { processes, now_ns, news };

        for (struct grower *grower = processes->growers; grower < processes->growers + GROWERS_MAX; grower++)
                if (grower->pid > 0)
                        follow(&reading, grower);
        for (uint32_t i = 0, n_taken = 0; i < SAMPLED_PIDS_SLOTS && n_taken < SAMPLED_PER_READING; i++) {
                uint32_t slot = processes->next_slot++ % SAMPLED_PIDS_SLOTS;
                uint32_t pid = atomic_exchange_explicit(&sampled->slots[slot], 0, memory_order_relaxed);

                if (pid > 0) {
                        look_at(&reading, pid, processes->emptied_ns[slot]);
                        n_taken++;
                }
                processes->emptied_ns[slot] = now_ns;
        }
        if (!take_turn(&reading))
                take_turn(&reading);
}

void process_vitals_done(struct process_vitals *processes)
{
        if (processes->first_ns > 0)
                closep(&processes->proc_fd);
        u64map_done_free(&processes->sizes);
        for (struct grower *grower = processes->growers; grower < processes->growers + GROWERS_MAX; grower++)
                grower_done(grower);
}
