/* Finds the builds of one program on the two sides of a comparison. Their files may differ in name, as app-1.2 and
 * app-1.3 do, so the functions that were sampled in them decide. */
#include <perfrec/builds.h>
#include <perfrec/file.h>
#include <perfrec/symbol-name.h>
#include <perfrec/symbol-store.h>

/* A function that is in more files than this says nothing of any. */
#define FILES_OF_FUNCTION_MAX 16U
#define NOTES_MAX 20U

/* All binaries of one name. */
struct file {
        const char *name;
        const struct profile_binary *only[SIDE_COUNT]; /* a build that the other side lacks, or NULL */
        bool present[SIDE_COUNT], has_id[SIDE_COUNT];
        uint32_t n_functions[SIDE_COUNT];
        struct file *successor; /* whose name it takes */
        uint32_t successor_score;
        const struct profile_binary *first_build; /* among those that have its name in the end */
        bool has_several_builds, has_merged_bounds;
};

struct use {
        uint64_t function; /* a hash of its name */
        uint32_t file;
        enum side side;
};

struct matcher {
        struct profile *profiles[SIDE_COUNT];
        ARRAY(struct file) files;
        struct u64map numbers; /* of the files, plus one, by the hash of the name */
        ARRAY(struct use) uses;
        struct u64map builds[SIDE_COUNT];
        struct u64map n_shared; /* functions, by a baseline's file and a profile's */
};

static void matcher_done(struct matcher *matcher)
{
        array_done(&matcher->files);
        u64map_done(&matcher->numbers);
        array_done(&matcher->uses);
        u64map_done(&matcher->builds[SIDE_PROFILE]);
        u64map_done(&matcher->builds[SIDE_BASELINE]);
        u64map_done(&matcher->n_shared);
}

static uint64_t hash_build(const struct profile_binary *binary)
{
        return hash_bytes(hash_text(0, binary->name), &binary->id, sizeof(binary->id));
}

/* NULL for generated code, which has no builds. */
static struct file *file_of(const struct matcher *matcher, const struct profile_binary *binary)
{
        uint64_t number =
                binary->kind == BINARY_ANONYMOUS ? 0 : u64map_get(&matcher->numbers, hash_text(0, binary->name));

        return number > 0 ? &matcher->files.items[number - 1] : NULL;
}

static int add_files(struct matcher *matcher, enum side side)
{
        ARRAY_FOREACH(binary, &matcher->profiles[side]->binaries) {
                if (binary->kind == BINARY_ANONYMOUS)
                        continue;
                if (!file_of(matcher, binary) &&
                    (array_append(&matcher->files, (struct file){ .name = binary->name }) < 0 ||
                     u64map_put(&matcher->numbers, hash_text(0, binary->name), matcher->files.count) < 0))
                        return -ENOMEM;
                file_of(matcher, binary)->present[side] = true;
                file_of(matcher, binary)->has_id[side] |= binary->id.size > 0;
                if (u64map_put(&matcher->builds[side], hash_build(binary), true) < 0)
                        return -ENOMEM;
        }
        return 0;
}

/* What unrelated programs of one language have in common. */
static bool is_commonplace(const char *function)
{
        static const char *const prefixes[] = { "_start",    "__",    "runtime.", "syscall.",
                                                "internal/", "std::", "core::",   "alloc::" };

        for (size_t i = 0; i < ELEMENTSOF(prefixes); i++)
                if (startswith(function, prefixes[i]))
                        return true;
        return streq(function, "main") || streq(function, "main.main") || endswith(function, "@plt") ||
               streq(function, ".plt");
}

static int add_uses(struct matcher *matcher, enum side side)
{
        const struct profile *profile = matcher->profiles[side];

        ARRAY_FOREACH(binary, &profile->binaries)
                if (file_of(matcher, binary) && binary->id.size > 0 &&
                    !u64map_get(&matcher->builds[side == SIDE_PROFILE ? SIDE_BASELINE : SIDE_PROFILE],
                                hash_build(binary)))
                        file_of(matcher, binary)->only[side] = binary;
        ARRAY_FOREACH(function, &profile->functions) {
                const struct profile_binary *binary = &profile->binaries.items[function->binary];

                if (binary->kind == BINARY_FILE && function->known && !is_commonplace(function->name) &&
                    !symbol_name_is_bounds(function->name) &&
                    array_append(&matcher->uses,
                                 (struct use){ hash_text(0, function->name),
                                               (uint32_t)(file_of(matcher, binary) - matcher->files.items),
                                               side }) < 0)
                        return -ENOMEM;
        }
        return 0;
}

static int compare_uses(const void *left, const void *right)
{
        const struct use *a = left, *b = right;

        return (a->function > b->function) - (a->function < b->function) ?: (a->file > b->file) - (a->file < b->file) ?: (int)a->side - (int)b->side;
}

