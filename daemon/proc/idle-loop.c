#include "proc/idle-loop.h"

#define RANGES_MAX 256U

static const struct section {
        const char *start_name, *end_name;
        bool is_interrupt;
} sections[IDLE_SECTIONS] = {
        { "__irqentry_text_start", "__irqentry_text_end", true },
        { "__softirqentry_text_start", "__softirqentry_text_end", true },
        { "__cpuidle_text_start", "__cpuidle_text_end", false },
};

/* What some kernels from 5.4 on, for x86-64 or aarch64, leave outside those sections. */
static const struct known_function {
        const char *name;
        bool is_interrupt;
} functions[] = {
        { "handle_softirqs", true },
        { "do_softirq", true },
        { "irq_exit", true },
        { "irq_exit_rcu", true },
        { "el1_irq", true },
        { "el1h_64_irq", true },
        { "xen_evtchn_do_upcall", true },
        { "xen_pv_evtchn_do_upcall", true },

        { "do_idle", false },
        /* Without a call chain there is only the place where the CPU waits, or turns interrupts on again. */
        { "arch_cpu_idle", false },
        { "arch_local_irq_enable", false },
        { "acpi_idle_do_entry", false },
        { "acpi_safe_halt", false },
        { "amd_e400_idle", false },
        { "cpu_do_idle", false },
        { "cpuidle_enter_state", false },
        { "cpuidle_idle_call", false },
        { "mwait_idle_with_hints", false },
        { "native_safe_halt", false },
        { "pv_native_safe_halt", false },
        { "tick_nohz_idle_enter", false },
        { "tick_nohz_idle_exit", false },
        { "xen_hypercall_sched_op", false },
        /* And the way back from there, on which the governor looks at how long the CPU has slept. */
        { "arch_cpu_idle_exit", false },
        { "call_cpuidle", false },
        { "cpuidle_enter", false },
        { "cpuidle_reflect", false },
        { "haltpoll_reflect", false },
        { "ladder_reflect", false },
        { "menu_reflect", false },
        { "teo_reflect", false },
        { "tick_nohz_idle_got_tick", false },
};

/* Compilers add suffixes such as ".constprop.0". */
static const struct known_function *find_function(const char *name)
{
        size_t length = strcspn(name, ".");

        for (const struct known_function *function = functions; function < functions + ELEMENTSOF(functions);
             function++)
                if (function->name[0] == name[0] && strncmp(function->name, name, length) == 0 &&
                    function->name[length] == '\0')
                        return function;
        return NULL;
}

static int add_range(struct idle_ranges *ranges, uint64_t start, uint64_t end, bool is_interrupt)
{
        if (start == 0 || start >= end || ranges->count >= RANGES_MAX)
                return 0;
        return array_append(ranges, (struct idle_range){ start, end, is_interrupt });
}

int idle_scan_symbol(struct idle_scan *scan, uint64_t address, const char *name)
{
        if (address > scan->function.start) {
                struct idle_range ended = TAKE_STRUCT(scan->function);

                int r = add_range(scan->ranges, ended.start, address, ended.is_interrupt);
                if (r < 0)
                        return r;
        }

        for (size_t i = 0; name[0] == '_' && i < IDLE_SECTIONS; i++)
                if (streq(name, sections[i].start_name))
                        scan->section_starts[i] = address;
                else if (streq(name, sections[i].end_name))
                        return add_range(scan->ranges, scan->section_starts[i], address, sections[i].is_interrupt);

        const struct known_function *function = find_function(name);
        if (function)
                scan->function = (struct idle_range){ .start = address, .is_interrupt = function->is_interrupt };
        return 0;
}

/* An interrupt anywhere on the stack makes it work. So does code that is not known to be the idle loop's. */
bool sample_is_idling(const struct idle_ranges *ranges, const struct sample *sample)
{
        bool in_idle_loop = ranges->count == 0;

        for (uint32_t i = 0; i <= sample->n_frames; i++) {
                uint64_t address = i == 0 ? sample->ip : sample->frames[i - 1];

                ARRAY_FOREACH(range, ranges)
                        if (address >= range->start && address < range->end) {
                                if (range->is_interrupt)
                                        return false;
                                in_idle_loop = true;
                        }
        }
        return in_idle_loop;
}
