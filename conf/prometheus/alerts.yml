# Alerts on the output of "perfrec metrics". Name this file under rule_files in prometheus.yml.
groups:
  - name: perfrecd
    rules:
      - alert: PerfrecDown
        expr: perfrec_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: perfrecd does not answer. See its log.

      # node_exporter goes on serving the last textfile, however old.
      - alert: PerfrecMetricsStale
        expr: time() - perfrec_metrics_timestamp_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The textfile is no longer renewed. See perfrec-metrics.timer.

      - alert: PerfrecRecordingFailing
        expr: perfrec_recording_state{state="failing"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A recording cannot write to its disk. See perfrec status.

      # The kinds that are left out have rules of their own.
      - alert: PerfrecWarning
        expr: perfrec_warnings{kind!~"write_failing|samples_lost|trigger_failing"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Something has been costing history or names for 15 minutes. perfrec status says what.

      - alert: PerfrecRecordingPaused
        expr: perfrec_recording_state{state="paused"} == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A recording has been paused for an hour. See perfrec resume.

      - alert: PerfrecLosingSamples
        expr: >-
          sum without (cause) (rate(perfrec_lost_samples_total[10m]))
          / (sum without (cause) (rate(perfrec_lost_samples_total[10m])) + rate(perfrec_samples_total[10m]))
          > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the samples are lost. perfrec status gives the cause.

      - alert: PerfrecLagging
        expr: perfrec_lag_seconds > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The recorder is over 10 seconds behind.

      - alert: PerfrecStacksIncomplete
        expr: >-
          sum without (outcome) (rate(perfrec_stacks_total{outcome="complete"}[30m]))
          / sum without (outcome) (rate(perfrec_stacks_total[30m]))
          < 0.8
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Under 80% of the unwound stacks are complete. perfrec status gives the cause.

      - alert: PerfrecSymbolsFailing
        expr: increase(perfrec_symbol_files_total{outcome="failed"}[30m]) > 0
        labels: {severity: info}
        annotations:
          summary: The names of some binaries could not be stored. See the log.

      - alert: PerfrecTriggerFailing
        expr: increase(perfrec_trigger_captures_total{outcome="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A trigger fired, and its capture could not be saved.

      - alert: PerfrecTriggerBlind
        expr: perfrec_trigger_blind == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: A trigger cannot check its thresholds. See perfrec status.

      - alert: PerfrecShipStatusUnreadable
        expr: perfrec_ship_status_readable == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The status of the shipper cannot be read. perfrec metrics says why.

      # The backlog of a dead shipper stands still, so the next rule may never notice it.
      - alert: PerfrecShipperSilent
        expr: time() - perfrec_ship_status_timestamp_seconds > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The shipper has not reported for an hour.

      - alert: PerfrecShipBacklog
        expr: time() - (perfrec_ship_backlog_oldest_timestamp_seconds > 0) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A file has waited over an hour to be sent. See the log of the shipper.

      - alert: PerfrecDeletedUnsent
        expr: increase(perfrec_ship_deleted_unsent_files_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Files were deleted before they were sent. Fix shipping, or raise keep.
