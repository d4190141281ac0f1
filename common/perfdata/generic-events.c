#include <inttypes.h>
#include <perfrec/generic-events.h>
#include <perfrec/quantity.h>
#include <strings.h>

#define SPELLINGS_MAX 5

/* The spellings of one value, the usual one first. Each table is indexed by the kernel's number. */
struct spellings {
        const char *names[SPELLINGS_MAX];
};

static const struct spellings hardware_events[] = {
        [PERF_COUNT_HW_CPU_CYCLES] = { { "cycles", "cpu-cycles" } },
        [PERF_COUNT_HW_INSTRUCTIONS] = { { "instructions" } },
        [PERF_COUNT_HW_CACHE_REFERENCES] = { { "cache-references" } },
        [PERF_COUNT_HW_CACHE_MISSES] = { { "cache-misses" } },
        [PERF_COUNT_HW_BRANCH_INSTRUCTIONS] = { { "branches", "branch-instructions" } },
        [PERF_COUNT_HW_BRANCH_MISSES] = { { "branch-misses" } },
        [PERF_COUNT_HW_BUS_CYCLES] = { { "bus-cycles" } },
        [PERF_COUNT_HW_STALLED_CYCLES_FRONTEND] = { { "stalled-cycles-frontend", "idle-cycles-frontend" } },
        [PERF_COUNT_HW_STALLED_CYCLES_BACKEND] = { { "stalled-cycles-backend", "idle-cycles-backend" } },
        [PERF_COUNT_HW_REF_CPU_CYCLES] = { { "ref-cycles" } },
};

static const struct spellings software_events[] = {
        [PERF_COUNT_SW_CPU_CLOCK] = { { "cpu-clock" } },
        [PERF_COUNT_SW_TASK_CLOCK] = { { "task-clock" } },
        [PERF_COUNT_SW_PAGE_FAULTS] = { { "page-faults", "faults" } },
        [PERF_COUNT_SW_CONTEXT_SWITCHES] = { { "context-switches", "cs" } },
        [PERF_COUNT_SW_CPU_MIGRATIONS] = { { "cpu-migrations", "migrations" } },
        [PERF_COUNT_SW_PAGE_FAULTS_MIN] = { { "minor-faults" } },
        [PERF_COUNT_SW_PAGE_FAULTS_MAJ] = { { "major-faults" } },
        [PERF_COUNT_SW_ALIGNMENT_FAULTS] = { { "alignment-faults" } },
        [PERF_COUNT_SW_EMULATION_FAULTS] = { { "emulation-faults" } },
        [PERF_COUNT_SW_DUMMY] = { { "dummy" } },
        [PERF_COUNT_SW_BPF_OUTPUT] = { { "bpf-output" } },
        [PERF_COUNT_SW_CGROUP_SWITCHES] = { { "cgroup-switches" } },
};

static const struct spellings caches[] = {
        [PERF_COUNT_HW_CACHE_L1D] = { { "L1-dcache", "l1-d", "l1d", "L1-data" } },
        [PERF_COUNT_HW_CACHE_L1I] = { { "L1-icache", "l1-i", "l1i", "L1-instruction" } },
        [PERF_COUNT_HW_CACHE_LL] = { { "LLC", "L2" } },
        [PERF_COUNT_HW_CACHE_DTLB] = { { "dTLB", "d-tlb", "Data-TLB" } },
        [PERF_COUNT_HW_CACHE_ITLB] = { { "iTLB", "i-tlb", "Instruction-TLB" } },
        [PERF_COUNT_HW_CACHE_BPU] = { { "branch", "bpu", "btb", "bpc" } },
        [PERF_COUNT_HW_CACHE_NODE] = { { "node" } },
};

static const struct spellings operations[] = {
        [PERF_COUNT_HW_CACHE_OP_READ] = { { "load", "loads", "read" } },
        [PERF_COUNT_HW_CACHE_OP_WRITE] = { { "store", "stores", "write" } },
        [PERF_COUNT_HW_CACHE_OP_PREFETCH] = { { "prefetch", "prefetches", "speculative-read",
                                                "speculative-load" } },
};

static const struct spellings results[] = {
        [PERF_COUNT_HW_CACHE_RESULT_ACCESS] = { { "refs", "Reference", "ops", "access" } },
        [PERF_COUNT_HW_CACHE_RESULT_MISS] = { { "misses", "miss" } },
};

/* Takes a spelling that ends where the text ends or at a dash, and stops before that dash. */
static bool take_spelling(const char **cursor, const struct spellings *table, size_t n_values, uint64_t *ret)
{
        for (size_t value = 0; value < n_values; value++)
                for (size_t i = 0; i < SPELLINGS_MAX && table[value].names[i]; i++) {
                        size_t length = strlen(table[value].names[i]);

                        if (strncasecmp(*cursor, table[value].names[i], length) == 0 &&
                            ((*cursor)[length] == '\0' || (*cursor)[length] == '-')) {
                                *cursor += length;
                                *ret = value;
                                return true;
                        }
                }
        return false;
}

