/* Folded stacks into a profile. A line has the frames from the root, joined by ';', then a space and a count.
 * difffolded.pl and its kin put the baseline's count before that. */
#include <ctype.h>
#include <math.h>
#include <perfrec/file.h>
#include <perfrec/interner.h>
#include <perfrec/profile.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

#define LINE_MAX_BYTES (1U << 20)
/* Up to here, doubles count exactly. */
#define TOTAL_MAX 0x1p53
#define SCALE_MAX UINT64_C(1000000000)

struct line {
        char *stack;
        double count;
        char *earlier_count; /* within the stack: its last word, if that could be a count too; else NULL */
};

typedef int line_handler(void *context, const struct line *line, struct error *error);

/* Returns where the last word begins, or NULL if that is no count. */
static char *find_count(char *text, double *ret)
{
        char *word = text + strlen(text), *end;

        while (word > text && !isblank((unsigned char)word[-1]))
                word--;
        if (word == text || !strchr("0123456789.", *word) || word[strspn(word, "0123456789.eE+-")])
                return NULL;
        *ret = strtod(word, &end);
        return end > word && !*end ? word : NULL;
}

static void strip_end(char *text)
{
        for (size_t n = strlen(text); n > 0 && isblank((unsigned char)text[n - 1]);)
                text[--n] = '\0';
}

/* Returns 0 for a blank line or a comment. */
static int parse_line(char *text, struct line *ret, struct error *error)
{
        double unused;

        /* Files that were joined have a byte order mark in the middle. */
        text += startswith(text, "\ufeff") ? strlen("\ufeff") : 0;
        strip_end(text);
        if (!*text || startswith(text, "# "))
                return 0;

        char *count = find_count(text, &ret->count);
        if (!count)
                return *text == '#' ? 0
                                    : error_set(error, -EBADMSG,
                                                "Expected a stack, a space and a count such as 12 or 0.5: %.80s",
                                                TEXT_ESCAPED(text));
        *count = '\0';
        strip_end(text);
        ret->stack = text;
        ret->earlier_count = find_count(text, &unused);
        return 1;
}

/* A line ends with LF, CRLF or CR. Returns 0 after the last. */
static int read_line(FILE *file, char *text, struct error *error)
{
        size_t n = 0;
        int c;

        while ((c = getc_unlocked(file)) != EOF && c != '\n' && c != '\r') {
                if (c == '\0')
                        return error_set(error, -EBADMSG,
                                         "A NUL byte: this is binary or UTF-16, and not UTF-8 text");
                if (n == LINE_MAX_BYTES)
                        return error_set(error, -EBADMSG, "The line is longer than 1 MiB");
                text[n++] = (char)c;
        }
        if (c == '\r' && (c = getc_unlocked(file)) != '\n') {
                ungetc(c, file);
                c = '\n';
        }
        text[n] = '\0';
        return ferror(file) ? error_set(error, -errno, "Cannot read: %m") : c != EOF || n > 0;
}

static int read_file(const struct folded_file *file, line_handler *handle, void *context, struct error *error)
{
        _cleanup_free_ char *text = calloc(LINE_MAX_BYTES + 1, 1);
        _cleanup_close_ int fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 3);
        _cleanup_(fclosep) FILE *stream = text && fd >= 0 && lseek(fd, 0, SEEK_SET) >= 0 ? fdopen(fd, "r") : NULL;
        struct line line = { 0 };

        if (!stream)
                return error_set(error, -errno, "Cannot read %s: %m", file->name);
        TAKE_FD(fd);
        for (size_t number = 1;; number++) {
                int r = read_line(stream, text, error);
                if (r == 0)
                        return 0;
                if (r > 0)
                        r = parse_line(text, &line, error);
                if (r > 0)
                        r = handle(context, &line, error);
                if (r < 0)
                        return error_prefix(error, r, "%s:%zu", file->name, number);
        }
}

/* What has to be known of all lines before the first is taken. */
struct survey {
        double total, earlier_total;
        bool has_fraction, has_earlier_fraction;
        bool has_single_count; /* a frame's name may end in a number, but hardly on every line */
};

