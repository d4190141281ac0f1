/* perf's files give build-ids by path, apart from the mappings. */
#pragma once

#include <perfrec/features.h>
#include <perfrec/mapping.h>
#include <perfrec/record.h>

/* All zeroes is empty. */
struct path_ids {
        struct u64map by_path;
};

int path_ids_add_section(struct path_ids *ids, const struct feature_set *features);
/* A BUILD_ID record of the pipe format. */
int path_ids_add_record(struct path_ids *ids, const struct perf_event_header *record);
void path_ids_done(struct path_ids *ids);

/* Gives a binary without an id the one of its path, or else leaves readers to find it as they would have. */
void path_ids_identify(const struct path_ids *ids, struct binary *binary);
