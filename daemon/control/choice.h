/* The parameter "recordings": a list of names, which stands for all when it is empty. Captures are never meant. */
#pragma once

#include "recording/roster.h"
#include <perfrec/json.h>

typedef int recording_action(struct recording *recording, struct error *error);

/* -ENOENT if a name is unknown. */
int choice_read(const struct roster *roster, json_object *parameters, struct strings *names, struct error *error);
bool choice_includes(const struct strings *names, const struct recording *recording);
/* Tries each, and returns the last failure. */
int choice_apply(const struct roster *roster, const struct strings *names, recording_action *act,
                 struct error *error);
