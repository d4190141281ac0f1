#include "sim.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <systemd/sd-id128.h>

static void send_uevent(struct sim *sim)
{
        char text[32];
        int length = snprintf(text, sizeof(text), "%" PRIu64 "\n", ++sim->n_uevents);

        assert_int_equal(pwrite(sim->uevent_fd, text, (size_t)length, 0), length);
}

/* In place of host_init(). The root is a folder with neither proc nor sys, so nothing of the real host is read.
 */
void host_set_up(struct sim *sim)
{
        sim->uevent_fd = memfd_create("uevent_seqnum", MFD_CLOEXEC);
        send_uevent(sim);
        sim->host = (struct host){ .root_fd = open("/proc/self/fdinfo", O_PATH | O_CLOEXEC),
                                   .n_possible_cpus = N_CPUS,
                                   .n_present_cpus = N_CPUS,
                                   .uevent_count_fd = sim->uevent_fd,
                                   .uevents_at_cpu_check = sim->n_uevents };
        assert_ok(strings_add(&sim->host.command_line, "perfrecd"));

        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++)
                if (cpu == 0 || !sim->troubles.hotplug || !one_in(sim, 4)) {
                        sim->cpus[cpu].online = sim->cpus[cpu].settled = true;
                        cpuset_add(&sim->host.cpus, cpu);
                }
}

/* The first CPU stays. So does one that has no side-band yet: if it left again, the daemon could not know of it. */
static bool may_leave(struct sim *sim, uint32_t cpu)
{
        DESCRIPTOR_FOREACH(event, sim)
        if (event_is_live(event, cpu) && event->attr.mmap2)
                return true;
        return false;
}
static void plug(struct sim *sim, uint32_t number)
{
        struct cpu *cpu = &sim->cpus[number];

        cpu->online = !cpu->online;
        cpu->settled = false;
        if (cpu->online) {
                cpu->came_ns = take_instant(sim);
                sim->tally->of[MET_CPU_BOUNCED] += cpu->left_ns > sim->tick_ns;
        } else {
                cpu->left_ns = take_instant(sim);
                kernel_lose_cpu(sim, number);
        }
        sim->tally->of[cpu->online ? MET_CPU_CAME : MET_CPU_LEFT]++;
        send_uevent(sim);
}

void host_step(struct sim *sim)
{
        uint32_t cpu = 1 + roll(sim, N_CPUS - 1);

        if (sim->troubles.hotplug &&
            (sim->cpus[cpu].online ? one_in(sim, 400) && may_leave(sim, cpu) : one_in(sim, 100)))
                plug(sim, cpu);
        else if (one_in(sim, 500))
                send_uevent(sim); /* of some other device */
}

STAND_IN(cpuset_read);
int __wrap_cpuset_read(UNUSED int dir_fd, const char *path, struct cpuset *ret)
{
        bool all = endswith(path, "/present");

        if (!all && !endswith(path, "/cpu/online"))
                return -ENOENT;
        *ret = (struct cpuset){ 0 };
        for (uint32_t cpu = 0; cpu < N_CPUS; cpu++)
                if (all || the_sim->cpus[cpu].online)
                        cpuset_add(ret, cpu);
        return 0;
}

/* The rest ends up in files, whose bytes must be the same on any host. */

STAND_IN(uname);
int __wrap_uname(struct utsname *ret)
{
        *ret = (struct utsname){ .nodename = "model", .release = "6.1", .machine = "x86_64" };
        return 0;
}

STAND_IN(sd_id128_get_machine);
int __wrap_sd_id128_get_machine(sd_id128_t *ret)
{
        *ret = (sd_id128_t){ .bytes = { 1 } };
        return 0;
}

STAND_IN(sd_id128_get_boot);
int __wrap_sd_id128_get_boot(sd_id128_t *ret)
{
        *ret = (sd_id128_t){ .bytes = { 2 } };
        return 0;
}

STAND_IN(binaries_kernel_id);
const struct build_id *__wrap_binaries_kernel_id(UNUSED const struct binaries *binaries)
{
        static const struct build_id unknown;
        return &unknown;
}

STAND_IN(binaries_vdso_id);
const struct build_id *__wrap_binaries_vdso_id(const struct binaries *binaries)
{
        return __wrap_binaries_kernel_id(binaries);
}
