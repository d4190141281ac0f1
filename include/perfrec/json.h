/* Conveniences on top of json-c. */
#pragma once

#include <json-c/json.h>
#include <perfrec/buffer.h>
#include <perfrec/error.h>
#include <perfrec/strings.h>

DEFINE_CLEANUP(json_object *, json_object_put)
#define _cleanup_json_ _cleanup_(json_object_putp)

/* A string that is valid JSON whatever the bytes: control characters and invalid UTF-8 become \xNN. */
json_object *json_text(const char *text);

/* For output that is too large for json-c. Appends a text that text_escape() has made, as a string. It has no '<'
 * if that is asked for, so that it cannot end a script element or begin a comment in one. */
void json_quote(struct buffer *target, const char *printable, bool for_html);

/* These take the value. They return it, so that it can be filled. Without memory they return NULL, which each of
 * them takes for a container that ignores what it is given. */
json_object *json_set(json_object *object, const char *key, json_object *value);
json_object *json_append(json_object *array, json_object *value);

void json_set_text(json_object *object, const char *key, const char *text); /* NULL gives null */
/* As a text whose backslashes are \x5c too, so that json_get_path() gives the very bytes back. */
void json_set_path(json_object *object, const char *key, const char *path);
void json_set_u64(json_object *object, const char *key, uint64_t value);
void json_set_bool(json_object *object, const char *key, bool value);
void json_set_decimal(json_object *object, const char *key, double value); /* to three places */
/* RFC 3339 in UTC. 0 gives null. */
void json_set_time(json_object *object, const char *key, uint64_t wall_ns);

/* For what we wrote ourselves. A field that is missing or of another type gives "", 0 or false. */
const char *json_get_text(json_object *object, const char *key);
char *json_get_path(json_object *object, const char *key); /* to be freed; NULL without memory */
uint64_t json_get_u64(json_object *object, const char *key);
bool json_get_bool(json_object *object, const char *key);

/* For what others wrote. 0 if the field is missing or null, which leaves the result alone; 1 if it is there; and
 * -EINVAL if it has the wrong type. */
int json_read_text(json_object *object, const char *key, const char **ret, struct error *error);
int json_read_texts(json_object *object, const char *key, struct strings *list, struct error *error);
int json_read_u64(json_object *object, const char *key, uint64_t *ret, struct error *error);
int json_read_bool(json_object *object, const char *key, bool *ret, struct error *error);

/* An element of an array, or NULL past its end and for anything but an array. */
json_object *json_element(json_object *array, size_t index);
#define JSON_FOREACH(element, array)                                                                               \
        for (size_t element##_index = 0, element##_go = 1; element##_go; element##_go = 0)                         \
                for (json_object * element; (element = json_element(array, element##_index)); element##_index++)

/* To standard output, indented. */
void json_print(json_object *value);
