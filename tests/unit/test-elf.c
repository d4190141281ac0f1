#include "binaries/helper.h"
#include "demangler.h"
#include "elf-image.h"
#include "elf/sandbox.h"

#include <perfrec/elf.h>
#include <perfrec/file.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

static int memory_file(const void *data, size_t n_bytes)
{
        int fd = memfd_create("image", MFD_CLOEXEC);

        assert_ok(fd);
        assert_ok(file_pwrite_all(fd, data, n_bytes, 0));
        return fd;
}

static int identify(const void *data, size_t n_bytes, struct build_id *ret)
{
        _cleanup_close_ int fd = memory_file(data, n_bytes);
        return elf_file_build_id(fd, ret);
}

TEST(ids_of_every_length_in_every_layout)
{
        static const uint32_t lengths[] = { 8, 16, 20, 32 };
        struct build_id id;

        for (unsigned layout = 0; layout < 16; layout++)
                for (size_t i = 0; i < ELEMENTSOF(lengths); i++) {
                        _cleanup_(buffer_done) struct buffer file = { 0 };
                        elf_image_build(&(struct elf_image){ 7, lengths[i], layout & 1, layout & 2, layout & 4,
                                                             layout & 8 },
                                        &file);
                        assert_ok(identify(file.data, file.size, &id));
                        assert_id(&id, 7, MIN(lengths[i], 20));
                }
}

TEST(no_id_is_told_from_no_elf_and_from_a_failed_read)
{
        _cleanup_(buffer_done) struct buffer file = { 0 };
        _cleanup_close_ int folder_fd = open("/", O_PATH | O_CLOEXEC);
        struct build_id id;

        elf_image_build(&(struct elf_image){ 0 }, &file);
        assert_int_equal(identify(file.data, file.size, &id), -ENODATA);
        assert_int_equal(identify("#!/bin/sh\n", 10, &id), -ENOEXEC);
        assert_int_equal(identify("", 0, &id), -ENOEXEC);
        assert_int_equal(elf_file_build_id(folder_fd, &id), -EIO);
}

TEST(a_cut_file_has_no_id_and_a_damaged_one_is_survived)
{
        for (int in_section = 0; in_section < 2; in_section++) {
                _cleanup_(buffer_done) struct buffer file = { 0 };
                struct build_id id;

                elf_image_build(&(struct elf_image){ .seed = 1, .id_bytes = 20, .in_section = in_section }, &file);
                for (size_t i = 0; i < file.size; i++) {
                        assert_true(identify(file.data, i, &id) < 0);

                        file.data[i] ^= 0xff;
                        if (identify(file.data, file.size, &id) >= 0)
                                assert_int_equal(id.size, 20);
                        file.data[i] ^= 0xff;
                }
        }
}

TEST(notes_never_reach_past_their_end)
{
        static const uint32_t huge_name[] = { UINT32_MAX, 20, 3, 0 }, huge_value[] = { 4, UINT32_MAX - 8, 3, 0 };
        struct build_id id;

        assert_int_equal(elf_notes_build_id(huge_name, sizeof(huge_name), 4, &id), -ENODATA);
        assert_int_equal(elf_notes_build_id(huge_value, sizeof(huge_value), 4, &id), -ENODATA);
}

TEST(names_are_demangled_as_their_own_tools_do)
{
        static const struct {
                const char *mangled, *readable;
                bool is_beyond_perf;
        } names[] = {
                { "_ZN5space4workEi.cold", "space::work", false },
                { "_ZN5space4workEi@plt", "space::work@plt", false },
                { "_ZN5space4wo", "_ZN5space4wo", false },
                { "_ZN5crate3old17h0123456789abcdefE.llvm.1234", "crate::old", false },
                { "_ZN5crate3old17h0123456789abcdefE.llvm.1234.cold", "crate::old.cold", true },
                { "_ZN21_$LT$a..B$u20$$RF$$C$3old17h0123456789abcdefE", "<a::B &,::old", false },
                { "_ZN5crate8caf$ue9$17h0123456789abcdefE", "crate::caf\xc3\xa9", true },
                { "_RNvCs1234_5crate3new.warm.llvm.99", "crate::new.warm", true },
                { "_RNvB_1a", "_RNvB_1a", true },
                { "runtime.goexit.abi0", "runtime.goexit", false },
        };
        _cleanup_free_ char *text = malloc(SYMBOL_NAME_MAX_BYTES);

        for (size_t i = 0; i < ELEMENTSOF(names); i++) {
                assert_string_equal(demangle(names[i].mangled, text), names[i].readable);
                assert_int_equal(perf_cannot_demangle(names[i].mangled), names[i].is_beyond_perf);
        }
}

