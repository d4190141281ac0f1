#include "events/pmu.h"

#include "events/sampling.h"

#include <perfrec/file.h>
#include <strings.h>

#define DEVICES "sys/bus/event_source/devices"

static const char *const config_words[] = { "config", "config1", "config2" };

/* Returns 0 for a PMU that cannot count now, and 1 for the others. */
static int pmu_read(int root_fd, const char *name, struct pmu *pmu)
{
        int64_t type;

        int r = file_read_i64(root_fd, PATH_FORMAT(DEVICES "/%s/type", name), &type);
        if (r < 0)
                return r == -ENOENT ? 0 : r;
        text_copy(pmu->name, sizeof(pmu->name), name);
        pmu->type = (uint32_t)type;

        /* Only core PMUs have "cpus", and the only one of a machine may have no list at all. */
        r = cpuset_read(root_fd, PATH_FORMAT(DEVICES "/%s/cpus", name), &pmu->cpus);
        pmu->is_core = r >= 0 || streq(name, "cpu");
        if (r >= 0 && cpuset_count(&pmu->cpus) == 0)
                return 0;
        if (r == -ENOENT)
                r = cpuset_read(root_fd, PATH_FORMAT(DEVICES "/%s/cpumask", name), &pmu->cpus);
        /* Some drivers write their mask in another syntax. That must not stop those who ask for other events. */
        if (r == -EINVAL || r == -ERANGE)
                return 0;
        if (r < 0 && r != -ENOENT)
                return r;

        r = folder_list(root_fd, PATH_FORMAT(DEVICES "/%s/events", name), &pmu->events);
        return r < 0 && r != -ENOENT ? r : 1;
}

int pmus_read(int root_fd, struct pmus *pmus, struct error *error)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        size_t n_cores = 0;

        pmus->root_fd = root_fd;
        int r = folder_list(root_fd, DEVICES, &names);
        if (r < 0 && r != -ENOENT)
                return error_set(error, r, "cannot list /" DEVICES ": %m");

        ARRAY_FOREACH(name, &names) {
                struct pmu *pmu = array_push(pmus);
                if (!pmu)
                        return error_no_memory(error);

                r = pmu_read(root_fd, *name, pmu);
                if (r < 0)
                        return error_set(error, r == -EINVAL ? -EIO : r, "cannot read /" DEVICES "/%s: %m", *name);
                if (r == 0)
                        pmus->count--;
                else if (pmu->is_core)
                        n_cores++;
        }
        pmus->hybrid = n_cores > 1;
        return 0;
}

void pmus_done(struct pmus *pmus)
{
        ARRAY_FOREACH(pmu, pmus)
                strings_done(&pmu->events);
        array_done(pmus);
}

const struct pmu *pmus_find(const struct pmus *pmus, const char *name)
{
        ARRAY_FOREACH(pmu, pmus)
                if (streq(pmu->name, name))
                        return pmu;
        return NULL;
}

static bool describes_another_event(const char *name)
{
        return endswith(name, ".scale") || endswith(name, ".unit") || endswith(name, ".per-pkg") ||
               endswith(name, ".snapshot");
}

const char *pmu_find_event(const struct pmu *pmu, const char *name)
{
        ARRAY_FOREACH(event, &pmu->events)
                if (strcasecmp(*event, name) == 0 && !describes_another_event(*event))
                        return *event;
        return NULL;
}

void pmu_claim_code(const struct pmus *pmus, const struct pmu *pmu, struct event_code *code)
{
        if (code->type == PERF_TYPE_RAW)
                code->type = pmu->type;
        else if (pmus->hybrid)
                code->config[0] |= (uint64_t)pmu->type << PERF_PMU_TYPE_SHIFT;
}

struct encoder {
        const struct pmus *pmus;
        const struct pmu *pmu;
        struct strings fields; /* the names in format/ */
        struct pmu_event event;
};

static void encoder_done(struct encoder *encoder)
{
        strings_done(&encoder->fields);
}

static int config_word_find(const char *name)
{
        for (size_t i = 0; i < ELEMENTSOF(config_words); i++)
                if (streq(name, config_words[i]))
                        return (int)i;
        return -ENOENT;
}

/* Reads a format such as "config:0-7,32-35", and returns which config word it is in. */
static int encoder_read_field(const struct encoder *encoder, const char *key, uint64_t *ret_mask,
                              struct error *error)
{
        const char *path = PATH_FORMAT(DEVICES "/%s/format/%s", encoder->pmu->name, key);
        struct cpuset bits;
        char text[256];

        int r = file_read_text(encoder->pmus->root_fd, path, text, sizeof(text));
        if (r < 0)
                return error_set(error, r, "cannot read /%s: %m", path);

        char *ranges = text;
        int word = config_word_find(strsep(&ranges, ":"));
        if (word < 0)
                return error_set(error, -EOPNOTSUPP, "the term '%s' sets %s, which is not supported", key, text);
        if (!ranges || cpuset_parse(ranges, &bits) < 0 || !bits.words[0] || cpuset_end(&bits) > 64)
                return error_set(error, -EBADMSG, "/%s is not a list of bits", path);
        *ret_mask = bits.words[0];
        return word;
}

/* Spreads the value over the bits of the mask, from the lowest up. */
static uint64_t deposit_bits(uint64_t value, uint64_t mask)
{
        uint64_t result = 0;

        for (; mask; mask &= mask - 1, value >>= 1)
                if (value & 1)
                        result |= mask & -mask;
        return result;
}

