#include "table.h"

#include <perfrec/feature-parse.h>

static void set_take(struct feature_set *set, enum feature feature, struct buffer *section)
{
        buffer_done(&set->sections[feature]);
        set->sections[feature] = TAKE_STRUCT(*section);
        set->present |= UINT32_C(1) << feature;
}

/* A section enters the set only when it is whole: perf ignores all that follow a malformed one. */
static int set_build_one(struct feature_set *set, enum feature feature, const struct feature_input *input,
                         struct error *error)
{
        const struct feature_type *type = &feature_types[feature];
        _cleanup_(buffer_done) struct buffer section = { 0 };

        int r = type->build(&(struct feature_build){ input, &section, error });
        if (r > 0 && section.failed)
                r = error_no_memory(error);
        if (r < 0 && type->essential)
                return error_prefix(error, r, "cannot build the %s section", type->name);

        if (r > 0)
                set_take(set, feature, &section);
        else
                feature_set_drop(set, feature);
        return 0;
}

static int set_build_some(struct feature_set *set, unsigned stages, bool essential,
                          const struct feature_input *input, struct error *error)
{
        for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
                if (!(feature_types[feature].stage & stages) || feature_types[feature].essential != essential)
                        continue;

                int r = set_build_one(set, feature, input, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

int feature_set_build(struct feature_set *set, unsigned stages, const struct feature_input *input,
                      struct error *error)
{
        struct error ignored;

        int r = set_build_some(set, stages, true, input, error);
        return r < 0 ? r : set_build_some(set, stages, false, input, &ignored);
}

int feature_set_put(struct feature_set *set, enum feature feature, const void *data, size_t n_bytes)
{
        struct buffer section = { 0 };

        if (feature == 0 || feature >= FEATURE_COUNT)
                return -EINVAL;

        buffer_append(&section, data, n_bytes);
        if (section.failed)
                return -ENOMEM;
        set_take(set, feature, &section);
        return 0;
}

/* CPU_TOPOLOGY has an entry per available CPU, and only NRCPUS says how many that is. */
static bool same_cpus(const struct feature_set *a, const struct feature_set *b)
{
        struct feature_cpus in_a, in_b;

        return feature_parse_nrcpus(a, &in_a) >= 0 && feature_parse_nrcpus(b, &in_b) >= 0 &&
               in_a.n_available == in_b.n_available;
}

int feature_set_fill(struct feature_set *set, const struct feature_set *from)
{
        for (enum feature feature = 1; feature < FEATURE_COUNT; feature++) {
                if (feature_set_has(set, feature) || !feature_set_has(from, feature))
                        continue;
                if (feature == FEATURE_CPU_TOPOLOGY && feature_set_has(from, FEATURE_NRCPUS) &&
                    !same_cpus(set, from))
                        continue;

                int r = feature_set_put(set, feature, from->sections[feature].data, from->sections[feature].size);
                if (r < 0)
                        return r;
        }
        return 0;
}

void feature_set_drop(struct feature_set *set, enum feature feature)
{
        buffer_done(&set->sections[feature]);
        set->present &= ~(UINT32_C(1) << feature);
}

void feature_set_done(struct feature_set *set)
{
        for (enum feature feature = 0; feature < FEATURE_COUNT; feature++)
                feature_set_drop(set, feature);
}
