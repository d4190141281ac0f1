/* Has perfrecd-spikes say what grew in an incident, since naming functions takes parsing ELF files. */
#pragma once

#include "trigger/protocol.h"

#include <perfrec/replay.h>

/* It blocks for some seconds at most. The text is a sentence, also after a failure, or empty if the recording does
 * not tell CPU time. Returns the CPU time that the helper took. */
uint64_t growth_describe(const struct spikes_request *request, struct replay_part part, const char *symbols_path,
                         char ret_text[static SPIKES_TEXT_BYTES]);
