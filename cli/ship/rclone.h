/* Runs rclone, with no shell between. */
#pragma once

#include "ship/config.h"

#include <perfrec/buffer.h>

/* The words end with NULL. The output may be NULL; it gets an uncounted NUL. An error quotes rclone's last words,
 * less any secret of its configuration. */
int rclone_run(const struct ship_config *config, const char *const *words, struct buffer *output,
               struct error *error);
