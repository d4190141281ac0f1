"""perfrecd and perf record, measured in turn on the same workloads."""
