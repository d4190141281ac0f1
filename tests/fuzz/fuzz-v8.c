/* Takes any bytes as the memory and the samples of a process that runs V8. */
#include "fuzz.h"
#include "transcript.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        return transcript_replay(RUNTIME_V8, data, n_bytes);
}
