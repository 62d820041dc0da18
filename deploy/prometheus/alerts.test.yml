# promtool test rules alerts.test.yml
# Each case lists everything that fires, so it also shows that the other alerts stay silent.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one stuck partition fires, though the total lag is small and another is working off a backlog
    interval: 1m
    input_series:
      - &route {series: 'siding_route_info{group="g",topic="t",owner="pay",instance="a"}', values: 1+0x90}
      - &running {series: 'siding_route_state{group="g",topic="t",state="running",instance="a"}', values: 1+0x90}
      - &lag {series: 'siding_partition_lag{group="g",topic="t",partition="0",instance="a"}', values: 0+0x90}
      - {series: 'siding_partition_lag_seconds{group="g",topic="t",partition="0",instance="a"}', values: 0+0x30}
      - {series: 'siding_partition_lag_seconds{group="g",topic="t",partition="1",instance="a"}', values: 0+60x30}
      - {series: 'siding_partition_lag_seconds{group="g",topic="t",partition="2",instance="a"}', values: 9000-100x30}
      # An instance that is out of its group exports the same partition.
      - {series: 'siding_partition_lag_seconds{group="g",topic="t",partition="1",instance="b"}', values: 0+60x30}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, owner) (ALERTS{alertstate="firing"})', eval_time: 9m}
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="SidingPartitionStuck",owner="pay"}', value: 1}]
    alert_rule_test:
      - alertname: SidingPartitionStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: {group: g, topic: t, partition: "1", owner: pay, severity: critical}
            exp_annotations:
              summary: "t:g: partition 1 is 12m 0s behind and not catching up"
              runbook_url: docs/runbook.md#sidingpartitionstuck

  - name: a key that waits longer than one record's whole ladder fires
    interval: 1m
    input_series:
      - *route
      - *running
      - *lag
      - {series: 'siding_waiting_oldest_seconds{group="g",topic="t",partition="0",instance="a"}', values: 0+60x19 0+0x40}
      - {series: 'siding_waiting_oldest_seconds{group="g",topic="t",partition="1",instance="a"}', values: 0+60x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m}
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="SidingKeyStuck",owner="pay"}', value: 1}]

  - name: a route without an owner fires too
    interval: 1m
    input_series:
      - {series: 'siding_route_info{group="g",topic="t"}', values: 1+0x30}
      - {series: 'siding_partition_lag_seconds{group="g",topic="t",partition="0",instance="a"}', values: 0+60x30}
      - *running
      - *lag
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="SidingPartitionStuck"}', value: 1}]

  - name: an outage seen by two instances is one alert, and explains the lag and the late retries
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_route_info{group="g",topic="t",owner="pay",instance="b"}', values: 1+0x30}
      - {series: 'siding_route_state{group="g",topic="t",state="running",instance="a"}', values: 0+0x30}
      - {series: 'siding_route_state{group="g",topic="t",state="running",instance="b"}', values: 0+0x30}
      - {series: 'siding_route_state{group="g",topic="t",state="unreachable",instance="a"}', values: 1+0x90}
      - {series: 'siding_route_state{group="g",topic="t",state="unreachable",instance="b"}', values: 1+0x90}
      - {series: 'siding_partition_lag_seconds{group="g",topic="t",partition="0",instance="a"}', values: 0+60x30}
      - {series: 'siding_partition_lag_seconds{group="g",topic="t",partition="0",instance="b"}', values: 0+60x30}
      - {series: 'siding_retry_overdue_seconds{group="g",topic="t",queue="due"}', values: 0+60x30}
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SidingRouteUnreachable",owner="pay"}', value: 1}]

  - name: a hold fires once it lasts
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_route_state{group="g",topic="t",state="held",instance="a"}', values: 0 1 0 0 1+0x10}
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="SidingRouteHeld",owner="pay"}', value: 1}]

  - name: a route that one instance has stopped fires once that lasts, though another runs it
    interval: 1m
    input_series:
      - *route
      - *running
      - {series: 'siding_route_state{group="g",topic="t",state="stopped",instance="a"}', values: 0+0x10}
      - {series: 'siding_route_state{group="g",topic="t",state="stopped",instance="b"}', values: 0 1 0 0 1 1 1 0}
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="SidingRouteStopped",owner="pay"}', value: 1}]
      - {expr: *firing, eval_time: 7m}

  - name: a forgotten pause
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_route_state{group="g",topic="t",state="paused",instance="a"}', values: 1+0x90}
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 59m}
      - expr: *firing
        eval_time: 61m
        exp_samples: [{labels: '{alertname="SidingRoutePaused",owner="pay"}', value: 1}]

  - name: the last router goes, though a scheduler stays
    interval: 1m
    input_series:
      - *lag
      - {series: 'siding_route_info{group="g",topic="t",owner="pay",instance="scheduler"}', values: 1+0x30}
      - {series: 'siding_route_state{group="g",topic="t",state="running",instance="a"}', values: 1 1 1 stale}
      - {series: 'siding_route_state{group="g",topic="t",state="running",instance="b"}', values: _ _ 1 1 1 1 1 1 1 1 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="SidingRouteGone",owner="pay"}', value: 1}]

  - name: the last instance goes
    interval: 1m
    input_series:
      - {series: 'siding_route_info{group="g",topic="t",owner="pay",instance="a"}', values: 1 1 1 stale}
      - {series: 'siding_route_state{group="g",topic="t",state="running",instance="a"}', values: 1 1 1 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: [{labels: '{alertname="SidingRouteGone",owner="pay"}', value: 1}]

  - name: an instance that never hears from Kafka
    interval: 1m
    input_series: [*route, *running]
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="SidingLagUnknown",owner="pay"}', value: 1}]

  - name: an instance that has lost Kafka, while its gauges stand still
    interval: 1m
    input_series:
      - *route
      - *running
      - *lag
      - {series: 'siding_kafka_silent_seconds{group="g",topic="t",instance="a"}', values: 0+60x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m}
      - expr: *firing
        eval_time: 4m
        exp_samples: [{labels: '{alertname="SidingKafkaSilent",owner="pay"}', value: 1}]

  - name: late retries fire once a queue, and those that only wait do not
    interval: 1m
    input_series:
      - *route
      - *running
      - {series: 'siding_retry_overdue_seconds{group="g",topic="t",queue="15m",partition="0"}', values: 0+0x30}
      - {series: 'siding_retry_overdue_seconds{group="g",topic="t",queue="due",partition="0"}', values: 0+60x30}
      - {series: 'siding_retry_overdue_seconds{group="g",topic="t",queue="due",partition="1"}', values: 0+50x30}
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="SidingRetriesOverdue",owner="pay"}', value: 1}]

  - name: retries grow to a large share of the work
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_deliveries_total{group="g",topic="t",kind="first"}', values: 0+1000x60}
      - {series: 'siding_deliveries_total{group="g",topic="t",kind="retry"}', values: 0+50x29 1500+250x30}
      - {series: 'siding_handler_seconds_count{group="g",topic="t"}', values: 0+1000x60}
      - *running
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 29m}
      - expr: *firing
        eval_time: 55m
        exp_samples: [{labels: '{alertname="SidingRetryShareHigh",owner="pay"}', value: 1}]

  - name: a few retries on a quiet route are no share to speak of
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_deliveries_total{group="g",topic="t",kind="first"}', values: 0+1x60}
      - {series: 'siding_deliveries_total{group="g",topic="t",kind="retry"}', values: 0+1x60}
      - {series: 'siding_handler_seconds_count{group="g",topic="t"}', values: 0+2x60}
      - *running
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 55m}

  - name: a route without a handler has no share
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_deliveries_total{group="g",topic="t",kind="first"}', values: 0+100x60}
      - {series: 'siding_deliveries_total{group="g",topic="t",kind="retry"}', values: 0+100x60}
      - {series: 'siding_handler_seconds_count{group="g",topic="t"}', values: 0+0x60}
      - *running
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 55m}

  - name: one record takes far more attempts than the rest
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_attempts_max{group="g",topic="t"}', values: 4+0x9 9+0x10}
      - {series: 'siding_attempts_sum{group="g",topic="t"}', values: 0+110x20}
      - {series: 'siding_attempts_count{group="g",topic="t"}', values: 0+100x20}
      - *running
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="SidingAttemptsOutlier",owner="pay"}', value: 1}]

  - name: many attempts are no outlier where all records take many
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_attempts_max{group="g",topic="t"}', values: 9+0x20}
      - {series: 'siding_attempts_sum{group="g",topic="t"}', values: 0+600x20}
      - {series: 'siding_attempts_count{group="g",topic="t"}', values: 0+100x20}
      - *running
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 12m}

  - name: a burst of dead letters fires and ends
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_dead_letters_total{group="g",topic="t",cause="rejected"}', values: 0 1+0x18 30+0x30}
      - {series: 'siding_dead_letters_total{group="g",topic="t",cause="timeout"}', values: 0+0x19 6+0x30}
      - *running
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 19m}
      - expr: *firing
        eval_time: 22m
        exp_samples: [{labels: '{alertname="SidingDeadLettersArriving",owner="pay"}', value: 1}]
      - {expr: *firing, eval_time: 40m}

  - name: dead letters that are mostly timeouts
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_dead_letters_total{group="g",topic="t",cause="rejected"}', values: 0+0x9 1+0x20}
      - {series: 'siding_dead_letters_total{group="g",topic="t",cause="timeout"}', values: 0+0x9 6+0x20}
      - *running
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SidingDeadLettersMostlyTimeouts",owner="pay"}', value: 1}]

  - name: a dead letter waits for over a day
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_dlq_oldest_seconds{group="g",topic="t",instance="a"}', values: 86000+60x30}
      - {series: 'siding_dlq_oldest_seconds{group="g",topic="t",instance="b"}', values: 86000+60x30}
      - *running
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 6m}
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="SidingDeadLettersOld",owner="pay"}', value: 1}]

  - name: the first event of a series fires, ends, and the next one fires again
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_forward_errors_total{group="g",topic="t",error="NOT_ENOUGH_REPLICAS"}', values: _x20 1+0x29 2+0x10}
      - {series: 'siding_lost_records_total{group="g",topic="t",queue="source"}', values: _x20 7+0x29 9+0x10}
      - {series: 'siding_crashes_total{group="g",topic="t"}', values: _x20 1+0x29 2+0x10}
      - *running
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 19m}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SidingForwardErrors",owner="pay"}', value: 1}
          - {labels: '{alertname="SidingRecordsLost",owner="pay"}', value: 1}
          - {labels: '{alertname="SidingHandlerCrashes",owner="pay"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SidingForwardErrors",owner="pay"}', value: 1}
          - {labels: '{alertname="SidingRecordsLost",owner="pay"}', value: 1}
          - {labels: '{alertname="SidingHandlerCrashes",owner="pay"}', value: 1}
      - {expr: *firing, eval_time: 40m}
      - expr: *firing
        eval_time: 51m
        exp_samples:
          - {labels: '{alertname="SidingForwardErrors",owner="pay"}', value: 1}
          - {labels: '{alertname="SidingRecordsLost",owner="pay"}', value: 1}
          - {labels: '{alertname="SidingHandlerCrashes",owner="pay"}', value: 1}

  - name: a failed scrape does not make an old event new
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_lost_records_total{group="g",topic="t",queue="source"}', values: 7+0x29 stale 7+0x30}
      - *running
      - *lag
    promql_expr_test:
      - {expr: *firing, eval_time: 45m}

  - name: a rollout that changes the owner does not break the alerts
    interval: 1m
    input_series:
      - *route
      - {series: 'siding_route_info{group="g",topic="t",owner="new",instance="b"}', values: 1+0x30}
      - {series: 'siding_route_state{group="g",topic="t",state="held",instance="a"}', values: 1+0x90}
      - *lag
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 5m
        exp_samples: [{labels: '{alertname="SidingRouteHeld"}', value: 1}]
