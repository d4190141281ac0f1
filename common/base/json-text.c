#include <perfrec/json-text.h>
#include <perfrec/text.h>

struct json_object *json_text_new(const char *text)
{
        if (!text)
                return NULL;

        size_t n_bytes = (strlen(text) + 1) * sizeof("\\xNN");
        _cleanup_free_ char *escaped = malloc(n_bytes);
        return escaped ? json_object_new_string(text_escape(text, escaped, n_bytes)) : NULL;
}
