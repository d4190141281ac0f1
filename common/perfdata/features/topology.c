/* Which CPUs share a package, a die, a core or a cache. */
#include "section.h"
#include "table.h"

#include <perfrec/cpuset.h>
#include <perfrec/file.h>
#include <perfrec/u64map.h>

#define CACHE_VERSION 1U
#define CACHE_LEVEL_MAX 7U /* the most that x86 and Arm can describe */
#define ID_UNKNOWN UINT32_MAX

/* The first online CPU of a list reports what the list shares, so that it is reported once. */
static bool cpu_leads(uint32_t cpu, const char *list, const struct cpuset *online)
{
        struct cpuset members;

        if (cpuset_parse(list, &members) < 0)
                return false;
        CPUSET_FOREACH(member, &members)
                if (cpuset_has(online, member))
                        return member == cpu;
        return false;
}

static uint32_t read_u32(int dir_fd, const char *path, uint32_t otherwise)
{
        int64_t value;

        return file_read_i64(dir_fd, path, &value) < 0 ? otherwise : (uint32_t)value;
}

/* Returns how many lists there are. A CPU whose file is missing has just gone offline. */
static uint32_t append_sibling_lists(const struct feature_build *build, const struct cpuset *online,
                                     const char *file)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        struct section_list lists = section_list_begin(build->section);

        CPUSET_FOREACH(cpu, online) {
                const char *list = attribute_read(build->input->root_fd,
                                                  PATH_FORMAT(SYSFS_CPUS "/cpu%u/topology/%s", cpu, file), &text);

                if (list && cpu_leads(cpu, list, online)) {
                        section_append_string(build->section, list);
                        section_list_count(&lists);
                }
        }
        return lists.count;
}

/* An offline CPU has no topology folder. */
static uint32_t read_topology_id(const struct feature_build *build, uint32_t cpu, const char *file)
{
        return read_u32(build->input->root_fd, PATH_FORMAT(SYSFS_CPUS "/cpu%u/topology/%s", cpu, file), ID_UNKNOWN);
}

struct cpu_ids {
        uint32_t core, package;
};

/* perf 6.1 takes a package id above the number of CPUs for damage, and then ignores all later sections,
 * COMPRESSED among them. Hypervisors give such ids, so then the packages are numbered from 0. */
static int renumber_packages(struct cpu_ids *ids, uint32_t n_cpus)
{
        _cleanup_(u64map_done) struct u64map numbers = { 0 }; /* plus one */

        for (uint32_t cpu = 0; cpu < n_cpus; cpu++) {
                uint32_t id = ids[cpu].package;

                if (id == ID_UNKNOWN)
                        continue;
                if (!u64map_get(&numbers, id) && u64map_put(&numbers, id, numbers.count + 1) < 0)
                        return -ENOMEM;
                ids[cpu].package = (uint32_t)u64map_get(&numbers, id) - 1;
        }
        return 0;
}

static int append_cpu_ids(const struct feature_build *build)
{
        uint32_t n_cpus = build->input->n_cpus;
        bool too_high = false;

        _cleanup_free_ struct cpu_ids *ids = calloc(n_cpus, sizeof(*ids));
        if (!ids)
                return -ENOMEM;

        for (uint32_t cpu = 0; cpu < n_cpus; cpu++) {
                ids[cpu].core = read_topology_id(build, cpu, "core_id");
                ids[cpu].package = read_topology_id(build, cpu, "physical_package_id");
                too_high |= ids[cpu].package != ID_UNKNOWN && ids[cpu].package > n_cpus;
        }

        int r = too_high ? renumber_packages(ids, n_cpus) : 0;
        buffer_append(build->section, ids, n_cpus * sizeof(*ids));
        return r;
}

int feature_build_cpu_topology(const struct feature_build *build)
{
        uint32_t n_cpus = build->input->n_cpus;
        struct cpuset online;

        int r = cpuset_read(build->input->root_fd, SYSFS_CPUS "/online", &online);
        if (r < 0)
                return r;

        if (n_cpus == 0 || append_sibling_lists(build, &online, "core_siblings_list") == 0 ||
            append_sibling_lists(build, &online, "thread_siblings_list") == 0)
                return 0;
        r = append_cpu_ids(build);
        if (r < 0)
                return r;

        /* Where there are no dies, the kernel either lacks their files or gives the id -1. */
        if (read_topology_id(build, cpuset_next(&online, 0), "die_id") == ID_UNKNOWN)
                return 1;
        append_sibling_lists(build, &online, "die_cpus_list");
        for (uint32_t cpu = 0; cpu < n_cpus; cpu++)
                buffer_append_u32(build->section, read_topology_id(build, cpu, "die_id"));
        return 1;
}

/* The entries of one level. perf lists the levels in ascending order. */
struct cache_level {
        struct buffer entries;
        uint32_t count;
};

/* Firmware often leaves out a cache's geometry, which is then written as zero or as no text. */
static void cache_append(struct cache_level levels[static CACHE_LEVEL_MAX + 1], int cache_fd, const char *cpus)
{
        static const char *const numbers[] = { "coherency_line_size", "number_of_sets", "ways_of_associativity" };
        static const char *const texts[] = { "type", "size" };
        char text[FIELD_BYTES];

        uint32_t level = read_u32(cache_fd, "level", ID_UNKNOWN);
        if (level > CACHE_LEVEL_MAX)
                return;

        struct buffer *entries = &levels[level].entries;
        buffer_append_u32(entries, level);
        for (size_t i = 0; i < ELEMENTSOF(numbers); i++)
                buffer_append_u32(entries, read_u32(cache_fd, numbers[i], 0));
        for (size_t i = 0; i < ELEMENTSOF(texts); i++)
                section_append_string(entries,
                                      file_read_text(cache_fd, texts[i], text, sizeof(text)) < 0 ? "" : text);
        section_append_string(entries, cpus);
        levels[level].count++;
}

static void cpu_append_caches(struct cache_level levels[static CACHE_LEVEL_MAX + 1], int root_fd, uint32_t cpu,
                              const struct cpuset *online)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        for (uint32_t index = 0;; index++) {
                _cleanup_close_ int cache_fd =
                        openat(root_fd, PATH_FORMAT(SYSFS_CPUS "/cpu%u/cache/index%u", cpu, index),
                               O_PATH | O_DIRECTORY | O_CLOEXEC);
                if (cache_fd < 0)
                        return;

                const char *cpus = attribute_read(cache_fd, "shared_cpu_list", &text);
                if (cpus && cpu_leads(cpu, cpus, online))
                        cache_append(levels, cache_fd, cpus);
        }
}

int feature_build_cache(const struct feature_build *build)
{
        struct cache_level levels[CACHE_LEVEL_MAX + 1] = { 0 };
        struct cpuset online;
        uint32_t count = 0;

        int r = cpuset_read(build->input->root_fd, SYSFS_CPUS "/online", &online);
        if (r < 0)
                return r;

        CPUSET_FOREACH(cpu, &online)
                cpu_append_caches(levels, build->input->root_fd, cpu, &online);
        for (size_t i = 0; i < ELEMENTSOF(levels); i++)
                count += levels[i].count;

        buffer_append_u32(build->section, CACHE_VERSION);
        buffer_append_u32(build->section, count);
        for (size_t i = 0; i < ELEMENTSOF(levels); i++) {
                if (levels[i].entries.failed)
                        r = -ENOMEM;
                buffer_append(build->section, levels[i].entries.data, levels[i].entries.size);
                buffer_done(&levels[i].entries);
        }
        return r < 0 ? r : count > 0;
}
