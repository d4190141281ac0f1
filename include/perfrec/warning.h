/* What can be costing history or names while the daemon runs. The names are part of its status and its metrics. */
#pragma once

enum warning_kind {
        WARNING_KEEP_FREE,
        WARNING_WRITE_FAILING,
        WARNING_SYNC_FAILING,
        WARNING_SAMPLES_LOST,
        WARNING_SIDE_BAND_LOST,
        WARNING_THROTTLED,
        WARNING_RATE_LOWERED,
        WARNING_SYMBOLS_NOT_STORED,
        WARNING_SYMBOLS_EVICTED,
        WARNING_KERNEL_SYMBOLS,
        WARNING_HELPER_MISSING,
        WARNING_TRIGGER_FAILING,
        WARNING_LANGUAGE_FRAMES,
        WARNING_KINDS,
};

static const char *const warning_kind_names[WARNING_KINDS] = {
        [WARNING_KEEP_FREE] = "keep_free",
        [WARNING_WRITE_FAILING] = "write_failing",
        [WARNING_SYNC_FAILING] = "sync_failing",
        [WARNING_SAMPLES_LOST] = "samples_lost",
        [WARNING_SIDE_BAND_LOST] = "side_band_lost",
        [WARNING_THROTTLED] = "throttled",
        [WARNING_RATE_LOWERED] = "rate_lowered",
        [WARNING_SYMBOLS_NOT_STORED] = "symbols_not_stored",
        [WARNING_SYMBOLS_EVICTED] = "symbols_evicted",
        [WARNING_KERNEL_SYMBOLS] = "kernel_symbols",
        [WARNING_HELPER_MISSING] = "helper_missing",
        [WARNING_TRIGGER_FAILING] = "trigger_failing",
        [WARNING_LANGUAGE_FRAMES] = "language_frames",
};
