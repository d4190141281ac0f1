/* The staging folder: a tree of links and files in a batch's scratch folder, laid out as the remote is, which
 * rclone sends at one go. A link holds nothing back from retention. */
#pragma once

#include "ship/target.h"

/* Makes a file's object at staging_path(), and says its name. Returns 1, or 0 after setting the outcome. */
typedef int staging_fill_function(const struct ship_batch *batch, struct ship_file *file,
                                  char object[static PATH_MAX], struct error *error);

/* Creates the folders above it. */
int staging_path(const struct ship_batch *batch, const char *object, char path[static PATH_MAX],
                 struct error *error);
/* No object is ever seen half written. */
int staging_send(struct ship_batch *batch, staging_fill_function *fill, struct error *error);
