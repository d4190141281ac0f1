/* What doctor found, and what it makes of that. Nothing here touches the machine. */
#pragma once

#include <perfrec/error.h>

#define SYSCTL_ABSENT INT64_MIN

/* Each int is the result of an attempt: 0, or a negative errno. */
struct symptoms {
        int64_t paranoid, kptr_restrict, max_sample_rate_hz, mlock_kib_per_cpu;
        uint64_t capabilities;  /* the effective ones, a bit each */
        uint64_t memlock_bytes; /* UINT64_MAX without a limit */
        uint32_t n_cpus;
        bool sees_kernel_addresses;
        int open_cpu_event, open_cycles;
        int read_tracefs, find_cgroups, read_pressure;

        char store_path[PATH_MAX];
        int read_store;
        bool store_is_read_only;
        uint64_t store_free_bytes, store_total_bytes;

        int call_service;
        struct error service_error;
};

enum verdict {
        VERDICT_OK,
        VERDICT_WARNING, /* recording works, with less */
        VERDICT_FAILURE,
};

struct finding {
        const char *check;
        enum verdict verdict;
        char text[1024];
        const char *remedy; /* NULL if all is well */
};

#define DIAGNOSIS_FINDINGS 12U

void diagnose(const struct symptoms *symptoms, struct finding findings[static DIAGNOSIS_FINDINGS]);
