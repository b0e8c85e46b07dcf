# Prometheus alert rules. Each job whose name starts with "quipu" is one cluster. ../monitoring.md explains the metrics.
groups:
  - name: quipu-cluster
    rules:
      - alert: QuipuNodeDown
        expr: up{job=~"quipu.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: The node is down, or the scraper cannot log in. Run quipu node list.
      - alert: QuipuClusterDown
        expr: max by (job) (up{job=~"quipu.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} can be scraped"
          description: The cluster is down, or the scraper cannot log in. No other alert can fire meanwhile.
      - alert: QuipuNoController
        expr: max by (job) (quipu_controller_known) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no controller"
          description: Most voters are down or cut off from each other, so no leader can be elected.
      - alert: QuipuNodeCutOff
        expr: quipu_controller_known == 0 and on (job) max by (job) (quipu_controller_known) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost the controller"
          description: Other nodes know one, so this node is cut off from it or cannot keep up with its metadata.
      - alert: QuipuOfflinePartitions
        expr: max by (job) (quipu_offline_partitions and quipu_controller_known == 1) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader"
          description: They can be neither written nor read. quipu topic describe says what each waits for.
      - alert: QuipuUnderMinISR
        expr: max by (job) (quipu_under_min_isr_partitions and quipu_controller_known == 1) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} are under min.insync.replicas"
          description: They refuse writes with acks=all until a replica is back in sync.
      - alert: QuipuUnderReplicated
        expr: max by (job) (quipu_under_replicated_partitions and quipu_controller_known == 1) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} are under-replicated"
          description: A node is down, or cannot keep up. Stop no other node until quipu node list says that it can be spared.
      # A node may count a loss as it starts, before its first scrape. The counter then never increases.
      - alert: QuipuPossibleDataLoss
        expr: increase(quipu_doubtful_elections_total[1h]) > 0 or (quipu_doubtful_elections_total > 0 and quipu_uptime_seconds < 3600)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} may have lost acknowledged records"
          description: Its log names the partitions, and what was set aside.

  - name: quipu-node
    rules:
      - alert: QuipuFailedReplicas
        expr: quipu_failed_replicas > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} replicas on {{ $labels.instance }} are out of service"
          description: The log of the node gives the disk error.
      - alert: QuipuDiskFilling
        expr: quipu_disk_free_bytes / quipu_disk_size_bytes < 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: Grow the volume, shorten retention, or add a node and run quipu rebalance.
      - alert: QuipuDiskFull
        expr: quipu_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full"
          description: The node refuses writes until there is room.
      - alert: QuipuConnectionsNearLimit
        expr: quipu_connections / quipu_connections_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its connections"
          description: Clients will soon be turned away. Raise max.connections, or the limit on open files.
      - alert: QuipuGroupMemoryNearLimit
        expr: quipu_group_memory_bytes / quipu_group_memory_limit_bytes > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Groups on {{ $labels.instance }} take {{ $value | humanizePercentage }} of their memory"
          description: New members and offsets will soon be refused. Delete old groups, or raise group.coordinator.max.bytes.

  - name: quipu-clients
    rules:
      - alert: QuipuGroupLate
        expr: max by (job, group) (quipu_group_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A record has waited {{ $value | humanizeDuration }} for group {{ $labels.group }}"
          description: Its consumers are down, stuck or too slow. Run quipu group describe.
      - alert: QuipuGroupNeverCommits
        expr: sum by (job, group) (quipu_group_backlog_records) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has {{ $value }} records in partitions without a commit"
          description: A member has those partitions, and has never committed in them. No lag shows that.
      - alert: QuipuGroupMissedRecords
        expr: sum by (job, group) (quipu_group_missed_records) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} records were deleted before group {{ $labels.group }} read them"
          description: Retention is shorter than the lag of the group.
      - alert: QuipuTransactionOpen
        expr: quipu_oldest_open_transaction_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "A transaction at {{ $labels.instance }} has been open for {{ $value | humanizeDuration }}"
          description: It holds up read_committed consumers. Run quipu txn list --open.
      - alert: QuipuDeadLettersWaiting
        expr: quipu_share_dead_letters_waiting > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write {{ $value }} dead letters"
          description: Their records and keys wait. The page of the share group in the console says why.
      - alert: QuipuQueueRecordsRemoved
        expr: increase(quipu_share_removed_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Records of a queue at {{ $labels.instance }} were deleted before they were settled"
          description: Retention or compaction is ahead of a share group.
