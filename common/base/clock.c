#include <perfrec/clock.h>
#include <perfrec/macro.h>
#include <sys/stat.h>

#define INITIAL_TIME_NAMESPACE_INODE 0xEFFFFFFAU
#define PAIR_ATTEMPTS 8U

/* How far this process's CLOCK_MONOTONIC is ahead of the host's. It is set before main(), and the kernel does not
 * let it change. */
static int64_t local_offset_ns;

__attribute__((constructor)) static void read_local_offset(void)
{
        struct stat status;
        char line[128];

        /* The file is about the namespace of our children, which after "unshare --time" need not be ours. */
        if (stat("/proc/self/ns/time", &status) < 0 || status.st_ino == INITIAL_TIME_NAMESPACE_INODE)
                return;

        /* A line is "clock seconds nanoseconds". Linux 5.6 numbers the clocks. */
        _cleanup_(fclosep) FILE *file = fopen("/proc/self/timens_offsets", "re");
        while (file && fgets(line, sizeof(line), file)) {
                char *rest = line;
                const char *clock = strsep(&rest, " ");

                if (rest && (streq(clock, "monotonic") || streq(clock, "1"))) {
                        int64_t seconds = strtoll(rest, &rest, 10);
                        local_offset_ns = seconds * (int64_t)NS_PER_S + strtoll(rest, NULL, 10);
                }
        }
}

uint64_t clock_now_ns(void)
{
        return clock_read_ns(CLOCK_MONOTONIC) - (uint64_t)local_offset_ns;
}

uint64_t clock_to_local_ns(uint64_t time_ns)
{
        return local_offset_ns >= 0 ? saturating_add(time_ns, (uint64_t)local_offset_ns)
                                    : saturating_sub(time_ns, (uint64_t)-local_offset_ns);
}

/* Being preempted between the two clocks would shift every date that is taken from the pair. */
struct clock_pair clock_pair_now(void)
{
        for (uint32_t attempt = 1;; attempt++) {
                uint64_t before_ns = clock_now_ns(), wall_ns = clock_read_ns(CLOCK_REALTIME);
                uint64_t after_ns = clock_now_ns();

                if (after_ns - before_ns < 10 * NS_PER_US || attempt == PAIR_ATTEMPTS)
                        return (struct clock_pair){ wall_ns, after_ns };
        }
}
