/* The PMUs: their type numbers, their capabilities, and the CPUs of each kind of core. */
#include "section.h"
#include "table.h"

#include <perfrec/file.h>

#define SYSFS_PMUS "sys/bus/event_source/devices"

/* Appends one PMU's entry. Returns as a builder does; an entry that does not apply is taken back. */
typedef int pmu_appender(const struct feature_build *build, const char *pmu);

/* Returns the number of entries. */
static int append_pmus(const struct feature_build *build, pmu_appender *append)
{
        _cleanup_(strings_done) struct strings pmus = { 0 };
        struct section_list entries = section_list_begin(build->section);

        int r = folder_list(build->input->root_fd, SYSFS_PMUS, &pmus);
        if (r < 0)
                return r;

        ARRAY_FOREACH(pmu, &pmus) {
                size_t start = build->section->size;

                if (append(build, *pmu) > 0)
                        section_list_count(&entries);
                else
                        build->section->size = start;
        }
        return (int)entries.count;
}

static int append_mapping(const struct feature_build *build, const char *pmu)
{
        int64_t type;

        int r = file_read_i64(build->input->root_fd, PATH_FORMAT(SYSFS_PMUS "/%s/type", pmu), &type);
        if (r < 0)
                return r;

        buffer_append_u32(build->section, (uint32_t)type);
        section_append_string(build->section, pmu);
        return 1;
}

int feature_build_pmu_mappings(const struct feature_build *build)
{
        return append_pmus(build, append_mapping);
}

static int append_caps(const struct feature_build *build, const char *pmu)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        _cleanup_(buffer_done) struct buffer text = { 0 };
        struct section_list caps = section_list_begin(build->section);

        int r = folder_list(build->input->root_fd, PATH_FORMAT(SYSFS_PMUS "/%s/caps", pmu), &names);
        if (r < 0)
                return r;

        ARRAY_FOREACH(name, &names) {
                const char *value = attribute_read(build->input->root_fd,
                                                   PATH_FORMAT(SYSFS_PMUS "/%s/caps/%s", pmu, *name), &text);
                if (!value)
                        continue;

                section_append_string(build->section, *name);
                section_append_string(build->section, value);
                section_list_count(&caps);
        }
        return caps.count > 0;
}

int feature_build_cpu_pmu_caps(const struct feature_build *build)
{
        return append_caps(build, "cpu");
}

static int append_named_caps(const struct feature_build *build, const char *pmu)
{
        int r = streq(pmu, "cpu") ? 0 : append_caps(build, pmu);

        section_append_string(build->section, pmu);
        return r;
}

int feature_build_pmu_caps(const struct feature_build *build)
{
        /* perf writes the section even when it lists nothing. */
        int r = append_pmus(build, append_named_caps);
        return r < 0 ? r : 1;
}

/* Only the PMU of a kind of core has a file "cpus"; the others call theirs "cpumask". */
static int append_core_pmu(const struct feature_build *build, const char *pmu)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        const char *cpus = attribute_read(build->input->root_fd, PATH_FORMAT(SYSFS_PMUS "/%s/cpus", pmu), &text);
        if (!cpus || !*cpus)
                return 0;

        section_append_string(build->section, pmu);
        section_append_string(build->section, cpus);
        return 1;
}

int feature_build_hybrid_topology(const struct feature_build *build)
{
        int n_kinds = append_pmus(build, append_core_pmu);
        return n_kinds < 0 ? n_kinds : n_kinds > 1;
}
