/* A function's name, file and extent. */
#include "v8.h"

#include <ctype.h>
#include <stdio.h>

#define SCRIPT_NAME 16U

#define SYNTAX_KIND(shared_flags) ((shared_flags) >> 7 & 7)
/* The function that Node.js has V8 put around a CommonJS module. */
#define SYNTAX_WRAPPED 4U

#define SCOPE_FLAGS 8U
#define SCOPE_N_LOCALS 24U
#define SCOPE_VARIABLE_PART 32U
#define SCOPE_HAS_CLASS_VARIABLE (1U << 10)
#define SCOPE_HAS_NAME (3U << 12)
#define SCOPE_HAS_INFERRED_NAME (1U << 14)
/* So many names are in a hash table. */
#define SCOPE_MANY_LOCALS 75U

struct description {
        char name[FUNCTION_NAME_MAX_BYTES], file[FUNCTION_FILE_MAX_BYTES];
        uint32_t start, end;
        bool is_top_level;
};

static size_t put_utf8(char *text, uint32_t character)
{
        static const uint8_t leads[] = { 0x00, 0xc0, 0xe0, 0xf0 };
        unsigned n_more = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;

        text[0] = (char)(leads[n_more] | character >> 6 * n_more);
        for (unsigned i = 1; i <= n_more; i++)
                text[i] = (char)(0x80 | (character >> 6 * (n_more - i) & 0x3f));
        return 1 + n_more;
}

/* Empty if it is no string. */
static int read_text(struct v8_reading *reading, uint64_t string, char *text, size_t max_bytes)
{
        uint16_t units[FUNCTION_FILE_MAX_BYTES];
        size_t n_bytes = 0;

        int n_units = v8_string_read(reading, string, 0, units, (uint32_t)MIN(max_bytes, ELEMENTSOF(units)));
        for (int i = 0; i < n_units && n_bytes + 4 < max_bytes; i++) {
                uint32_t character = units[i];

                if (character >> 10 == 0x36 && i + 1 < n_units && units[i + 1] >> 10 == 0x37)
                        character = 0x10000 + ((character & 0x3ff) << 10) + (units[++i] & 0x3ffU);
                n_bytes += put_utf8(text + n_bytes, character >> 11 == 0x1b || character == 0 ? 0xfffd : character);
        }
        text[n_bytes] = '\0';
        return n_units == -ENODATA ? 0 : MIN(n_units, 0);
}

/* A function that has run has a ScopeInfo. After its variables come those of these that it has: its name and a
 * number, the name that V8 has inferred, and in older versions its start and end. */
static int read_scope_info(struct v8_reading *reading, uint64_t pointer, struct description *description)
{
        bool has_leading_positions = reading->v8->version->has_leading_positions;
        struct v8_object scope;
        uint64_t words[5] = { 0 };

        int r = v8_object_read(reading, pointer, reading->v8->scope_info_type, &scope);
        if (r < 0)
                return r;

        uint32_t flags = v8_word32(&scope, SCOPE_FLAGS + (has_leading_positions ? 0 : 4));
        uint64_t n_locals = v8_smi(v8_word(&scope, SCOPE_N_LOCALS));
        uint64_t n_skipped = (has_leading_positions ? 2 : 0) + (n_locals < SCOPE_MANY_LOCALS ? n_locals : 1) +
                             n_locals + (flags & SCOPE_HAS_CLASS_VARIABLE ? 1 : 0);
        size_t inferred_at = flags & SCOPE_HAS_NAME ? 2 : 0;
        size_t positions_at = inferred_at + (flags & SCOPE_HAS_INFERRED_NAME ? 1 : 0);

        r = target_read(reading->target, scope.address + SCOPE_VARIABLE_PART + 8 * n_skipped, words,
                        8 * (positions_at + (has_leading_positions ? 0 : 2)));
        if (r >= 0 && flags & SCOPE_HAS_NAME)
                r = read_text(reading, words[0], description->name, sizeof(description->name));
        if (r >= 0 && !description->name[0] && flags & SCOPE_HAS_INFERRED_NAME)
                r = read_text(reading, words[inferred_at], description->name, sizeof(description->name));

        const uint64_t *positions =
                has_leading_positions ? &scope.words[SCOPE_VARIABLE_PART / 8] : &words[positions_at];
        description->start = v8_smi(positions[0]);
        description->end = v8_smi(positions[1]);
        return r;
}

static int describe(struct v8_reading *reading, struct v8_function_id id, struct description *ret)
{
        const struct v8_version *version = reading->v8->version;
        struct v8_object script, shared;

        memset(ret, 0, sizeof(*ret));
        int r = v8_script_find(reading, id.script, &script);
        r = r ?: read_text(reading, v8_word(&script, SCRIPT_NAME), ret->file, sizeof(ret->file));
        if (r < 0)
                return r;

        /* A script's own function is collected as soon as it has run. */
        ret->end = id.script.source_length;
        ret->is_top_level = id.id == 0;
        if (ret->is_top_level)
                return 0;

        r = v8_shared_find(reading, &script, id.id, &shared);
        if (r < 0)
                return r;
        ret->is_top_level =
                SYNTAX_KIND(v8_word32(&shared, version->offsets.shared_function_id - 4U)) == SYNTAX_WRAPPED;
        return ret->is_top_level ? 0 : read_scope_info(reading, v8_word(&shared, version->shared_name), ret);
}

