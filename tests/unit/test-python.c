/* CPython's modules by their files, and its tables of lines. */
#include "fixture.h"
#include "runtimes/python/python.h"

TEST(a_module_is_named_by_its_path)
{
        static const struct {
                const char *file, *declared_name, *module;
        } cases[] = {
                { "/usr/lib/python3.11/json/decoder.py", "", "json.decoder" },
                { "/usr/lib64/python3.13t/json/__init__.py", "", "json" },
                { "/usr/lib/python3/dist-packages/flask/app.py", "", "flask.app" },
                { "/srv/venv/lib/python3.12/site-packages/flask/app.py", "", "flask.app" },
                { "/srv/shop/cart/views.py", "cart.views", "cart.views" },
                { "/srv/shop/cart/__init__.py", "shop.cart", "shop.cart" },
                { "/srv/shop/cart/views.py", "art.views", "views" },
                { "/srv/shop/cart/views.py", "a secret", "views" },
                { "/srv/shop/manage.py", "__main__", "manage" },
                { "/usr/bin/gunicorn", "__main__", "gunicorn" },
                { "/site-packages/__init__.py", "", "site-packages" },
                { "<frozen importlib._bootstrap>", "", "importlib._bootstrap" },
                { "<attrs a/b>", "", "<attrs a/b>" },
                { "<frozen ", "", "" },
                { "", "", "" },
        };

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                char module[64];

                python_module_name(cases[i].file, cases[i].declared_name, module, sizeof(module));
                assert_string_equal(module, cases[i].module);
        }
}

/* Each table has 4 bytes on line 10, 2 on line 310 and 2 on line 9. The newer two then have 2 without a line. */
TEST(lines_jump_far_and_back_in_each_format)
{
        static const uint8_t lnotab[] = { 4, 127, 0, 127, 0, 46, 2, 128, 0, 128, 0, 211 };
        static const uint8_t linetable[] = { 4, 0, 0, 127, 0, 127, 2, 46, 0, 129, 0, 129, 2, 209, 2, 128 };
        static const uint8_t locations[] = { 0x80, 5, 0xd0, 1, 2, 0xe8, 0x58, 9, 0xf0, 0x5b, 9, 0, 1, 1, 0xf8 };
        static const struct python_line_range ranges[] = { { 4, 10 }, { 6, 310 }, { 8, 9 }, { 10, 0 } };
        static const struct python_line_range old_ranges[] = { { 4, 10 }, { 6, 310 }, { UINT32_MAX, 9 } };
        struct python_line_range found[8];

        assert_int_equal(python_decode_lines(9, lnotab, sizeof(lnotab), 10, found), ELEMENTSOF(old_ranges));
        assert_memory_equal(found, old_ranges, sizeof(old_ranges));
        assert_int_equal(python_decode_lines(10, linetable, sizeof(linetable), 10, found), ELEMENTSOF(ranges));
        assert_memory_equal(found, ranges, sizeof(ranges));
        assert_int_equal(python_decode_lines(11, locations, sizeof(locations), 10, found), ELEMENTSOF(ranges));
        assert_memory_equal(found, ranges, sizeof(ranges));
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_module_is_named_by_its_path),
                cmocka_unit_test(lines_jump_far_and_back_in_each_format),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
