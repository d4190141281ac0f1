/* All that describes the data: the header, attrs, ids and features, or the records that stand for them in a pipe.
 */
#pragma once

#include "stream.h"

#include <perfrec/reader.h>

/* Fills in the file, and points the stream, which has only its descriptor, at the data. The first damage that
 * leaves the data readable is described in feature_damage, and is no failure. */
int head_read(struct stream *stream, struct reader_file *file, struct error *feature_damage, struct error *error);
