/* The sections that say how to read the records. */
#include "section.h"
#include "table.h"

/* Hotspot trusts FINISHED_ROUND only if this starts with a perf version of 3.17 or later. Ours is the oldest
 * perf that reads our files. */
int feature_build_version(const struct feature_build *build)
{
        section_append_string(build->section, "6.1 (perfrecd " PERFREC_VERSION ")");
        return 1;
}

int feature_build_event_desc(const struct feature_build *build)
{
        struct buffer *section = build->section;
        struct section_list listed = section_list_begin(section);

        buffer_append_u32(section, ATTR_BYTES);
        ARRAY_FOREACH(event, build->input->events) {
                if (event->is_unlisted)
                        continue;
                section_list_count(&listed);
                buffer_append(section, &event->attr, ATTR_BYTES);
                buffer_append_u32(section, (uint32_t)event->ids.count);
                section_append_string(section, event->name);
                buffer_append(section, event->ids.items, event->ids.count * sizeof(uint64_t));
        }
        return listed.count > 0;
}

int feature_build_group_desc(const struct feature_build *build)
{
        const struct file_events *events = build->input->events;
        struct section_list groups = section_list_begin(build->section);
        size_t n_unlisted = 0;

        for (size_t i = 0; i < events->count; i += MAX(events->items[i].group_size, 1)) {
                const struct file_event *leader = &events->items[i];

                n_unlisted += leader->is_unlisted;
                if (leader->group_size < 2)
                        continue;
                if (leader->group_size > events->count - i)
                        return -EINVAL;

                section_append_string(build->section, leader->group_name ? leader->group_name : UNNAMED_GROUP);
                buffer_append_u32(build->section, (uint32_t)(i - n_unlisted));
                buffer_append_u32(build->section, leader->group_size);
                section_list_count(&groups);
        }
        return groups.count > 0;
}

/* The bit makes perf report show branches in place of samples, which is wrong for LBR call graphs. */
int feature_build_branch_stack(const struct feature_build *build)
{
        ARRAY_FOREACH(event, build->input->events)
                if ((event->attr.sample_type & PERF_SAMPLE_BRANCH_STACK) &&
                    !(event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK))
                        return 1;
        return 0;
}

int feature_build_compressed(const struct feature_build *build)
{
        const struct feature_input *input = build->input;

        if (!input->compressed)
                return 0;
        if (input->frame_content_max_bytes == 0 || input->frame_content_max_bytes % 4096 != 0)
                return error_set(build->error, -EINVAL, "the frame size %u is not a positive multiple of 4096",
                                 input->frame_content_max_bytes);

        buffer_append_u32(build->section, 0); /* the version; Hotspot refuses any other */
        buffer_append_u32(build->section, COMPRESSED_TYPE_ZSTD);
        buffer_append_u32(build->section, (uint32_t)input->compression_level);
        buffer_append_u32(build->section, input->compression_ratio);
        buffer_append_u32(build->section, input->frame_content_max_bytes);
        return 1;
}