static int survey_line(void *context, const struct line *line, struct error *error)
{
        struct survey *survey = context;
        double earlier = line->earlier_count ? strtod(line->earlier_count, NULL) : 0;

        survey->total += line->count;
        survey->earlier_total += earlier;
        survey->has_fraction |= line->count != floor(line->count);
        survey->has_earlier_fraction |= earlier != floor(earlier);
        survey->has_single_count |= !line->earlier_count;
        return survey->total > TOTAL_MAX ? error_set(error, -EOVERFLOW, "The counts add up to more than 2^53") : 0;
}

static int read_files(const struct folded_files *files, line_handler *handle, void *context, struct error *error)
{
        int r = 0;

        ARRAY_FOREACH(file, files)
                r = r ?: read_file(file, handle, context, error);
        return r;
}

/* Fills one profile. */
struct builder {
        struct profile *profile;
        bool paired, takes_earlier;
        struct u64map locations; /* the index plus one, by the pointer to the frame's text */
        struct interner stacks;
        ARRAY(uint32_t) stack;
};

static void builder_done(struct builder *builder)
{
        u64map_done(&builder->locations);
        interner_done(&builder->stacks);
        array_done(&builder->stack);
}

/* The profile's binaries, in their order. */
enum {
        USER_CODE,
        KERNEL_CODE,
        JIT_CODE
};

static int builder_begin(struct builder *builder)
{
        struct profile *profile = builder->profile;
        const char *none = profile_text(profile, ""), *kernel = profile_text(profile, KERNEL_NAME);
        const char *name = profile_text(profile, "folded stacks");
        const struct profile_binary binaries[] = {
                [USER_CODE] = { none, none, .kind = BINARY_FILE },
                [KERNEL_CODE] = { kernel, kernel, .kind = BINARY_KERNEL },
                [JIT_CODE] = { none, none, .kind = BINARY_ANONYMOUS },
        };

        int r = none && kernel && name ? 0 : -ENOMEM;
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(binaries); i++)
                r = array_append(&profile->binaries, binaries[i]);
        if (r >= 0)
                r = array_append(
                        &profile->tasks,
                        (struct profile_task){ .process = none, .thread = none, .cgroup = none, .host = none });
        return r < 0 ? r : array_append(&profile->events, (struct profile_event){ .name = name });
}

/* Takes the mark off the name. _[0] and _[1] are async-profiler's, for interpreted and lightly compiled Java. */
static struct profile_function function_of(char *name)
{
        static const struct {
                const char *suffix;
                uint32_t binary;
        } marks[] = { { "_[i]", USER_CODE },
                      { "_[k]", KERNEL_CODE },
                      { "_[j]", JIT_CODE },
                      { "_[0]", JIT_CODE },
                      { "_[1]", JIT_CODE } };
        struct profile_function function = { .binary = USER_CODE, .marked_inlined = endswith(name, "_[i]") };

        for (size_t i = 0; i < ELEMENTSOF(marks); i++)
                if (endswith(name, marks[i].suffix)) {
                        name[strlen(name) - strlen(marks[i].suffix)] = '\0';
                        function.binary = marks[i].binary;
                        break;
                }
        function.known = *name && !(*name == '[' && endswith(name, "]"));
        function.name = *name ? name : PROFILE_UNKNOWN;
        return function;
}

/* Each function has one frame and one location, of its own index. */
static int push_frame(struct builder *builder, char *name)
{
        struct profile *profile = builder->profile;
        const char *key = profile_text(profile, name);
        if (!key)
                return -ENOMEM;

        uint64_t found = u64map_get(&builder->locations, (uintptr_t)key);
        if (found > 0)
                return array_append(&builder->stack, (uint32_t)(found - 1));

        uint32_t index = (uint32_t)profile->functions.count;
        struct profile_function function = function_of(name);
        function.name = function.system_name = profile_text(profile, function.name);
        if (!function.name || array_append(&profile->functions, function) < 0 ||
            array_append(&profile->frames,
                         (struct profile_frame){ .function = index, .file = profile->tasks.items->host }) < 0 ||
            array_append(&profile->locations, (struct profile_location){ .binary = function.binary,
                                                                         .first_frame = index,
                                                                         .n_frames = 1 }) < 0 ||
            u64map_put(&builder->locations, (uintptr_t)key, index + UINT64_C(1)) < 0)
                return -ENOMEM;
        return array_append(&builder->stack, index);
}

