/* The short facts of the machine and of this run. */
#include "section.h"
#include "table.h"

#include <inttypes.h>
#include <perfrec/cpuset.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <stddef.h>
#include <sys/utsname.h>

static int build_string(const struct feature_build *build, const char *text)
{
        section_append_string(build->section, text);
        return 1;
}

/* Readers need these three, so uname() stands in for a missing file: "arch" only came with Linux 6.1. */
static int build_uts_name(const struct feature_build *build, const char *file, size_t utsname_offset)
{
        char text[FIELD_BYTES];
        struct utsname names;

        if (file_read_text(build->input->root_fd, PATH_FORMAT("proc/sys/kernel/%s", file), text, sizeof(text)) >= 0)
                return build_string(build, text);
        return uname(&names) < 0 ? -errno : build_string(build, (const char *)&names + utsname_offset);
}

int feature_build_hostname(const struct feature_build *build)
{
        return build_uts_name(build, "hostname", offsetof(struct utsname, nodename));
}

int feature_build_osrelease(const struct feature_build *build)
{
        return build_uts_name(build, "osrelease", offsetof(struct utsname, release));
}

int feature_build_arch(const struct feature_build *build)
{
        return build_uts_name(build, "arch", offsetof(struct utsname, machine));
}

/* Does not depend on sysfs: perf refuses a file that has CPU_TOPOLOGY without this, or more CPUs online than
 * available. */
int feature_build_nrcpus(const struct feature_build *build)
{
        uint32_t n_available = build->input->n_cpus, n_online = n_available;
        struct cpuset online;

        if (cpuset_read(build->input->root_fd, SYSFS_CPUS "/online", &online) >= 0)
                n_online = MIN(cpuset_count(&online), n_available);

        buffer_append_u32(build->section, n_available);
        buffer_append_u32(build->section, n_online);
        return n_available > 0;
}

static int read_cpuinfo(const struct feature_build *build, const char *key, char ret_value[static FIELD_BYTES])
{
        return field_read(build->input->root_fd, "proc/cpuinfo", key, ret_value);
}

/* The Main ID Register of the first online CPU, which only aarch64 has. */
static int read_midr(const struct feature_build *build, uint64_t *ret)
{
        struct cpuset online;
        char text[32];

        int r = cpuset_read(build->input->root_fd, SYSFS_CPUS "/online", &online);
        if (r < 0)
                return r;

        r = file_read_text(build->input->root_fd,
                           PATH_FORMAT(SYSFS_CPUS "/cpu%u/regs/identification/midr_el1", cpuset_next(&online, 0)),
                           text, sizeof(text));
        return r < 0 ? r : parse_u64(text, 0, ret);
}

int feature_build_cpudesc(const struct feature_build *build)
{
        char text[FIELD_BYTES];
        uint64_t midr;

        if (read_midr(build, &midr) >= 0) {
                /* The kernel knows no name for an aarch64 processor, so give the numbers of Arm's manuals. */
                uint32_t id = (uint32_t)midr;

                snprintf(text, sizeof(text), "implementer 0x%02x, part 0x%03x, r%up%u", id >> 24, id >> 4 & 0xfff,
                         id >> 20 & 0xf, id & 0xf);
                return build_string(build, text);
        }

        int r = read_cpuinfo(build, "model name", text);
        if (r < 0)
                return r;

        /* Some brand strings are filled up with blanks in the middle. */
        size_t length = 0;
        for (const char *c = text; *c; c++)
                if (c[0] != ' ' || c[1] != ' ')
                        text[length++] = *c;
        text[length] = '\0';
        return build_string(build, text);
}

int feature_build_cpuid(const struct feature_build *build)
{
        static const char *const x86_keys[] = { "vendor_id", "cpu family", "model", "stepping" };
        char values[ELEMENTSOF(x86_keys)][FIELD_BYTES], text[sizeof(values)];
        uint64_t midr;

        if (read_midr(build, &midr) >= 0) {
                snprintf(text, sizeof(text), "0x%016" PRIx64, midr);
                return build_string(build, text);
        }

        for (size_t i = 0; i < ELEMENTSOF(x86_keys); i++) {
                int r = read_cpuinfo(build, x86_keys[i], values[i]);
                if (r < 0)
                        return r;
        }
        snprintf(text, sizeof(text), "%s,%s,%s,%s", values[0], values[1], values[2], values[3]);
        return build_string(build, text);
}

int feature_build_cmdline(const struct feature_build *build)
{
        const struct strings *arguments = build->input->command_line;

        if (!arguments)
                return 0;

        buffer_append_u32(build->section, (uint32_t)arguments->count);
        ARRAY_FOREACH(argument, arguments)
                section_append_string(build->section, *argument);
        return arguments->count > 0;
}

/* Despite its name, the section holds the clock's resolution. */
int feature_build_clockid(const struct feature_build *build)
{
        const struct file_events *events = build->input->events;
        struct timespec resolution;

        if (events->count == 0 || !events->items[0].attr.use_clockid)
                return 0;
        if (clock_getres(events->items[0].attr.clockid, &resolution) < 0)
                return -errno;

        buffer_append_u64(build->section, timespec_to_ns(resolution));
        return 1;
}