static int count_pairs(struct matcher *matcher, const struct use *uses, size_t count)
{
        for (size_t i = 0; i < count * count; i++) {
                const struct use *before = &uses[i / count], *after = &uses[i % count];
                uint64_t key = (uint64_t)before->file << 32 | after->file;

                if (before->side == SIDE_BASELINE && after->side == SIDE_PROFILE && before->file != after->file &&
                    u64map_put(&matcher->n_shared, key, u64map_get(&matcher->n_shared, key) + 1) < 0)
                        return -ENOMEM;
        }
        return 0;
}

static int count_shared_functions(struct matcher *matcher)
{
        struct use *uses = matcher->uses.items;
        size_t count = 0;
        int r = 0;

        array_sort(&matcher->uses, compare_uses);
        ARRAY_FOREACH(use, &matcher->uses)
                if (count == 0 || compare_uses(&uses[count - 1], use) != 0) {
                        matcher->files.items[use->file].n_functions[use->side]++;
                        uses[count++] = *use;
                }
        for (size_t first = 0, end = 0; r >= 0 && first < count; first = end) {
                while (end < count && uses[end].function == uses[first].function)
                        end++;
                if (end - first <= FILES_OF_FUNCTION_MAX)
                        r = count_pairs(matcher, uses + first, end - first);
        }
        return r;
}

/* Such as 12, v2 or 3f9c2ab. */
static bool is_version(const char *field, size_t length)
{
        size_t start = field[0] == 'v';

        return start + strspn(field + start, "0123456789abcdef") == length && strcspn(field, "0123456789") < length;
}

/* The first field always counts, so sha1sum is not sha256sum. */
uint64_t builds_hash_name(const char *name)
{
        uint64_t hash = 0;

        for (const char *field = name; *field; field += *field != '\0') {
                size_t length = strcspn(field, "-_.+~");

                if (field == name || !is_version(field, length))
                        hash = hash_bytes(hash, field, length);
                field += length;
        }
        return hash;
}

static void offer_successor(struct file *before, struct file *after, uint32_t n_shared)
{
        bool gone = !before->present[SIDE_PROFILE], added = !after->present[SIDE_BASELINE];
        uint32_t n_functions = MIN(before->n_functions[SIDE_BASELINE], after->n_functions[SIDE_PROFILE]);
        /* While a release is rolled out, both builds run. Only their names then tell them from two programs. */
        bool is_successor = builds_hash_name(before->name) == builds_hash_name(after->name)
                                    ? (gone || added) && 4 * n_shared >= n_functions
                                    : gone && added && n_shared > 0 && 2 * n_shared >= n_functions;

        if (is_successor && before != after && (!before->successor || n_shared > before->successor_score)) {
                before->successor = after;
                before->successor_score = n_shared;
        }
}

static int choose_successors(struct matcher *matcher)
{
        _cleanup_(u64map_done) struct u64map added = { 0 };

        if (!matcher->files.items)
                return 0;
        U64MAP_FOREACH(slot, &matcher->n_shared)
                offer_successor(&matcher->files.items[slot->key >> 32], &matcher->files.items[(uint32_t)slot->key],
                                (uint32_t)slot->value);

        /* Stripped files have no functions to share. */
        ARRAY_FOREACH(file, &matcher->files)
                if (!file->present[SIDE_BASELINE] &&
                    u64map_put_pointer(&added, builds_hash_name(file->name), file) < 0)
                        return -ENOMEM;
        ARRAY_FOREACH(file, &matcher->files) {
                struct file *after = u64map_get_pointer(&added, builds_hash_name(file->name));

                if (after && !file->present[SIDE_PROFILE])
                        offer_successor(file, after, 0);
        }

        /* Of three builds, the oldest may have chosen the middle one. Each step leads to a newer build or ends. */
        ARRAY_FOREACH(file, &matcher->files)
                if (file->successor && file->successor->successor)
                        file->successor = file->successor->successor;
        return 0;
}

static struct file *final_file(const struct matcher *matcher, const struct profile_binary *binary)
{
        struct file *file = file_of(matcher, binary);

        return file && file->successor ? file->successor : file;
}

static void count_builds(const struct matcher *matcher, const struct profile *profile)
{
        ARRAY_FOREACH(binary, &profile->binaries) {
                struct file *file = final_file(matcher, binary);
                if (!file || binary->id.size == 0)
                        continue;

                file->first_build = file->first_build ?: binary;
                file->has_several_builds |= memcmp(&file->first_build->id, &binary->id, sizeof(binary->id)) != 0;
        }
}

/* An address stands for a function only within one build. Across builds, each would seem to have come or gone. */
static int merge_bounds(const struct matcher *matcher, struct profile *profile)
{
        ARRAY_FOREACH(function, &profile->functions) {
                struct file *file = final_file(matcher, &profile->binaries.items[function->binary]);
                if (!file || !file->has_several_builds || !symbol_name_is_bounds(function->name))
                        continue;

                file->has_merged_bounds = true;
                function->known = false;
                function->name =
                        profile_text(profile, *file->name == '[' ? file->name : PATH_FORMAT("[%s]", file->name));
                if (!function->name)
                        return -ENOMEM;
        }
        return 0;
}