static bool find_whole(const char *name, const struct spellings *table, size_t n_values, uint64_t *ret)
{
        return take_spelling(&name, table, n_values, ret) && !*name;
}

static bool cache_has_operation(uint64_t cache, uint64_t operation)
{
        if (cache == PERF_COUNT_HW_CACHE_ITLB || cache == PERF_COUNT_HW_CACHE_BPU)
                return operation == PERF_COUNT_HW_CACHE_OP_READ;
        return cache != PERF_COUNT_HW_CACHE_L1I || operation != PERF_COUNT_HW_CACHE_OP_WRITE;
}

/* CACHE, then an operation and a result, each optional and in either order. */
static bool find_cache_event(const char *name, uint64_t *ret)
{
        uint64_t cache, operation = PERF_COUNT_HW_CACHE_OP_READ, result = PERF_COUNT_HW_CACHE_RESULT_ACCESS;
        bool has_operation = false, has_result = false;

        if (!take_spelling(&name, caches, ELEMENTSOF(caches), &cache))
                return false;
        while (*name) {
                name++;
                if (!has_operation && take_spelling(&name, operations, ELEMENTSOF(operations), &operation))
                        has_operation = true;
                else if (!has_result && take_spelling(&name, results, ELEMENTSOF(results), &result))
                        has_result = true;
                else
                        return false;
        }
        *ret = cache | operation << 8 | result << 16;
        return cache_has_operation(cache, operation);
}

static bool find_raw_event(const char *name, uint64_t *ret)
{
        const char *digits = startswith(name, "r0x") ? name + strlen("r0x") : startswith(name, "r");
        return digits && parse_u64(digits, 16, ret) >= 0;
}

bool generic_event_find(const char *name, struct event_code *ret)
{
        struct event_code code = { 0 };

        if (find_whole(name, hardware_events, ELEMENTSOF(hardware_events), code.config))
                code.type = PERF_TYPE_HARDWARE;
        else if (find_whole(name, software_events, ELEMENTSOF(software_events), code.config))
                code.type = PERF_TYPE_SOFTWARE;
        else if (find_cache_event(name, code.config))
                code.type = PERF_TYPE_HW_CACHE;
        else if (find_raw_event(name, code.config))
                code.type = PERF_TYPE_RAW;
        else
                return false;
        *ret = code;
        return true;
}

static void offer_table(struct suggestion *suggestion, const struct spellings *table, size_t n_values)
{
        for (size_t value = 0; value < n_values; value++)
                for (size_t i = 0; i < SPELLINGS_MAX && table[value].names[i]; i++)
                        suggestion_offer(suggestion, table[value].names[i]);
}

void generic_events_offer(struct suggestion *suggestion)
{
        offer_table(suggestion, hardware_events, ELEMENTSOF(hardware_events));
        offer_table(suggestion, software_events, ELEMENTSOF(software_events));

        for (size_t cache = 0; cache < ELEMENTSOF(caches); cache++)
                for (size_t operation = 0; operation < ELEMENTSOF(operations); operation++) {
                        const char *const *verb = operations[operation].names;
                        char name[64];

                        if (!cache_has_operation(cache, operation))
                                continue;
                        snprintf(name, sizeof(name), "%s-%s", caches[cache].names[0], verb[1]);
                        suggestion_offer(suggestion, name);
                        snprintf(name, sizeof(name), "%s-%s-misses", caches[cache].names[0], verb[0]);
                        suggestion_offer(suggestion, name);
                }
}

char *generic_event_name(const struct perf_event_attr *attr, char name[static GENERIC_EVENT_NAME_BYTES])
{
        uint64_t config = attr->config;

        if (attr->type == PERF_TYPE_HARDWARE && config < ELEMENTSOF(hardware_events))
                text_copy(name, GENERIC_EVENT_NAME_BYTES, hardware_events[config].names[0]);
        else if (attr->type == PERF_TYPE_SOFTWARE && config < ELEMENTSOF(software_events))
                text_copy(name, GENERIC_EVENT_NAME_BYTES, software_events[config].names[0]);
        else if (attr->type == PERF_TYPE_TRACEPOINT)
                snprintf(name, GENERIC_EVENT_NAME_BYTES, "tracepoint-%" PRIu64, config);
        else if (attr->type == PERF_TYPE_RAW)
                snprintf(name, GENERIC_EVENT_NAME_BYTES, "r%" PRIx64, config);
        else
                snprintf(name, GENERIC_EVENT_NAME_BYTES, "type-%" PRIu32 "/config=0x%" PRIx64 "/", attr->type,
                         config);
        return name;
}