/* An ECMAScript module is named by its URL. That of "data:" is the source itself, and a query may be anything. */
static void url_to_file(char *name)
{
        if (startswith(name, "data:"))
                name[strlen("data:")] = '\0';
        if (!strstr(name, "://"))
                return;
        name[strcspn(name, "?#")] = '\0';

        const char *from = startswith(name, "file://");
        if (!from)
                return;
        for (; *from; from++) {
                bool is_escaped = *from == '%' && isxdigit((uint8_t)from[1]) && isxdigit((uint8_t)from[2]);

                *name++ = is_escaped ? (char)strtoul((char[]){ from[1], from[2], '\0' }, NULL, 16) : *from;
                from += is_escaped ? 2 : 0;
        }
        *name = '\0';
}

static const char *last_component(const char *start, const char *end)
{
        const char *slash = memrchr(start, '/', (size_t)(end - start));

        return slash ? slash + 1 : start;
}

/* What require() would be given for a package's file or one of Node.js's, and else the file's own name. Returns the
 * length. */
static int find_module(const char *file, const char **ret)
{
        static const char *const extensions[] = { ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts" };
        const char *start = startswith(file, "node:"), *end = file + strlen(file);

        if (!*file || streq(file, "data:")) {
                *ret = *file ? "(data)" : "(eval)";
                return (int)strlen(*ret);
        }
        for (size_t i = 0; i < ELEMENTSOF(extensions); i++)
                end = endswith(file, extensions[i]) ?: end;
        for (const char *found = file; (found = strstr(found, "/node_modules/")); found++)
                start = found + strlen("/node_modules/");
        if (!start) {
                start = last_component(file, end);
                if (start > file + 1 && startswith(start, "index") == end)
                        start = last_component(file, start - 1);
        }
        *ret = start;
        return (int)(end - start);
}

static uint32_t add_function(struct chain *chain, struct description *description, uint32_t start_line)
{
        char name[FUNCTION_FILE_MAX_BYTES + FUNCTION_NAME_MAX_BYTES];
        const char *module;

        url_to_file(description->file);
        int module_bytes = find_module(description->file, &module);
        if (description->is_top_level || description->name[0])
                snprintf(name, sizeof(name), "%.*s:%s", module_bytes, module,
                         description->is_top_level ? "(top level)" : description->name);
        else
                snprintf(name, sizeof(name), "%.*s:(anonymous):%u", module_bytes, module, start_line);
        return chain_function(chain, name, description->file, start_line);
}

const struct v8_function *v8_function_get(struct v8_reading *reading, struct v8_function_id id)
{
        uint64_t key = v8_key(V8_CACHED_FUNCTION, reading->isolate_key ^ (uint64_t)id.script.source_length << 32,
                              id.script.id, id.id);
        struct description description, again;
        uint32_t start_line;

        struct v8_function *function = target_cache_find(reading->target, key);
        if (function)
                return function;

        /* Between two reads, the collector may move a string and put another in its place. */
        if (describe(reading, id, &description) < 0 || describe(reading, id, &again) < 0 ||
            memcmp(&description, &again, offsetof(struct description, is_top_level)) != 0 ||
            v8_script_line(reading, id.script, description.start, &start_line) < 0)
                return NULL;

        uint32_t number = add_function(reading->chain, &description, start_line);
        function = target_cache_add(reading->target, key, sizeof(*function));
        if (function)
                *function = (struct v8_function){ id, key, number, description.start, description.end };
        return function;
}

int v8_function_identify(struct v8_reading *reading, uint64_t pointer, struct v8_function_id *ret)
{
        const struct v8_layout *layout = &reading->v8->layout;
        struct v8_object shared, script, source;

        int r = v8_object_read(reading, pointer, layout->shared_type, &shared);
        r = r ?: v8_object_read_any(reading, v8_word(&shared, layout->offsets.shared_script), &script);
        if (r == 0 && script.type == layout->debug_info_type)
                r = v8_object_read_any(reading, v8_word(&script, V8_DEBUG_INFO_SCRIPT), &script);
        r = r ?: script.type == layout->script_type ? 0 : -ESTALE;
        r = r ?: v8_object_read_any(reading, v8_word(&script, V8_SCRIPT_SOURCE), &source);
        if (r == 0)
                *ret = (struct v8_function_id){
                        { v8_smi(v8_word(&script, V8_SCRIPT_ID)), v8_word32(&source, V8_STRING_LENGTH) },
                        v8_word32(&shared, layout->offsets.shared_function_id),
                };
        return r;
}

void v8_function_add_frame(struct v8_reading *reading, const struct v8_function *function, uint32_t position)
{
        uint32_t line = 0;

        if (function && position >= function->start && position <= function->end &&
            v8_script_line(reading, function->id.script, position, &line) < 0)
                line = 0;
        chain_add_function(reading->chain, function ? function->number : FUNCTION_UNKNOWN, line);
}
