#include <perfrec/workload.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define OTHER "fedcba9876543210fedcba9876543210fedcba9876543210fedcba9876543210"
#define POD "11111111-2222-4333-8444-abcdefabcdef"
#define SLICED "11111111_2222_4333_8444_abcdefabcdef"
#define HASH "00112233445566778899aabbccddeeff"
#define USER "/user.slice/user-1000.slice/user@1000.service"
#define BURSTABLE "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod" SLICED ".slice"

static const struct {
        const char *path, *unit, *container, *pod;
} cases[] = {
        { "", "", "", "" },
        { "/", "", "", "" },
        { "/system.slice", "", "", "" },
        { "/init.scope", "init.scope", "", "" },
        { "/system.slice/udev.service/workers", "udev.service", "", "" },
        { "/system.slice/_cpu.service", "cpu.service", "", "" },
        { "/system.slice/system-a\\x2db.slice/a-b@c\\x2dd.service", "a-b@c\\x2dd.service", "", "" },
        { "/user.slice/user-1000.slice/session-3.scope", "session-3.scope", "", "" },
        { USER "/init.scope", "user@1000.service", "", "" },
        { USER "/app.slice/editor.service", "editor.service", "", "" },
        { "/docker/" ID, "", ID, "" },
        { "/docker/" ID "/system.slice/cron.service", "cron.service", ID, "" },
        { "/lxc.payload.db/system.slice/pg.service/workers", "pg.service", "", "" },
        { "/jobs/pg.service", "pg.service", "", "" },
        { "/system.slice/docker-" ID ".scope/init.scope", "docker-" ID ".scope", ID, "" },
        { "/libpod_parent/libpod-" ID, "", ID, "" },
        { "/machine.slice/libpod-conmon-" ID ".scope", "libpod-conmon-" ID ".scope", "", "" },
        { "/machine.slice/machine-libpod_pod_" OTHER ".slice", "", "", "" },
        { USER "/user.slice/libpod-" ID ".scope/container", "libpod-" ID ".scope", ID, "" },
        { "/system.slice/db.service/libpod-payload-" ID, "db.service", ID, "" },
        { "/kubepods/besteffort/pod" POD "/" ID, "", ID, POD },
        { "/kubepods/pod" HASH "/crio-" ID, "", ID, HASH },
        { BURSTABLE "/cri-containerd-" ID ".scope", "cri-containerd-" ID ".scope", ID, POD },
        { BURSTABLE "/crio-conmon-" ID ".scope", "crio-conmon-" ID ".scope", "", POD },
        { "/system.slice/containerd.service/kubepods-pod" SLICED ".slice:cri-containerd:" ID, "containerd.service",
          ID, POD },
        { "/docker/" OTHER "/kubepods/pod" POD "/" ID, "", ID, POD },
        { "/docker/" OTHER "/kubepods/pod" POD, "", "", POD },
        { "/docker/0" ID, "", "", "" },
        { "/podcast/pod" POD "x", "", "", "" },
        { "/" ID ID ID ID ".service", "", "", "" },
};

static void test_paths(void **state)
{
        (void)state;
        for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
                struct workload found = workload_from_cgroup(cases[i].path);
                if (strcmp(found.unit, cases[i].unit) != 0 || strcmp(found.container, cases[i].container) != 0 ||
                    strcmp(found.pod, cases[i].pod) != 0)
                        fail_msg("%s: '%s', '%s', '%s'", cases[i].path, found.unit, found.container, found.pod);
        }
}

static void test_only_the_units_own_cgroup_is_the_unit(void **state)
{
        (void)state;
        assert_true(workload_from_cgroup("/system.slice/_cpu.service").is_unit);
        assert_true(workload_from_cgroup(USER "/app.slice/editor.service").is_unit);
        assert_false(workload_from_cgroup("/system.slice").is_unit);
        assert_false(workload_from_cgroup(USER "/init.scope").is_unit);
        assert_false(workload_from_cgroup("/system.slice/db.service/old-db.service").is_unit);
}

int main(void)
{
        const struct CMUnitTest tests[] = { cmocka_unit_test(test_paths),
                                            cmocka_unit_test(test_only_the_units_own_cgroup_is_the_unit) };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
