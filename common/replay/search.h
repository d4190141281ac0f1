/* Between the list of inputs and the search of a folder. None of these puts the list in order. */
#pragma once

#include <perfrec/inputs.h>

/* Retention deletes the oldest files first, and these are found first. */
#define HELD_MAX 128U

/* Takes an input that has its path and head, as the part after so many steps of the wall clock. The descriptor may
 * be -1 for a closed file. Returns 1 if another part follows. */
int inputs_append_part(struct inputs *inputs, struct input *head, int fd, const struct selection *selection,
                       bool must_hold, uint32_t n_steps, struct error *error);
int inputs_search_folder(struct inputs *inputs, const char *folder, const struct selection *selection,
                         struct error *error);

/* Adds an open file, unless the selection rules it out. One that has no path to open it by must be held. */
int inputs_append(struct inputs *inputs, int fd, const char *path, const struct selection *selection,
                  bool must_hold, struct error *error);
/* Widens the time that the files are known to cover. */
void inputs_note_covered(struct inputs *inputs, uint64_t wall_ns);
/* Adds to one of the lists of what the selection ruled out, while there is room. The name may be NULL. */
void inputs_note_other(struct strings *others, const char *name);