/* Each stack has one entry, of its own index. */
static int find_stack(struct builder *builder, char *frames, uint32_t *ret)
{
        struct profile *profile = builder->profile;
        int r = 0;

        builder->stack.count = 0;
        while (r >= 0 && frames)
                r = push_frame(builder, strsep(&frames, ";"));
        if (r >= 0)
                r = interner_add(&builder->stacks, builder->stack.items, builder->stack.count * sizeof(uint32_t),
                                 ret);
        if (r <= 0)
                return r;

        r = array_append(&profile->stacks, (struct profile_stack){ (uint32_t)profile->stack_locations.count,
                                                                   (uint32_t)builder->stack.count });
        for (size_t i = builder->stack.count; r >= 0 && i-- > 0;)
                r = array_append(&profile->stack_locations, builder->stack.items[i]);
        return r < 0 ? r : array_append(&profile->entries, (struct profile_entry){ .stack = *ret });
}

/* The state of a thread is no code. */
static bool ends_in_unknown_code(const struct builder *builder)
{
        const struct profile_function *function =
                &builder->profile->functions.items[builder->stack.items[builder->stack.count - 1]];

        return !function->known && !streq(function->name, profile_state_frame(STATE_BLOCKED)) &&
               !streq(function->name, profile_state_frame(STATE_PREEMPTED));
}

static int take_line(void *context, const struct line *line, struct error *error)
{
        struct builder *builder = context;
        struct profile *profile = builder->profile;
        double count = line->count;
        uint32_t stack;

        if (builder->paired && line->earlier_count) {
                count = builder->takes_earlier ? strtod(line->earlier_count, NULL) : count;
                *line->earlier_count = '\0';
        }

        /* The bound is for a file that has changed since the survey. */
        uint64_t weight = (uint64_t)MIN(round(count * (double)profile->folded_scale), TOTAL_MAX);
        if (weight == 0)
                return 0;
        if (find_stack(builder, text_strip(line->stack), &stack) < 0)
                return error_no_memory(error);
        /* Roughly. A stack is there twice, and a function has a text, slots and rows. */
        if (2 * interner_bytes(&builder->stacks) + 256 * profile->functions.count > PROFILE_MAX_BYTES)
                return error_set(error, -E2BIG, "The stacks outgrow %s of memory", FORMAT_SIZE(PROFILE_MAX_BYTES));

        struct profile_entry *entry = &profile->entries.items[stack];
        struct profile_event *event = profile->events.items;
        entry->samples = entry->period += weight;
        event->selected_samples = event->selected_period = event->samples = event->period += weight;
        /* A whole count is taken for samples. One with a fraction does not tell how many there were. */
        event->sum_of_squares += profile->folded_scale == 1 ? (double)weight : 0;
        event->unknown_samples += ends_in_unknown_code(builder) ? weight : 0;
        return 0;
}

static int build(const struct folded_files *files, struct builder settings, const char *what, struct error *error)
{
        _cleanup_(builder_done) struct builder builder = settings;

        if (builder_begin(&builder) < 0)
                return error_no_memory(error);

        int r = read_files(files, take_line, &builder, error);
        if (r < 0)
                return r;
        return builder.profile->entries.count > 0 ? 0 : error_set(error, -ENODATA, "The %s has no samples", what);
}

int profile_read_folded(const struct folded_files *files, const struct folded_files *baseline_files,
                        bool allows_pairs, struct profile *profile, struct profile *baseline, struct error *error)
{
        struct survey survey = { 0 };

        int r = read_files(files, survey_line, &survey, error)
                        ?: read_files(baseline_files, survey_line, &survey, error);
        if (r < 0)
                return r;

        bool paired =
                allows_pairs && baseline_files->count == 0 && !survey.has_single_count && survey.earlier_total > 0;
        if (paired && survey.earlier_total > TOTAL_MAX)
                return error_set(error, -EOVERFLOW, "The counts add up to more than 2^53");

        uint64_t scale = survey.has_fraction || (paired && survey.has_earlier_fraction) ? SCALE_MAX : 1;
        while (scale > 1 && MAX(survey.total, paired ? survey.earlier_total : 0) * (double)scale > TOTAL_MAX / 2)
                scale /= 10;
        profile->folded_scale = baseline->folded_scale = scale;

        r = build(files, (struct builder){ .profile = profile, .paired = paired }, "input", error);
        if (r >= 0 && (paired || baseline_files->count > 0))
                r = build(paired ? files : baseline_files,
                          (struct builder){ .profile = baseline, .paired = paired, .takes_earlier = true },
                          "baseline", error);
        return r;
}
