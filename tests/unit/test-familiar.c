#include "fixture.h"
#include "resolve/familiar.h"
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#define SEEN_NS NS_PER_HOUR

struct scene {
        struct tree tree;
        struct familiar_files familiar;
        struct binary *binary;
};

static void scene_init(struct scene *scene)
{
        struct stat status;

        scene->tree = tree_new();
        tree_write(&scene->tree, "lib", "old");
        _cleanup_close_ int fd = openat(scene->tree.fd, "lib", O_PATH | O_CLOEXEC);
        assert_ok(fstat(fd, &status));

        struct file_version version = file_version_of(&status);
        scene->binary = binary_new(BINARY_FILE, "/lib", SEEN_NS);
        scene->binary->device = status.st_dev;
        scene->binary->inode = status.st_ino;
        familiar_init(&scene->familiar);
        familiar_add(&scene->familiar, scene->binary, fd, &version, &(struct file_facts){ .id.size = 7 });
}

static void scene_done(struct scene *scene)
{
        familiar_forget(&scene->familiar);
        binary_unref(scene->binary);
        tree_done(&scene->tree);
}

/* 0 if it is not recognized. */
static uint8_t id_size(struct scene *scene)
{
        struct file_facts facts;

        return familiar_recognize(&scene->familiar, scene->binary, &facts) ? facts.id.size : 0;
}

TEST(only_a_later_mapping_of_the_same_inode_is_recognized)
{
        _cleanup_(scene_done) struct scene scene;

        scene_init(&scene);
        scene.binary->seen_ns = SEEN_NS + 1;
        assert_int_equal(id_size(&scene), 7);
        scene.binary->seen_ns = SEEN_NS - 1;
        assert_int_equal(id_size(&scene), 0);
        scene.binary->seen_ns = SEEN_NS + 1;
        scene.binary->inode++;
        assert_int_equal(id_size(&scene), 0);
}

TEST(a_file_overwritten_in_place_is_not_recognized)
{
        _cleanup_(scene_done) struct scene scene;

        scene_init(&scene);
        tree_write(&scene.tree, "lib", "newer");
        assert_int_equal(id_size(&scene), 0);
}

TEST(files_are_let_go_in_time)
{
        _cleanup_(scene_done) struct scene scene;
        uint64_t before_ns = clock_now_ns();

        scene_init(&scene);
        assert_false(familiar_is_overdue(&scene.familiar, before_ns));
        assert_true(familiar_is_overdue(&scene.familiar, clock_now_ns() + FAMILIAR_NS));
        familiar_forget(&scene.familiar);
        assert_false(familiar_is_overdue(&scene.familiar, TIME_NEVER));
        assert_int_equal(id_size(&scene), 0);
}

TEST(a_network_mount_that_passes_for_ext4_does_not_suit)
{
        _cleanup_(tree_done) struct tree tree = tree_new();
        struct statfs file_system;

        assert_ok(fstatfs(tree.fd, &file_system));
        if (file_system.f_type != EXT4_SUPER_MAGIC && file_system.f_type != XFS_SUPER_MAGIC)
                assert_false(familiar_suits_file_system(tree.fd, makedev(8, 1)));
        else
                assert_true(familiar_suits_file_system(tree.fd, makedev(8, 1)));
        assert_false(familiar_suits_file_system(tree.fd, makedev(0, 40)));
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(only_a_later_mapping_of_the_same_inode_is_recognized),
                cmocka_unit_test(a_file_overwritten_in_place_is_not_recognized),
                cmocka_unit_test(files_are_let_go_in_time),
                cmocka_unit_test(a_network_mount_that_passes_for_ext4_does_not_suit),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
