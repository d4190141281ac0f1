#include "manager/privileges.h"

#include "events/open.h"
#include "manager/file-identity.h"
#include "runtimes/bpf.h"
#include <perfrec/log.h>
#include <sched.h>
#include <sys/prctl.h>

static const struct need {
        cap_value_t capability;
        bool part_of_sys_admin;
        const char *name, *loss;
} needs[] = {
        { CAP_PERFMON, true, "CAP_PERFMON",
          "only what kernel.perf_event_paranoid allows everyone can be recorded" },
        { CAP_SYS_PTRACE, false, "CAP_SYS_PTRACE",
          "processes of other users or with more privileges get no symbols and no language frames" },
        { CAP_DAC_READ_SEARCH, false, "CAP_DAC_READ_SEARCH",
          "binaries and tracepoints that are closed to this user stay unknown" },
        { CAP_CHECKPOINT_RESTORE, true, "CAP_CHECKPOINT_RESTORE",
          "binaries that were deleted or replaced get no symbols" },
        { CAP_SYSLOG, false, "CAP_SYSLOG", "kernel code gets no symbols unless its addresses are public" },
        { CAP_IPC_LOCK, false, "CAP_IPC_LOCK",
          "the rings must fit RLIMIT_MEMLOCK, and small ones lose samples sooner" },
        { CAP_BPF, true, "CAP_BPF", "stacks get no frames of Python or JavaScript" },
};

uint64_t privileges_to_keep(struct privilege_facts facts)
{
        bool perfmon_suffices = (facts.held & CAPABILITY_BIT(CAP_PERFMON)) && facts.events_open_without_sys_admin;
        uint64_t wanted = 0;

        for (size_t i = 0; i < ELEMENTSOF(needs); i++)
                wanted |= CAPABILITY_BIT(needs[i].capability);
        if (!facts.is_built_with_bpf)
                wanted &= ~CAPABILITY_BIT(CAP_BPF);
        if (!perfmon_suffices || !facts.kernel_splits_sys_admin)
                wanted |= CAPABILITY_BIT(CAP_SYS_ADMIN);
        if (!facts.file_modes_suffice)
                wanted |= CAPABILITY_BIT(CAP_DAC_OVERRIDE);
        return wanted & facts.held;
}

/* Empties the inheritable set, and with it the ambient one. */
static int set_capabilities(uint64_t permitted, uint64_t effective)
{
        _cleanup_(cap_freep) cap_t capabilities = cap_init();
        if (!capabilities)
                return -ENOMEM;

        for (cap_value_t capability = 0; capability < (cap_value_t)cap_max_bits(); capability++) {
                if (permitted & CAPABILITY_BIT(capability))
                        cap_set_flag(capabilities, CAP_PERMITTED, 1, &capability, CAP_SET);
                if (effective & CAPABILITY_BIT(capability))
                        cap_set_flag(capabilities, CAP_EFFECTIVE, 1, &capability, CAP_SET);
        }
        return cap_set_proc(capabilities) < 0 ? -errno : 0;
}

static bool events_open(void)
{
        struct perf_event_attr attr = { .size = sizeof(attr),
                                        .type = PERF_TYPE_SOFTWARE,
                                        .config = PERF_COUNT_SW_DUMMY };
        int cpu = sched_getcpu();
        _cleanup_close_ int fd = attr_open(&attr, (uint32_t)MAX(cpu, 0), -1, -1);

        return fd != -EACCES && fd != -EPERM;
}

static int keep_only(uint64_t held, uint64_t kept)
{
        int r = set_capabilities(held, held);
        if (r < 0)
                return r;

        /* Without CAP_SETPCAP the bounding set must stay, but no_new_privs keeps it out of reach. */
        if (held & CAPABILITY_BIT(CAP_SETPCAP))
                for (cap_value_t capability = 0; capability < (cap_value_t)cap_max_bits(); capability++)
                        if (!(kept & CAPABILITY_BIT(capability)) && cap_drop_bound(capability) < 0)
                                return -errno;
        if (prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) < 0)
                return -errno;
        return set_capabilities(kept, kept);
}

static void tell_of_losses(uint64_t kept, bool uses_bpf)
{
        bool sys_admin = kept & CAPABILITY_BIT(CAP_SYS_ADMIN);

        for (const struct need *need = needs; need < needs + ELEMENTSOF(needs); need++)
                if (!(kept & CAPABILITY_BIT(need->capability)) && !(sys_admin && need->part_of_sys_admin) &&
                    (uses_bpf || need->capability != CAP_BPF))
                        log_warning(0, "Without %s, %s.", need->name, need->loss);
        if (sys_admin)
                log_info("Keeping CAP_SYS_ADMIN, since CAP_PERFMON is missing or not enough for this kernel.");
}

int privileges_reduce(const struct config *config, struct error *error)
{
        struct privilege_facts facts = {
                .held = capabilities_permitted(),
                .kernel_splits_sys_admin = CAP_IS_SUPPORTED(CAP_CHECKPOINT_RESTORE),
                .is_built_with_bpf = runtime_bpf_is_built,
        };
        struct error obstacle;

        int r = set_capabilities(facts.held, facts.held & ~CAPABILITY_BIT(CAP_SYS_ADMIN));
        if (r < 0)
                return error_set(error, r, "Cannot set capabilities: %m");
        facts.events_open_without_sys_admin = events_open();

        file_identity_assume(config->store_path);
        /* Leaving root's identity has switched off the capabilities that concern files. */
        r = set_capabilities(facts.held, facts.held);
        if (r < 0)
                return error_set(error, r, "Cannot set capabilities: %m");
        facts.file_modes_suffice =
                !(facts.held & CAPABILITY_BIT(CAP_DAC_OVERRIDE)) || file_identity_prepare(config, &obstacle) >= 0;

        uint64_t kept = privileges_to_keep(facts);
        r = keep_only(facts.held, kept);
        if (r < 0)
                return error_set(error, r, "Cannot drop capabilities: %m");

        if (kept & CAPABILITY_BIT(CAP_DAC_OVERRIDE))
                log_warning(0, "Keeping CAP_DAC_OVERRIDE, since %s.", obstacle.text);
        /* Otherwise the refusal that follows says all there is to say. */
        if (events_open())
                tell_of_losses(kept, runtime_bpf_is_built && config_reads_runtimes(config));
        return 0;
}
