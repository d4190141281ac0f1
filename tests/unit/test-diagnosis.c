#include "../../cli/doctor/diagnosis.h"
#include "fixture.h"

#include <linux/capability.h>
#include <perfrec/quantity.h>

#define WITHOUT(capability) (~(UINT64_C(1) << (capability)))

static struct symptoms healthy(void)
{
        return (struct symptoms){
                .paranoid = 2,
                .kptr_restrict = 1,
                .max_sample_rate_hz = 100000,
                .mlock_kib_per_cpu = 516,
                .capabilities = WITHOUT(CAP_SYS_ADMIN),
                .memlock_bytes = 8 * MIB,
                .n_cpus = 64,
                .sees_kernel_addresses = true,
                .store_path = "/store",
                .store_free_bytes = 6 * GIB,
                .store_total_bytes = 100 * GIB,
        };
}

/* The words are looked for in the finding's text and in its remedy. */
static void expect(const struct symptoms *symptoms, const char *check, enum verdict verdict, const char *words)
{
        struct finding findings[DIAGNOSIS_FINDINGS_MAX];
        size_t n_findings = diagnose(symptoms, findings);

        for (const struct finding *finding = findings; finding < findings + n_findings; finding++) {
                assert_true((finding->verdict == VERDICT_OK) == !finding->remedy);
                if (streq(finding->check, check) && finding->verdict == verdict &&
                    (strstr(finding->text, words) || strstr(finding->remedy ?: "", words)))
                        return;
        }
        fail_msg("%s does not say '%s' with verdict %d", check, words, verdict);
}

#define EXPECT(change, check, verdict, words)                                                                      \
        do {                                                                                                       \
                struct symptoms s = healthy();                                                                     \
                change;                                                                                            \
                expect(&s, check, VERDICT_##verdict, words);                                                       \
        } while (0)

static void a_healthy_machine_has_nothing_to_mend(_unused_ void **state)
{
        struct finding findings[DIAGNOSIS_FINDINGS_MAX];
        const struct symptoms symptoms = healthy();

        assert_int_equal(diagnose(&symptoms, findings), DIAGNOSIS_CHECKS);
        for (size_t i = 0; i < DIAGNOSIS_CHECKS; i++)
                assert_int_equal(findings[i].verdict, VERDICT_OK);
}

static void a_refused_event_is_traced_to_its_cause(_unused_ void **state)
{
        struct symptoms symptoms = healthy();

        symptoms.open_cpu_event = -EACCES;
        symptoms.call_service = -ENOENT;
        expect(&symptoms, "events", VERDICT_FAILURE, "seccomp");
        symptoms.paranoid = 3;
        expect(&symptoms, "events", VERDICT_FAILURE, "may not sample");
        expect(&symptoms, "paranoid", VERDICT_WARNING, "perf_event_paranoid=2', or grant CAP_SYS_ADMIN");
        symptoms.call_service = 0;
        expect(&symptoms, "events", VERDICT_WARNING, "may not sample");
        symptoms.paranoid = SYSCTL_ABSENT;
        expect(&symptoms, "events", VERDICT_WARNING, "CONFIG_PERF_EVENTS");
}

static void each_lack_has_its_remedy(_unused_ void **state)
{
        EXPECT(s.capabilities &= WITHOUT(CAP_PERFMON), "capabilities", WARNING, "lacks CAP_PERFMON");
        EXPECT(s.capabilities = WITHOUT(CAP_PERFMON), "capabilities", OK, "all");
        EXPECT(s.capabilities = 0, "capabilities", WARNING, "(kernel addresses), CAP_IPC_LOCK");
        EXPECT((s.sees_kernel_addresses = false, s.kptr_restrict = 2), "kernel-symbols", WARNING,
               "kptr_restrict=1");
        EXPECT((s.sees_kernel_addresses = false, s.capabilities = 0), "kernel-symbols", WARNING, "as root");
        EXPECT(s.open_cycles = -ENOENT, "pmu", OK, "cpu-clock");
        EXPECT(s.open_cycles = -EACCES, "pmu", WARNING, "unknown");
        EXPECT(s.read_tracefs = -ENOENT, "tracefs", WARNING, "mount -t tracefs");
        EXPECT(s.read_tracefs = -EACCES, "tracefs", WARNING, "as root");
        EXPECT(s.find_cgroups = -ENOENT, "cgroups", WARNING, "mount -t cgroup2");
        EXPECT(s.read_pressure = -EOPNOTSUPP, "pressure", WARNING, "psi=1");
        EXPECT(s.capabilities = 0, "memlock", WARNING, "644");
        EXPECT((s.capabilities = 0, s.n_cpus = 2), "memlock", OK, "for each CPU");
        EXPECT((s.capabilities = 0, s.memlock_bytes = UINT64_MAX), "memlock", OK, "any size");
        EXPECT(s.max_sample_rate_hz = 250, "sample-rate", WARNING, "250 Hz");
        EXPECT((s.find_btf = -ENOENT, s.load_bpf = -EINVAL), "bpf", WARNING, "CONFIG_DEBUG_INFO_BTF");
        EXPECT((s.load_bpf = -EPERM, s.capabilities &= WITHOUT(CAP_BPF)), "bpf", WARNING, "lacks CAP_BPF");
        EXPECT(s.load_bpf = -EPERM, "bpf", WARNING, "seccomp");
        EXPECT(s.load_bpf = -EINVAL, "bpf", WARNING, "Linux 5.15");
        EXPECT(s.read_store = -ENOENT, "store", WARNING, "/store does not exist");
        EXPECT(s.read_store = -EACCES, "store", WARNING, "group perfrec");
        EXPECT(s.store_is_read_only = true, "store", FAILURE, "read-only");
        EXPECT(s.store_free_bytes = 4 * GIB, "store", WARNING, "keep-free, so the store does not grow");
        EXPECT(s.call_service = -ECONNREFUSED, "service", WARNING, "systemctl start");
        EXPECT(s.call_service = -EACCES, "service", WARNING, "group perfrec");
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_healthy_machine_has_nothing_to_mend),
                cmocka_unit_test(a_refused_event_is_traced_to_its_cause),
                cmocka_unit_test(each_lack_has_its_remedy),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