TEST(the_deepest_name_is_survived_and_one_that_explodes_is_cut)
{
        _cleanup_free_ char *name = calloc(1, SYMBOL_NAME_MAX_BYTES), *text = malloc(SYMBOL_NAME_MAX_BYTES);

        memset(stpcpy(name, "_Z1fI"), 'P', SYMBOL_NAME_MAX_BYTES - sizeof("_Z1fI"));
        assert_ptr_equal(demangle(name, text), name);

        /* Each type is a pair of the one before. */
        char *end = stpcpy(name, "_Z1fI1aIiiE");
        for (const char *last = "123456789ABCDEFGHIJKLMNOPQRSTUVW"; *last; last++)
                end += sprintf(end, "S0_IS%c_S%c_E", *last, *last);
        memcpy(end, "Evv", sizeof("Evv"));
        assert_ptr_equal(demangle(name, text), text);
        assert_true(startswith(text, "f<a<int, int>, a<a<int, int>, a<int, int> >") && endswith(text, "..."));
        assert_int_equal(strlen(text), SYMBOL_NAME_MAX_BYTES - 1);
}

static unsigned count_open_ways(pid_t parent)
{
        char name[] = "true", *arguments[] = { name, NULL };

        return (unsigned)(open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0) +
               (socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) >= 0) + (kill(parent, 0) >= 0) +
               (mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) +
               (execv("", arguments) < 0 && errno != EPERM);
}

TEST(the_sandbox_refuses_files_sockets_signals_and_new_code)
{
        int status;

        pid_t parent = getpid();
        assert_int_equal(count_open_ways(parent), 5);
        pid_t pid = fork();
        if (pid == 0)
                _exit(sandbox_enter() < 0 ? 1 : 10 + (int)count_open_ways(parent));
        assert_int_equal(waitpid(pid, &status, 0), pid);
        assert_true(WIFEXITED(status));
        assert_int_equal(WEXITSTATUS(status), 10);
}

/* Takes over the descriptor, which may be -1. */
static int ask(struct helpers *helpers, uint32_t kind, int fd, struct elf_reply *ret)
{
        _cleanup_(mapped_file_done) struct mapped_file file = { .path_fd = fd, .root_fd = -1 };

        return helpers_ask(
                helpers, (struct helper_call){ { .kind = kind }, .input = fd < 0 ? NULL : &file, .output_fd = -1 },
                ret);
}

TEST(the_helper_answers_each_kind_and_outlives_a_bad_request)
{
        _cleanup_(buffer_done) struct buffer file = { 0 }, notes = { 0 };
        _cleanup_(helpers_stop) struct helpers helpers = { 0 };
        struct elf_image image = { .seed = 3, .id_bytes = 16, .big_endian = BYTE_ORDER == BIG_ENDIAN };
        struct build_id vdso_id = { 0 };
        struct elf_reply reply;
        struct error error;

        assert_ok(helpers_start(&helpers, getenv("PERFRECD_ELF"), &error));
        assert_int_equal(ask(&helpers, 0, -1, &reply), -EOPNOTSUPP);
        assert_int_equal(ask(&helpers, ELF_REQUEST_FILE_ID, -1, &reply), -EIO);

        elf_image_build(&image, &file);
        assert_ok(ask(&helpers, ELF_REQUEST_FILE_ID, memory_file(file.data, file.size), &reply));
        assert_id(&reply.id, 3, 16);

        image.seed = 4;
        elf_image_append_notes(&image, &notes);
        assert_ok(ask(&helpers, ELF_REQUEST_NOTES_ID, memory_file(notes.data, notes.size), &reply));
        assert_id(&reply.id, 4, 16);

        assert_int_equal(ask(&helpers, ELF_REQUEST_VDSO_ID, -1, &reply), elf_vdso_build_id(&vdso_id));
        assert_memory_equal(&reply.id, &vdso_id, sizeof(vdso_id));
}

TEST(a_missing_or_foreign_helper_is_named)
{
        _cleanup_(tree_done) struct tree tree = tree_new();
        struct helpers helpers = { 0 };
        struct error error;

        assert_int_equal(helpers_start(&helpers, "/nonexistent/perfrecd-elf", &error), -ENOENT);
        assert_contains(error.text, "cannot run /nonexistent/perfrecd-elf");

        tree_write(&tree, "other", "#!/bin/sh\necho hello\n");
        assert_ok(fchmodat(tree.fd, "other", 0755, 0));
        assert_int_equal(helpers_start(&helpers, PATH_FORMAT("%s/other", tree.path), &error), -EPROTO);
        assert_contains(error.text, "another version");
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(ids_of_every_length_in_every_layout),
                cmocka_unit_test(no_id_is_told_from_no_elf_and_from_a_failed_read),
                cmocka_unit_test(a_cut_file_has_no_id_and_a_damaged_one_is_survived),
                cmocka_unit_test(notes_never_reach_past_their_end),
                cmocka_unit_test(names_are_demangled_as_their_own_tools_do),
                cmocka_unit_test(the_deepest_name_is_survived_and_one_that_explodes_is_cut),
                cmocka_unit_test(the_sandbox_refuses_files_sockets_signals_and_new_code),
                cmocka_unit_test(the_helper_answers_each_kind_and_outlives_a_bad_request),
                cmocka_unit_test(a_missing_or_foreign_helper_is_named),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
