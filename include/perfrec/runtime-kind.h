/* Apart from runtime.h, since the BPF program has no C library. */
#pragma once

enum runtime_kind {
        RUNTIME_NONE,
        RUNTIME_PYTHON,
        RUNTIME_HOTSPOT,
        RUNTIME_V8,
        RUNTIME_KINDS,
};