static int merge_all_bounds(const struct matcher *matcher, struct strings *notes)
{
        size_t count = 0;

        count_builds(matcher, matcher->profiles[SIDE_PROFILE]);
        count_builds(matcher, matcher->profiles[SIDE_BASELINE]);
        int r = merge_bounds(matcher, matcher->profiles[SIDE_PROFILE])
                        ?: merge_bounds(matcher, matcher->profiles[SIDE_BASELINE]);
        ARRAY_FOREACH(file, &matcher->files)
                if (r >= 0 && file->has_merged_bounds && count++ < NOTES_MAX)
                        r = strings_addf(notes,
                                         "The functions of %s that have no symbol are compared as one, since their "
                                         "addresses differ between builds",
                                         file->name);
        return r;
}

static const char *describe(const char *name, const struct profile_binary *build, char text[static PATH_MAX])
{
        return build ? path_format(text, "%s (build-id %.12s)", name, BUILD_ID_TEXT(&build->id)) : name;
}

static int add_note(const struct file *file, struct strings *notes)
{
        const struct file *successor = file->successor ?: file;
        const struct profile_binary *old = file->only[SIDE_BASELINE], *new = successor->only[SIDE_PROFILE];
        bool only_renamed = old && new &&memcmp(&old->id, &new->id, sizeof(old->id)) == 0;
        char before[PATH_MAX], after[PATH_MAX];

        if (!old && !file->successor)
                return strings_addf(notes, "Another build ran beside the old one: %s",
                                    describe(file->name, new, after));
        return strings_addf(notes, "The %s changed from %s to %s", only_renamed ? "file name" : "build",
                            describe(file->name, old, before), describe(successor->name, new, after));
}

static int add_notes(const struct matcher *matcher, struct strings *notes)
{
        size_t count = 0;

        ARRAY_FOREACH(file, &matcher->files)
                if ((file->successor || (file->only[SIDE_PROFILE] && file->has_id[SIDE_BASELINE])) &&
                    count++ < NOTES_MAX && add_note(file, notes) < 0)
                        return -ENOMEM;
        return count > NOTES_MAX ? strings_addf(notes, "The builds of %zu more binaries changed", count - NOTES_MAX)
                                 : 0;
}

/* A process is named after the start of its program's name. */
static const char *task_name(struct profile *profile, const char *file_name)
{
        return profile_text(profile, PATH_FORMAT("%.*s", (int)COMM_BYTES - 1, file_name));
}

static int rename_builds(const struct matcher *matcher, struct profile *profile)
{
        _cleanup_(u64map_done) struct u64map task_names = { 0 };

        ARRAY_FOREACH(function, &profile->functions) {
                const struct file *file = file_of(matcher, &profile->binaries.items[function->binary]);

                if (!function->known && file && file->successor &&
                    !(function->name = profile_text(profile, PATH_FORMAT("[%s]", file->successor->name))))
                        return -ENOMEM;
        }
        ARRAY_FOREACH(binary, &profile->binaries) {
                const struct file *file = file_of(matcher, binary);
                if (!file || !file->successor)
                        continue;

                const char *before = task_name(profile, file->name),
                           *after = task_name(profile, file->successor->name);
                binary->name = profile_text(profile, file->successor->name);
                if (!before || !after || !binary->name ||
                    u64map_put_pointer(&task_names, (uintptr_t)before, after) < 0)
                        return -ENOMEM;
        }
        ARRAY_FOREACH(task, &profile->tasks) {
                task->process = u64map_get_pointer(&task_names, (uintptr_t)task->process) ?: task->process;
                task->thread = u64map_get_pointer(&task_names, (uintptr_t)task->thread) ?: task->thread;
        }
        return 0;
}

int builds_match(struct profile *profile, struct profile *baseline, struct strings *notes)
{
        _cleanup_(matcher_done) struct matcher matcher = { .profiles = { profile, baseline } };
        size_t n_notes = notes->count;

        if (add_files(&matcher, SIDE_PROFILE) < 0 || add_files(&matcher, SIDE_BASELINE) < 0 ||
            add_uses(&matcher, SIDE_PROFILE) < 0 || add_uses(&matcher, SIDE_BASELINE) < 0 ||
            count_shared_functions(&matcher) < 0 || choose_successors(&matcher) < 0 ||
            add_notes(&matcher, notes) < 0)
                return -ENOMEM;

        int n_changes = (int)(notes->count - n_notes);
        return merge_all_bounds(&matcher, notes) ?: rename_builds(&matcher, profile) ?: rename_builds(&matcher, baseline) ?: n_changes;
}
