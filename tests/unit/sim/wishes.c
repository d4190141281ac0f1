#include "sim.h"
#include <perfrec/unwind.h>

#define ALL_CPUS ((1U << N_CPUS) - 1)

const char *const kind_names[N_KINDS] = { [PERF_COUNT_SW_CPU_CLOCK] = "cpu-clock",
                                          [PERF_COUNT_SW_TASK_CLOCK] = "task-clock",
                                          [PERF_COUNT_SW_PAGE_FAULTS] = "page-faults" };

struct wish wish_new(struct sim *sim)
{
        struct wish wish = { 0 };

        wish.kinds = one_in(sim, 3) ? 1 + roll(sim, (1U << N_KINDS) - 1) : 1U << roll(sim, N_KINDS);
        wish.cpus = one_in(sim, 4) ? 1 + roll(sim, ALL_CPUS) : ALL_CPUS;
        wish.freq_hz = 1 + roll(sim, 999);
        wish.ring_bytes = (sim->troubles.small_rings ? 4096U : 131072U) << roll(sim, 2);
        wish.rotate_ms = 50 + roll(sim, 1500);
        wish.rotate_bytes = one_in(sim, 2) ? 4096 + roll(sim, 32 * KIB) : UINT32_MAX;
        wish.unwinds = UNWIND_ARCH_NATIVE != UNWIND_ARCH_NONE && one_in(sim, 3);
        wish.compresses = one_in(sim, 3);
        wish.all_side_band = one_in(sim, 3);
        return wish;
}

struct wish wish_vary(struct sim *sim, struct wish wish)
{
        struct wish other = wish_new(sim);

        switch (roll(sim, 8)) {
        case 0:
                wish.kinds = other.kinds;
                return wish;
        case 1:
                wish.cpus = other.cpus;
                return wish;
        case 2:
                wish.freq_hz = other.freq_hz;
                return wish;
        case 3:
                wish.ring_bytes = other.ring_bytes;
                return wish;
        case 4:
                wish.rotate_ms = other.rotate_ms;
                return wish;
        case 5:
                wish.unwinds = other.unwinds;
                return wish;
        default:
                return other;
        }
}

_printf_(3, 4) static void set(struct recording_config *config, const char *key, const char *format, ...)
{
        char value[64];
        struct error error;
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(value, sizeof(value), format, arguments);
        va_end(arguments);
        if (recording_config_set(config, recording_key_find(key), value, &error) < 0)
                fail_msg("%s=%s: %s", key, value, error.text);
}

static void set_cpus(struct recording_config *config, uint32_t cpus)
{
        char list[2 * N_CPUS + 1], *end = list;

        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++)
                if (has_bit(cpus, cpu))
                        end += sprintf(end, ",%u", cpu);
        set(config, "cpu", "%s", list + 1);
}

void wish_to_config(const struct wish *wish, const char *name, struct recording_config *ret)
{
        assert_ok(recording_config_init(ret, name));
        set(ret, "stalls", "no"); /* the model has no /proc */
        for (uint32_t kind = 0; kind < N_KINDS; kind++)
                if (has_bit(wish->kinds, kind))
                        set(ret, "event", "%s", kind_names[kind]);
        if (wish->cpus != ALL_CPUS)
                set_cpus(ret, wish->cpus);
        if (wish->unwinds)
                set(ret, "call-graph", "unwind,%u", STACK_COPY_BYTES);
        set(ret, "freq", "%u", wish->freq_hz);
        set(ret, "mmap-pages", "%uK", wish->ring_bytes / 1024);
        set(ret, "rotate", "%ums", wish->rotate_ms);
        set(ret, "rotate", "%uK", wish->rotate_bytes / 1024);
        set(ret, "compress", "%s", wish->compresses ? "1" : "none");
        set(ret, "side-band", "%s", wish->all_side_band ? "all" : "needed");
}
