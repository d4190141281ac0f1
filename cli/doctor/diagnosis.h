/* What doctor found, and what it makes of that. Nothing here touches the machine. */
#pragma once

#include <perfrec/error.h>

#define SYSCTL_ABSENT INT64_MIN
#define BTF_PATH "/sys/kernel/btf/vmlinux"

#define DIAGNOSIS_CHECKS 14U
#define DIAGNOSIS_PROCESSES_MAX 8U
#define DIAGNOSIS_FINDINGS_MAX (DIAGNOSIS_CHECKS + DIAGNOSIS_PROCESSES_MAX)

/* Each int is the result of an attempt: 0, or a negative errno. */
struct symptoms {
        int64_t paranoid, kptr_restrict, max_sample_rate_hz, mlock_kib_per_cpu;
        uint64_t capabilities;  /* the effective ones, a bit each */
        uint64_t memlock_bytes; /* UINT64_MAX without a limit */
        uint32_t n_cpus;
        bool sees_kernel_addresses;
        int open_cpu_event, open_cycles;
        int read_tracefs, find_cgroups, read_pressure;
        int find_btf, load_bpf;

        char store_path[PATH_MAX];
        int read_store;
        bool store_is_read_only;
        uint64_t store_free_bytes, store_total_bytes;

        int call_service;
        struct error service_error;

        /* What the daemon says. */
        bool reads_runtimes;
        uint64_t n_read_processes;
        size_t n_unread_processes;
        struct unread_process {
                struct error message, remedy;
        } unread_processes[DIAGNOSIS_PROCESSES_MAX];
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

/* Returns how many there are. They may point into the symptoms. */
size_t diagnose(const struct symptoms *symptoms, struct finding findings[static DIAGNOSIS_FINDINGS_MAX]);
