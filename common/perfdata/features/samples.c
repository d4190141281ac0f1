/* The sections about one file's samples. They are built at every rotation, and make no system call. */
#include "section.h"
#include "table.h"

int feature_build_build_id(const struct feature_build *build)
{
        if (!build->input->build_ids)
                return 0;

        ARRAY_FOREACH(entry, &build->input->build_ids->entries) {
                /* perf reads the padded path into PATH_MAX bytes. */
                size_t path_bytes = section_padded_bytes(entry->path);
                if (path_bytes >= PATH_MAX)
                        continue;

                struct build_id_header header = {
                        .misc = BUILD_ID_MISC_HAS_SIZE |
                                (entry->kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER),
                        .size_bytes = (uint16_t)(sizeof(header) + path_bytes),
                        .pid = -1, /* the host */
                        .id_bytes = entry->id.size,
                };
                memcpy(header.id, entry->id.bytes, sizeof(header.id));
                buffer_append(build->section, &header, sizeof(header));
                section_append_padded(build->section, entry->path);
        }
        return build->section->size > 0;
}

int feature_build_sample_time(const struct feature_build *build)
{
        buffer_append_u64(build->section, build->input->first_sample_ns);
        buffer_append_u64(build->section, build->input->last_sample_ns);
        return build->input->last_sample_ns > 0;
}

int feature_build_clock_data(const struct feature_build *build)
{
        buffer_append_u32(build->section, CLOCK_DATA_VERSION);
        buffer_append_u32(build->section, (uint32_t)build->input->clock_id);
        buffer_append_u64(build->section, build->input->clock.wall_ns);
        buffer_append_u64(build->section, build->input->clock.sample_ns);
        return build->input->clock.wall_ns > 0;
}
