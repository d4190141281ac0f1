/* Takes any bytes as the memory and the samples of a process that runs CPython. */
#include "fuzz.h"
#include "transcript.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        return transcript_replay(RUNTIME_PYTHON, data, n_bytes);
}