static int encoder_refuse_term(const struct encoder *encoder, const struct term *term, struct error *error)
{
        struct suggestion suggestion = { .word = term->key };

        ARRAY_FOREACH(field, &encoder->fields)
                suggestion_offer(&suggestion, *field);
        for (size_t i = 0; i < ELEMENTSOF(config_words); i++)
                suggestion_offer(&suggestion, config_words[i]);
        sampling_terms_offer(&suggestion);
        if (term->value[0])
                return error_unknown(error, "term", &suggestion);

        ARRAY_FOREACH(event, &encoder->pmu->events)
                suggestion_offer(&suggestion, *event);
        if (encoder->pmu->is_core)
                generic_events_offer(&suggestion);
        return error_unknown(error, "event or term", &suggestion);
}

static int encoder_set_term(struct encoder *encoder, const struct term *term, struct error *error)
{
        uint64_t *config = encoder->event.code.config, mask = 0, value = 0;

        int word = config_word_find(term->key);
        if (word >= 0) {
                int r = term_number(term, 0, UINT64_MAX, &value, error);
                config[word] |= value;
                return r;
        }

        if (!strings_contain(&encoder->fields, term->key))
                return encoder_refuse_term(encoder, term, error);
        word = encoder_read_field(encoder, term->key, &mask, error);
        if (word < 0)
                return word;
        if (word == 0 && type_is_generic_hardware(encoder->event.code.type))
                return error_set(error, -EINVAL, "the term '%s' cannot change a generic event", term->key);

        int r = term_number(term, 0, UINT64_MAX >> (64 - __builtin_popcountll(mask)), &value, error);
        config[word] = (config[word] & ~mask) | deposit_bits(value, mask);
        return r;
}

static int encoder_set_sysfs_event(struct encoder *encoder, const char *name, const struct terms *user_terms,
                                   struct error *error)
{
        const char *path = PATH_FORMAT(DEVICES "/%s/events/%s", encoder->pmu->name, name);
        _cleanup_(terms_done) struct terms terms = { 0 };
        char text[EVENT_TEXT_BYTES];

        int r = file_read_text(encoder->pmus->root_fd, path, text, sizeof(text));
        if (r < 0)
                return error_set(error, r, "cannot read /%s: %m", path);
        if (terms_parse(text, &terms, error) < 0)
                return error_prefix(error, -EBADMSG, "/%s", path);

        ARRAY_FOREACH(term, &terms) {
                if (streq(term->key, "period"))
                        r = term_number(term, 1, INT64_MAX, &encoder->event.default_period, error);
                else if (!streq(term->value, "?"))
                        r = encoder_set_term(encoder, term, error);
                else if (!terms_find(user_terms, term->key))
                        return error_set(error, -EINVAL, "%s needs a value for the term '%s'", name, term->key);
                if (r < 0)
                        return error_prefix(error, r, "/%s", path);
        }
        return 0;
}

static bool encoder_knows_event(const struct encoder *encoder, const char *name)
{
        struct event_code code;

        if (strings_contain(&encoder->fields, name))
                return false;
        if (pmu_find_event(encoder->pmu, name))
                return true;
        return generic_event_find(name, &code) &&
               (code.type == PERF_TYPE_RAW || (encoder->pmu->is_core && type_is_generic_hardware(code.type)));
}

static int encoder_set_event(struct encoder *encoder, const char *name, const struct terms *user_terms,
                             struct error *error)
{
        const char *sysfs_name = pmu_find_event(encoder->pmu, name);
        struct event_code code = { 0 };

        bool is_generic = generic_event_find(name, &code);
        encoder->event.counts_cycles = is_generic ? code_counts_cycles(&code) : strcasecmp(name, "cpu_cycles") == 0;
        if (sysfs_name)
                return encoder_set_sysfs_event(encoder, sysfs_name, user_terms, error);

        pmu_claim_code(encoder->pmus, encoder->pmu, &code);
        encoder->event.code = code;
        return 0;
}

int pmu_encode(const struct pmus *pmus, const struct pmu *pmu, const char *name, const struct terms *terms,
               struct pmu_event *ret, struct error *error)
{
        _cleanup_(encoder_done) struct encoder encoder = { .pmus = pmus, .pmu = pmu, .event.code.type = pmu->type };

        int r = folder_list(pmus->root_fd, PATH_FORMAT(DEVICES "/%s/format", pmu->name), &encoder.fields);
        if (r < 0 && r != -ENOENT)
                return error_set(error, r, "cannot list /" DEVICES "/%s/format: %m", pmu->name);

        /* The named event goes first, wherever it stands, so that the other terms override its own. */
        ARRAY_FOREACH(term, terms) {
                if (term->value[0] || !encoder_knows_event(&encoder, term->key))
                        continue;
                if (name)
                        return error_set(error, -EINVAL, "'%s' and '%s' are two events", name, term->key);
                name = term->key;
        }
        r = name ? encoder_set_event(&encoder, name, terms, error) : 0;

        ARRAY_FOREACH(term, terms)
                if (r >= 0 && term->key != name && !sampling_has_term(term->key))
                        r = encoder_set_term(&encoder, term, error);
        *ret = encoder.event;
        return r;
}
