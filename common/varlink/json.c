#include <perfrec/buffer.h>
#include <perfrec/json.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

json_object *json_text(const char *text)
{
        size_t n_bytes = (strlen(text) + 1) * sizeof("\\xNN");
        _cleanup_free_ char *escaped = malloc(n_bytes);

        return escaped ? json_object_new_string(text_escape(text, escaped, n_bytes)) : NULL;
}

void json_quote(struct buffer *target, const char *printable, bool for_html)
{
        buffer_append(target, "\"", 1);
        for (const char *rest = printable; *rest; rest += *rest != '\0') {
                size_t n_plain = strcspn(rest, for_html ? "\"\\<" : "\"\\");

                buffer_append(target, rest, n_plain);
                rest += n_plain;
                if (*rest == '<')
                        buffer_append(target, "\\u003c", strlen("\\u003c"));
                else if (*rest)
                        buffer_append(target, (char[]){ '\\', *rest }, 2);
        }
        buffer_append(target, "\"", 1);
}

json_object *json_set(json_object *object, const char *key, json_object *value)
{
        if (object && json_object_object_add(object, key, value) == 0)
                return value;
        json_object_put(value);
        return NULL;
}

json_object *json_append(json_object *array, json_object *value)
{
        if (array && value && json_object_array_add(array, value) == 0)
                return value;
        json_object_put(value);
        return NULL;
}

void json_set_text(json_object *object, const char *key, const char *text)
{
        json_set(object, key, text ? json_text(text) : NULL);
}

void json_set_path(json_object *object, const char *key, const char *path)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        for (; *path; path++)
                buffer_append(&text, *path == '\\' ? "\\x5c" : path, *path == '\\' ? 4 : 1);
        buffer_append_zeroes(&text, 1);
        json_set_text(object, key, text.failed ? NULL : (const char *)text.data);
}

char *json_get_path(json_object *object, const char *key)
{
        const char *text = json_get_text(object, key);
        char *path = calloc(strlen(text) + 1, 1);

        for (char *next = path; path && *text; next++)
                if (startswith(text, "\\x") && text[2] && text[3]) {
                        *next = (char)strtoul((char[]){ text[2], text[3], '\0' }, NULL, 16);
                        text += 4;
                } else
                        *next = *text++;
        return path;
}

void json_set_u64(json_object *object, const char *key, uint64_t value)
{
        json_set(object, key, json_object_new_uint64(value));
}

void json_set_bool(json_object *object, const char *key, bool value)
{
        json_set(object, key, json_object_new_boolean(value));
}

void json_set_decimal(json_object *object, const char *key, double value)
{
        char text[64];

        snprintf(text, sizeof(text), "%.3f", value);
        json_set(object, key, json_object_new_double_s(value, text));
}

void json_set_time(json_object *object, const char *key, uint64_t wall_ns)
{
        json_set_text(object, key, wall_ns > 0 ? FORMAT_INSTANT(wall_ns) : NULL);
}

static int read_field(json_object *object, const char *key, json_type type, json_object **ret, struct error *error)
{
        *ret = json_object_object_get(object, key);
        if (*ret && !json_object_is_type(*ret, type))
                return error_set(error, -EINVAL, "'%s' must be of type %s", key, json_type_to_name(type));
        return *ret != NULL;
}

static bool is_c_string(json_object *value)
{
        return json_object_is_type(value, json_type_string) &&
               strlen(json_object_get_string(value)) == (size_t)json_object_get_string_len(value);
}

int json_read_text(json_object *object, const char *key, const char **ret, struct error *error)
{
        json_object *value;

        int r = read_field(object, key, json_type_string, &value, error);
        if (r <= 0)
                return r;
        if (!is_c_string(value))
                return error_set(error, -EINVAL, "'%s' contains a NUL", key);
        *ret = json_object_get_string(value);
        return 1;
}

int json_read_texts(json_object *object, const char *key, struct strings *list, struct error *error)
{
        json_object *array;

        int r = read_field(object, key, json_type_array, &array, error);
        for (size_t i = 0; r > 0 && i < json_object_array_length(array); i++) {
                json_object *value = json_object_array_get_idx(array, i);

                if (!is_c_string(value))
                        return error_set(error, -EINVAL, "'%s' must hold only strings, without NULs", key);
                if (strings_add(list, json_object_get_string(value)) < 0)
                        return error_no_memory(error);
        }
        return r;
}

int json_read_u64(json_object *object, const char *key, uint64_t *ret, struct error *error)
{
        json_object *value;

        int r = read_field(object, key, json_type_int, &value, error);
        if (r <= 0)
                return r;
        if (json_object_get_int64(value) < 0)
                return error_set(error, -EINVAL, "'%s' must not be negative", key);
        *ret = json_object_get_uint64(value);
        return 1;
}

int json_read_bool(json_object *object, const char *key, bool *ret, struct error *error)
{
        json_object *value;

        int r = read_field(object, key, json_type_boolean, &value, error);
        if (r > 0)
                *ret = json_object_get_boolean(value);
        return r;
}

const char *json_get_text(json_object *object, const char *key)
{
        const char *text = "";
        struct error ignored;

        (void)json_read_text(object, key, &text, &ignored);
        return text;
}

uint64_t json_get_u64(json_object *object, const char *key)
{
        uint64_t value = 0;
        struct error ignored;

        (void)json_read_u64(object, key, &value, &ignored);
        return value;
}

bool json_get_bool(json_object *object, const char *key)
{
        bool value = false;
        struct error ignored;

        (void)json_read_bool(object, key, &value, &ignored);
        return value;
}

json_object *json_element(json_object *array, size_t index)
{
        return json_object_is_type(array, json_type_array) ? json_object_array_get_idx(array, index) : NULL;
}

void json_print(json_object *value)
{
        puts(json_object_to_json_string_ext(value, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                           JSON_C_TO_STRING_NOSLASHESCAPE)
                     ?: "null");
}
