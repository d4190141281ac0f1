/* Untrusted text in JSON. For a terminal, see TEXT_ESCAPED(). */
#pragma once

#include <json.h>

/* A string as text_escape() gives it, but whole, and so always valid UTF-8. NULL, which is JSON's null, for NULL
 * and without memory. */
struct json_object *json_text_new(const char *text);
