/* Sets of mappings, against an array with a cell for each address. */
#include "fixture.h"

#include <perfrec/mapping.h>

#define N_ADDRESSES 200U
#define N_VERSIONS 8U
#define N_BINARIES 5U

struct cell {
        const struct binary *binary;
        uint64_t file_offset;
        unsigned origin; /* which insertion */
};

struct version {
        struct maps *maps;
        struct cell cells[N_ADDRESSES];
};

static unsigned draw(unsigned *seed, unsigned limit)
{
        return (unsigned)rand_r(seed) % limit;
}

static void assert_agrees(const struct version *version)
{
        const struct cell *cells = version->cells;
        uint64_t address = 0;

        MAPS_FOREACH(piece, version->maps) {
                assert_in_range(piece->start, address, piece->end - 1);
                assert_in_range(piece->end, 1, N_ADDRESSES);
                if (piece->start > 0)
                        assert_int_not_equal(cells[piece->start - 1].origin, cells[piece->start].origin);

                for (; address < piece->end; address++) {
                        bool inside = address >= piece->start;

                        assert_ptr_equal(maps_next(version->maps, address), piece);
                        assert_ptr_equal(maps_find(version->maps, address), inside ? piece : NULL);
                        assert_ptr_equal(cells[address].binary, inside ? piece->binary : NULL);
                        if (inside)
                                assert_int_equal(cells[address].file_offset,
                                                 piece->file_offset + address - piece->start);
                }
        }
        for (; address < N_ADDRESSES; address++) {
                assert_null(cells[address].binary);
                assert_null(maps_find(version->maps, address));
        }
}

/* Without a binary it removes. */
static void change(struct version *version, struct binary *binary, unsigned origin, unsigned *seed)
{
        uint64_t start = draw(seed, N_ADDRESSES), length = draw(seed, origin % 16 == 0 ? N_ADDRESSES : 12);
        struct mapping mapping = { .start = start,
                                   .end = MIN(start + length, N_ADDRESSES),
                                   .file_offset = draw(seed, 1000),
                                   .binary = binary };

        assert_ok(binary ? maps_insert(&version->maps, &mapping) : maps_remove(&version->maps, start, mapping.end));
        for (uint64_t i = start; i < mapping.end; i++)
                version->cells[i] = (struct cell){ binary, mapping.file_offset + i - start, origin };
}

TEST(versions_agree_with_arrays)
{
        struct version versions[N_VERSIONS] = { 0 };
        struct binary *binaries[N_BINARIES + 1] = { NULL };
        unsigned seed = 1;

        for (size_t i = 0; i < N_BINARIES; i++)
                binaries[i] = binary_new(BINARY_FILE, "/lib", 0);

        for (unsigned step = 1; step <= 10000; step++) {
                struct version *version = &versions[draw(&seed, N_VERSIONS)];

                if (draw(&seed, 10) == 0) {
                        struct version copy = versions[draw(&seed, N_VERSIONS)];

                        maps_ref(copy.maps);
                        maps_unref(version->maps);
                        *version = copy;
                } else {
                        change(version, binaries[draw(&seed, N_BINARIES + 1)], step, &seed);
                }
                for (size_t i = 0; i < N_VERSIONS; i++)
                        assert_agrees(&versions[i]);
        }

        for (size_t i = 0; i < N_VERSIONS; i++)
                maps_unref(versions[i].maps);
        for (size_t i = 0; i < N_BINARIES; i++) {
                assert_int_equal(atomic_load(&binaries[i]->references), 1);
                binary_unref(binaries[i]);
        }
}

static unsigned depth_of(const struct maps *maps, uint64_t start)
{
        unsigned depth = 1;

        for (; maps->mapping.start != start; depth++)
                maps = start < maps->mapping.start ? maps->lower : maps->higher;
        return depth;
}

TEST(evenly_spaced_mappings_make_a_shallow_tree)
{
        _cleanup_(binary_unrefp) struct binary *binary = binary_new(BINARY_ANONYMOUS, "//anon", 0);

        for (unsigned shift = 12; shift <= 30; shift += 9) {
                struct maps *maps = NULL;

                for (uint64_t i = 0; i < 60000; i++) {
                        uint64_t start = UINT64_C(0x7f0000000000) - (i << shift);
                        assert_ok(maps_insert(
                                &maps, &(struct mapping){ .start = start, .end = start + 4096, .binary = binary }));
                }
                MAPS_FOREACH(piece, maps)
                        assert_in_range(depth_of(maps, piece->start), 1, 64);
                maps_unref(maps);
        }
}

TEST(paths_tell_the_kind)
{
        static const struct {
                const char *given, *path;
                enum binary_kind kind;
        } cases[] = {
                { "/bin/sh", "/bin/sh", BINARY_FILE },
                { "/bin/sh (deleted)", "/bin/sh", BINARY_FILE },
                { "[vdso]", "[vdso]", BINARY_FILE },
                { "", "//anon", BINARY_ANONYMOUS },
                { "[anon:jit]", "//anon", BINARY_ANONYMOUS },
                { "[stack]", "[stack]", BINARY_ANONYMOUS },
                { "/dev/zero (deleted)", "/dev/zero (deleted)", BINARY_ANONYMOUS },
        };

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                _cleanup_(binary_unrefp) struct binary *binary = binary_from_user_path(cases[i].given, 0);

                assert_string_equal(binary->path, cases[i].path);
                assert_int_equal(binary->kind, cases[i].kind);
                assert_int_equal(binary_state(binary) == BINARY_PENDING, cases[i].kind == BINARY_FILE);
        }
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(versions_agree_with_arrays),
                cmocka_unit_test(evenly_spaced_mappings_make_a_shallow_tree),
                cmocka_unit_test(paths_tell_the_kind),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
