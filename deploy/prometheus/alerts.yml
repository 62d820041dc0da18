# Alerts for Siding. Test a change with: promtool test rules alerts.test.yml
#
# A route is (namespace, group, topic); outside Kubernetes the namespace is simply absent.
# Gauges are joined with max, not sum: several instances may export the same partition or DLQ.
groups:
  - name: siding
    rules:
      # One series a route, also during a rollout that changes its owner.
      - record: siding:route_owner
        expr: topk by (namespace, group, topic) (1, max by (namespace, group, topic, owner) (siding_route_info))

      # No instance is running the route. That has an alert of its own, and explains lag and late retries.
      - record: siding:route_halted
        expr: max by (namespace, group, topic) (siding_route_state{state="running"}) == 0

      # Without the instance, so that a partition keeps its history when it moves.
      - record: siding:partition_lag_seconds
        expr: max by (namespace, group, topic, partition) (siding_partition_lag_seconds)

      - alert: SidingPartitionStuck
        expr: |
          (
            siding:partition_lag_seconds > 300
            and deriv(siding:partition_lag_seconds[5m]) > 0
            unless on (namespace, group, topic) siding:route_halted
          ) * on (namespace, group, topic) group_left (owner) siding:route_owner
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: partition {{ $labels.partition }} is {{ $value | humanizeDuration }} behind and not catching up'
          runbook_url: docs/runbook.md#sidingpartitionstuck

      - alert: SidingRetriesOverdue
        expr: |
          (
            max by (namespace, group, topic, queue) (siding_retry_overdue_seconds) > 120
            unless on (namespace, group, topic) siding:route_halted
          ) * on (namespace, group, topic) group_left (owner) siding:route_owner
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: retries in {{ $labels.queue }} are {{ $value | humanizeDuration }} late'
          runbook_url: docs/runbook.md#sidingretriesoverdue

      # With the default tiers, one bad record locks its key for about 20 minutes.
      - alert: SidingKeyStuck
        expr: |
          (
            max by (namespace, group, topic, partition) (siding_waiting_oldest_seconds) > 1800
            unless on (namespace, group, topic) siding:route_halted
          ) * on (namespace, group, topic) group_left (owner) siding:route_owner
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: in partition {{ $labels.partition }}, a record has waited {{ $value | humanizeDuration }} behind its key'
          runbook_url: docs/runbook.md#sidingkeystuck

      # A route without a handler sees only failures, so the last line leaves it out.
      - alert: SidingRetryShareHigh
        expr: |
          (
            sum by (namespace, group, topic) (rate(siding_deliveries_total{kind="retry"}[10m]))
              / sum by (namespace, group, topic) (rate(siding_deliveries_total[10m])) > 0.15
            and sum by (namespace, group, topic) (increase(siding_deliveries_total{kind="retry"}[10m])) >= 20
            and sum by (namespace, group, topic) (siding_handler_seconds_count) > 0
          ) * on (namespace, group, topic) group_left (owner) siding:route_owner
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: retries are {{ $value | humanizePercentage }} of the deliveries'
          runbook_url: docs/runbook.md#sidingretrysharehigh

      # The default tiers give four attempts.
      - alert: SidingAttemptsOutlier
        expr: |
          (
            max by (namespace, group, topic) (siding_attempts_max) > 4
            unless max by (namespace, group, topic) (siding_attempts_max)
              < 3 * sum by (namespace, group, topic) (rate(siding_attempts_sum[15m]))
                  / sum by (namespace, group, topic) (rate(siding_attempts_count[15m]))
          ) * on (namespace, group, topic) group_left (owner) siding:route_owner
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: a record is at attempt {{ $value }}, far above the others'
          runbook_url: docs/runbook.md#sidingattemptsoutlier

      - alert: SidingRouteHeld
        expr: |
          (max by (namespace, group, topic) (siding_route_state{state="held"}) == 1)
          * on (namespace, group, topic) group_left (owner) siding:route_owner
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: the handler fails every record, so the route holds'
          runbook_url: docs/runbook.md#sidingrouteheld

      - alert: SidingRouteUnreachable
        expr: |
          (max by (namespace, group, topic) (siding_route_state{state="unreachable"}) == 1)
          * on (namespace, group, topic) group_left (owner) siding:route_owner
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: an instance cannot reach its handler or schema registry'
          runbook_url: docs/runbook.md#sidingrouteunreachable

      - alert: SidingRouteStopped
        expr: |
          (max by (namespace, group, topic) (siding_route_state{state="stopped"}) == 1)
          * on (namespace, group, topic) group_left (owner) siding:route_owner
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: an instance has stopped the route; siding status or its log says why'
          runbook_url: docs/runbook.md#sidingroutestopped

      - alert: SidingRoutePaused
        expr: |
          (max by (namespace, group, topic) (siding_route_state{state="paused"}) == 1)
          * on (namespace, group, topic) group_left (owner) siding:route_owner
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: paused for over an hour'
          runbook_url: docs/runbook.md#sidingroutepaused

      # A scheduler has a state only while it is stopped, so one that runs on alone does not hide this.
      - alert: SidingRouteGone
        expr: |
          max by (namespace, group, topic, owner) (last_over_time(siding_route_info[6h]))
          unless on (namespace, group, topic) siding_route_state
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: no instance runs this route any more'
          runbook_url: docs/runbook.md#sidingroutegone

      # An instance that waits for Kafka passes both probes.
      - alert: SidingLagUnknown
        expr: |
          (
            group by (namespace, group, topic) (siding_route_state)
            unless on (namespace, group, topic) siding_partition_lag
          ) * on (namespace, group, topic) group_left (owner) siding:route_owner
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: instances run, but none has a partition or an answer from Kafka'
          runbook_url: docs/runbook.md#sidinglagunknown

      - alert: SidingKafkaSilent
        expr: |
          (max by (namespace, group, topic) (siding_kafka_silent_seconds) > 180)
            * on (namespace, group, topic) group_left (owner) siding:route_owner
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: an instance has had no answer from Kafka for {{ $value | humanizeDuration }}'
          runbook_url: docs/runbook.md#sidingkafkasilent

      - alert: SidingDeadLettersArriving
        expr: |
          (sum by (namespace, group, topic) (increase(siding_dead_letters_total[15m])) >= 10)
          * on (namespace, group, topic) group_left (owner) siding:route_owner
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: {{ $value | printf "%.0f" }} dead letters in 15 minutes'
          runbook_url: docs/runbook.md#sidingdeadlettersarriving

      - alert: SidingDeadLettersOld
        expr: |
          (max by (namespace, group, topic) (siding_dlq_oldest_seconds) > 86400)
          * on (namespace, group, topic) group_left (owner) siding:route_owner
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: a dead letter has been pending for {{ $value | humanizeDuration }}'
          runbook_url: docs/runbook.md#sidingdeadlettersold

      - alert: SidingDeadLettersMostlyTimeouts
        expr: |
          (
            sum by (namespace, group, topic) (increase(siding_dead_letters_total{cause="timeout"}[1h]))
              / sum by (namespace, group, topic) (increase(siding_dead_letters_total[1h])) > 0.5
            and sum by (namespace, group, topic) (increase(siding_dead_letters_total{cause="timeout"}[1h])) >= 5
          ) * on (namespace, group, topic) group_left (owner) siding:route_owner
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: {{ $value | humanizePercentage }} of the dead letters are timeouts; check handler.timeout'
          runbook_url: docs/runbook.md#sidingdeadlettersmostlytimeouts

      # The next three counters may be above 0 when first scraped, which increase() alone would miss.
      - alert: SidingForwardErrors
        expr: |
          (
            sum by (namespace, group, topic, error) (
              siding_forward_errors_total > 0 unless last_over_time(siding_forward_errors_total[5m] offset 15m)
              or increase(siding_forward_errors_total[15m])
            ) > 0
          ) * on (namespace, group, topic) group_left (owner) siding:route_owner
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: Kafka refuses copies with {{ $labels.error }}'
          runbook_url: docs/runbook.md#sidingforwarderrors

      - alert: SidingRecordsLost
        expr: |
          (
            sum by (namespace, group, topic, queue) (
              siding_lost_records_total > 0 unless last_over_time(siding_lost_records_total[5m] offset 15m)
              or increase(siding_lost_records_total[15m])
            ) > 0
          ) * on (namespace, group, topic) group_left (owner) siding:route_owner
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: records in {{ $labels.queue }} were deleted before they were read'
          runbook_url: docs/runbook.md#sidingrecordslost

      - alert: SidingHandlerCrashes
        expr: |
          (
            sum by (namespace, group, topic) (
              siding_crashes_total > 0 unless last_over_time(siding_crashes_total[5m] offset 15m)
              or increase(siding_crashes_total[15m])
            ) > 0
          ) * on (namespace, group, topic) group_left (owner) siding:route_owner
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }}:{{ $labels.group }}: a record has killed the handler'
          runbook_url: docs/runbook.md#sidinghandlercrashes
