#include "vitals/machine.h"

#include "proc/counters.h"
#include <perfrec/clock.h>
#include <perfrec/quantity.h>

/* /proc/stat is long where there are many CPUs, and real hardware has no steal. */
#define NO_STEAL_INTERVAL_NS NS_PER_MINUTE
#define FAST_LOSS_BYTES (64 * MIB)

/* Leaves alone what it cannot read. */
static void read_values(struct machine_vitals *machine, int root_fd, uint64_t now_ns)
{
        uint64_t *values = machine->values, page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
        uint64_t n_in = 0, n_out = 0, total_kib = 0, available_kib = 0;
        const struct counter events[] = { { "pswpin", &n_in },
                                          { "pswpout", &n_out },
                                          { "oom_kill", &values[VITAL_OOM_KILLS] } };
        const struct counter sizes[] = { { "MemTotal:", &total_kib }, { "MemAvailable:", &available_kib } };
        struct cpu_times times;

        for (enum vital vital = VITAL_CPU_PRESSURE; vital <= VITAL_IO_PRESSURE; vital++)
                (void)pressure_read(root_fd, NULL, pressure_resources[vital], false, &values[vital]);
        if (counters_read(root_fd, "proc/vmstat", events, ELEMENTSOF(events)) > 0) {
                values[VITAL_SWAPPED_IN] = n_in * page_bytes;
                values[VITAL_SWAPPED_OUT] = n_out * page_bytes;
        }
        if (counters_read(root_fd, "proc/meminfo", sizes, ELEMENTSOF(sizes)) == ELEMENTSOF(sizes)) {
                values[VITAL_MEMORY_LIMIT] = total_kib * KIB;
                values[VITAL_MEMORY_AVAILABLE] = MAX(available_kib, 1) * KIB;
        }
        if (now_ns >= machine->steal_due_ns && cpu_times_read(root_fd, &times) >= 0) {
                values[VITAL_STEAL] = times.steal_us;
                machine->steal_due_ns = times.steal_us > 0 ? 0 : now_ns + NO_STEAL_INTERVAL_NS;
        }
}

enum machine_state machine_vitals_read(struct machine_vitals *machine, int root_fd, uint64_t now_ns,
                                       struct vital_news **news)
{
        const struct machine_vitals before = *machine;
        struct vital_entry entry = { .subject = VITAL_MACHINE, .since_ns = before.read_ns, .until_ns = now_ns };
        uint64_t *values = machine->values;

        read_values(machine, root_fd, now_ns);
        machine->read_ns = now_ns;
        if (before.read_ns == 0)
                return MACHINE_CALM;

        for (entry.vital = 0; entry.vital < VITAL_COUNT; entry.vital++) {
                uint64_t old = before.values[entry.vital];

                if (!vital_is_level(entry.vital)) {
                        entry.value = saturating_sub(values[entry.vital], old);
                        vital_news_add_growth(news, entry);
                } else if (old > 0) {
                        if (!vital_level_has_moved(old, values[entry.vital]))
                                values[entry.vital] = old;
                        entry.value = values[entry.vital];
                        vital_news_add_level(news, entry, old);
                }
        }
        if (values[VITAL_OOM_KILLS] > before.values[VITAL_OOM_KILLS])
                return MACHINE_HAS_KILLED;
        if (values[VITAL_MEMORY_AVAILABLE] + FAST_LOSS_BYTES < before.values[VITAL_MEMORY_AVAILABLE])
                return MACHINE_LOSES_MEMORY;
        return MACHINE_CALM;
}
