# For `promtool test rules`: which alerts fire in which state of a cluster, and that no others do.
rule_files: [../../../docs/deploy/alerts.yaml]
tests:
  - name: a healthy cluster
    interval: 1m
    input_series:
      - {series: 'up{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_controller_known{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_offline_partitions{job="quipu", instance="a"}', values: 0x20}
      - {series: 'quipu_under_min_isr_partitions{job="quipu", instance="a"}', values: 0x20}
      - {series: 'quipu_under_replicated_partitions{job="quipu", instance="a"}', values: 0x20}
      - {series: 'quipu_doubtful_elections_total{job="quipu", instance="a"}', values: 0x20}
      - {series: 'quipu_uptime_seconds{job="quipu", instance="a"}', values: 10x20}
      - {series: 'quipu_failed_replicas{job="quipu", instance="a"}', values: 0x20}
      - {series: 'quipu_disk_free_bytes{job="quipu", instance="a"}', values: 50x20}
      - {series: 'quipu_disk_size_bytes{job="quipu", instance="a"}', values: 100x20}
      - {series: 'quipu_disk_full{job="quipu", instance="a"}', values: 0x20}
      - {series: 'quipu_connections{job="quipu", instance="a"}', values: 50x20}
      - {series: 'quipu_connections_limit{job="quipu", instance="a"}', values: 100x20}
      - {series: 'quipu_group_memory_bytes{job="quipu", instance="a"}', values: 50x20}
      - {series: 'quipu_group_memory_limit_bytes{job="quipu", instance="a"}', values: 100x20}
      - {series: 'quipu_group_lag_seconds{job="quipu", instance="a", group="g"}', values: 10x20}
      - {series: 'quipu_group_backlog_records{job="quipu", instance="a", group="g"}', values: 0x20}
      - {series: 'quipu_group_missed_records{job="quipu", instance="a", group="g"}', values: 0x20}
      - {series: 'quipu_oldest_open_transaction_seconds{job="quipu", instance="a"}', values: 10x20}
      - {series: 'quipu_share_dead_letters_waiting{job="quipu", instance="a"}', values: 0x20}
      - {series: 'quipu_share_removed_total{job="quipu", instance="a"}', values: 5x20}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []

  - name: a restart of three minutes
    interval: 1m
    input_series:
      - {series: 'up{job="quipu", instance="a"}', values: 1x20}
      - {series: 'up{job="quipu", instance="b"}', values: 1x12 0 0 0 1}
      - {series: 'quipu_controller_known{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_under_replicated_partitions{job="quipu", instance="a"}', values: 0x12 9 9 9 0}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: one node is down
    interval: 1m
    input_series:
      - {series: 'up{job="quipu", instance="a"}', values: 1x20}
      - {series: 'up{job="quipu", instance="b"}', values: 0x20}
      - {series: 'quipu_controller_known{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_under_replicated_partitions{job="quipu", instance="a"}', values: 9x20}
      - {series: 'quipu_under_min_isr_partitions{job="quipu", instance="a"}', values: 2x20}
      - {series: 'quipu_offline_partitions{job="quipu", instance="a"}', values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuipuNodeDown"}', value: 1}
          - {labels: '{alertname="QuipuUnderReplicated"}', value: 1}
          - {labels: '{alertname="QuipuUnderMinISR"}', value: 1}
          - {labels: '{alertname="QuipuOfflinePartitions"}', value: 1}

  - name: all nodes are down
    interval: 1m
    input_series:
      - {series: 'up{job="quipu", instance="a"}', values: 1x12 0x8}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuipuClusterDown"}', value: 1}

  - name: no majority
    interval: 1m
    input_series:
      - {series: 'quipu_controller_known{job="quipu", instance="a"}', values: 0x20}
      - {series: 'quipu_controller_known{job="quipu", instance="b"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuipuNoController"}', value: 1}

  - name: a node is cut off, and its old view does not count
    interval: 1m
    input_series:
      - {series: 'quipu_controller_known{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_controller_known{job="quipu", instance="b"}', values: 0x20}
      - {series: 'quipu_offline_partitions{job="quipu", instance="a"}', values: 0x20}
      - {series: 'quipu_offline_partitions{job="quipu", instance="b"}', values: 3x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuipuNodeCutOff"}', value: 1}

  - name: a loss in a running node
    interval: 1m
    input_series:
      - {series: 'quipu_doubtful_elections_total{job="quipu", instance="a"}', values: 0x9 1x10}
      - {series: 'quipu_uptime_seconds{job="quipu", instance="a"}', values: 90000x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuipuPossibleDataLoss"}', value: 1}

  - name: a loss before the first scrape
    interval: 1m
    input_series:
      - {series: 'quipu_doubtful_elections_total{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_uptime_seconds{job="quipu", instance="a"}', values: 10+60x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuipuPossibleDataLoss"}', value: 1}

  - name: a loss long ago
    interval: 1m
    input_series:
      - {series: 'quipu_doubtful_elections_total{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_uptime_seconds{job="quipu", instance="a"}', values: 90000x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: a node runs out of everything
    interval: 1m
    input_series:
      - {series: 'quipu_failed_replicas{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_disk_free_bytes{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_disk_size_bytes{job="quipu", instance="a"}', values: 100x20}
      - {series: 'quipu_disk_full{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_connections{job="quipu", instance="a"}', values: 95x20}
      - {series: 'quipu_connections_limit{job="quipu", instance="a"}', values: 100x20}
      - {series: 'quipu_group_memory_bytes{job="quipu", instance="a"}', values: 72x20}
      - {series: 'quipu_group_memory_limit_bytes{job="quipu", instance="a"}', values: 100x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuipuFailedReplicas"}', value: 1}
          - {labels: '{alertname="QuipuDiskFilling"}', value: 1}
          - {labels: '{alertname="QuipuDiskFull"}', value: 1}
          - {labels: '{alertname="QuipuConnectionsNearLimit"}', value: 1}
          - {labels: '{alertname="QuipuGroupMemoryNearLimit"}', value: 1}

  - name: clients are stuck
    interval: 1m
    input_series:
      - {series: 'quipu_group_lag_seconds{job="quipu", instance="a", group="g"}', values: 400x20}
      - {series: 'quipu_group_backlog_records{job="quipu", instance="a", group="g"}', values: 7x20}
      - {series: 'quipu_group_missed_records{job="quipu", instance="a", group="g"}', values: 7x20}
      - {series: 'quipu_oldest_open_transaction_seconds{job="quipu", instance="a"}', values: 400x20}
      - {series: 'quipu_share_dead_letters_waiting{job="quipu", instance="a"}', values: 1x20}
      - {series: 'quipu_share_removed_total{job="quipu", instance="a"}', values: 0x9 4x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuipuGroupLate"}', value: 1}
          - {labels: '{alertname="QuipuGroupNeverCommits"}', value: 1}
          - {labels: '{alertname="QuipuGroupMissedRecords"}', value: 1}
          - {labels: '{alertname="QuipuTransactionOpen"}', value: 1}
          - {labels: '{alertname="QuipuDeadLettersWaiting"}', value: 1}
          - {labels: '{alertname="QuipuQueueRecordsRemoved"}', value: 1}
