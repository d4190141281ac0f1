/* Decoders for feature sections that came from a file, and so may hold anything.
 *
 * All take a set whose sections are in our byte order. They return -ENODATA if the set lacks the section and
 * -EBADMSG if it is damaged, and change their outputs only on success. Bytes after the last known field are
 * ignored. */
#pragma once

#include <perfrec/features.h>

/* HOSTNAME, OSRELEASE, VERSION, ARCH, CPUDESC or CPUID. The text is untrusted, and lies inside the section. */
int feature_parse_string(const struct feature_set *set, enum feature feature, const char **ret);

struct feature_cpus {
        uint32_t n_available; /* the highest present CPU plus one; at most CPUS_MAX */
        uint32_t n_online;
};

int feature_parse_nrcpus(const struct feature_set *set, struct feature_cpus *ret);

/* Attrs, names and ids, in the order of the file's attrs. An attr is cut or zero filled to ATTR_BYTES. */
int feature_parse_event_desc(const struct feature_set *set, struct file_events *ret);
/* Sets group_size and group_name on the leaders among these events. */
int feature_parse_group_desc(const struct feature_set *set, struct file_events *events);

/* The entries of the host; those of guests are passed over. */
int feature_parse_build_ids(const struct feature_set *set, struct build_id_list *ret);
int feature_parse_sample_time(const struct feature_set *set, uint64_t *ret_first_ns, uint64_t *ret_last_ns);
/* -EOPNOTSUPP for an unknown version. */
int feature_parse_clock_data(const struct feature_set *set, clockid_t *ret_clock_id, struct clock_pair *ret_pair);

/* Turns a section of the other byte order into ours. Go through a file's sections in ascending order, since
 * CPU_TOPOLOGY needs NRCPUS. TRACING_DATA states its own order and stays as it is. A section that is damaged
 * (-EBADMSG) or whose layout we do not know (-EOPNOTSUPP) is dropped from the set. */
int feature_swap(struct feature_set *set, enum feature feature);
/* The same for a perf_event_attr of this size, its bit fields included. */
void feature_swap_attr(void *attr, size_t n_bytes);

/* perf's name of a feature, such as "EVENT_DESC", or NULL. */
const char *feature_name(enum feature feature);
