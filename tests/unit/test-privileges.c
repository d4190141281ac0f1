/* Which capabilities stay, on kernels other than the one that runs the tests. */
#include "fixture.h"
#include "manager/privileges.h"

#define FIXED_SET                                                                                                  \
        (CAPABILITY_BIT(CAP_PERFMON) | CAPABILITY_BIT(CAP_SYS_PTRACE) | CAPABILITY_BIT(CAP_DAC_READ_SEARCH) |      \
         CAPABILITY_BIT(CAP_CHECKPOINT_RESTORE) | CAPABILITY_BIT(CAP_SYSLOG) | CAPABILITY_BIT(CAP_IPC_LOCK))

static void sys_admin_stays_only_where_the_kernel_demands_it(_unused_ void **state)
{
        const struct privilege_facts root = { .held = UINT64_MAX,
                                              .kernel_splits_sys_admin = true,
                                              .events_open_without_sys_admin = true,
                                              .file_modes_suffice = true };
        struct privilege_facts paranoid = root, old = root;

        paranoid.events_open_without_sys_admin = false;
        old.kernel_splits_sys_admin = false;
        assert_int_equal(privileges_to_keep(root), FIXED_SET);
        assert_int_equal(privileges_to_keep(paranoid), FIXED_SET | CAPABILITY_BIT(CAP_SYS_ADMIN));
        assert_int_equal(privileges_to_keep(old), FIXED_SET | CAPABILITY_BIT(CAP_SYS_ADMIN));
}

static void bpf_stays_only_if_it_is_built_in(_unused_ void **state)
{
        struct privilege_facts facts = { .held = CAPABILITY_BIT(CAP_BPF) };

        assert_int_equal(privileges_to_keep(facts), 0);
        facts.is_built_with_bpf = true;
        assert_int_equal(privileges_to_keep(facts), CAPABILITY_BIT(CAP_BPF));
}

static void nothing_is_gained(_unused_ void **state)
{
        struct privilege_facts facts = { .held = CAPABILITY_BIT(CAP_SYSLOG) | CAPABILITY_BIT(CAP_KILL) };

        assert_int_equal(privileges_to_keep(facts), CAPABILITY_BIT(CAP_SYSLOG));
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(sys_admin_stays_only_where_the_kernel_demands_it),
                cmocka_unit_test(bpf_stays_only_if_it_is_built_in),
                cmocka_unit_test(nothing_is_gained),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
