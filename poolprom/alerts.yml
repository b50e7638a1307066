# Prometheus alerting rules for the metrics of package poolprom. docs/alerts.md is the runbook.
#
# The [2m] ranges need a scrape interval of at most 1m. A rule that uses one has
# "for: 3m", so that a single burst, which stays in the range for 2m, does not fire it.
groups:
  - name: sql-pool
    rules:
      # The second condition covers callers that wait without a timeout.
      - alert: PoolExhausted
        expr: |
          (
            rate(sql_pool_timeouts_total[2m]) > 0
            or (sql_pool_waiting_callers > 0 and rate(sql_pool_use_seconds_count[2m]) == 0)
          )
          and max_over_time(go_sql_in_use_connections[2m]) >= min_over_time(sql_pool_size_limit_connections[2m])
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.db_name }} on {{ $labels.instance }} is full, and callers get no connection.
          runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolexhausted

      - alert: PoolConnectionLeak
        expr: sql_pool_oldest_holder_age_seconds > 300
        labels:
          severity: warning
        annotations:
          summary: A connection of pool {{ $labels.db_name }} on {{ $labels.instance }} has been held for {{ $value | humanizeDuration }}.
          runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolconnectionleak

      # sql_pool_dial_failing stays 1 until the next dial, which a pool with enough connections does not need,
      # so the failures must continue. The pool stops retrying a refused login, so that has a longer range.
      - alert: PoolDialsFailing
        expr: |
          (sql_pool_dial_failing == 1 and increase(sql_pool_dial_failures_total[2m]) > 0)
          or (sql_pool_login_refused == 1 and increase(sql_pool_dial_failures_total[15m]) >= 3)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.db_name }} on {{ $labels.instance }} cannot open connections.
          runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#pooldialsfailing

      # The delay lets the application retry a rotation that met a brief outage.
      - alert: PoolRotationFailed
        expr: sql_pool_rotation_failing == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A rotation of pool {{ $labels.db_name }} on {{ $labels.instance }} failed, so it still uses its previous DSN.
          runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolrotationfailed

      # More closes a minute than the size limit, and more than 10, for one reason.
      - alert: PoolConnectionChurn
        expr: |
          rate(sql_pool_closed_total[2m]) * 60
          > ignoring (reason) group_left () clamp_min(sql_pool_size_limit_connections, 10)
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.db_name }} on {{ $labels.instance }} closes {{ $value | printf "%.0f" }} connections a minute, with reason {{ $labels.reason }}.
          runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolconnectionchurn

      # The minimum rate excludes a rarely used pool, where most borrows include a dial.
      - alert: PoolSlowWaits
        expr: |
          histogram_quantile(0.95, rate(sql_pool_wait_seconds_bucket[2m])) > 0.25
          and rate(sql_pool_wait_seconds_count[2m]) > 0.2
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: The 95th percentile of the wait for a connection of pool {{ $labels.db_name }} on {{ $labels.instance }} is {{ $value | humanizeDuration }}.
          runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolslowwaits

      # The remaining rules need poolprom.NewClusterCollector. The delay allows for an automatic failover.
      - alert: PoolClusterNoPrimary
        expr: max without (member, role) (sql_pool_cluster_member_role{role="primary"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Cluster {{ $labels.db_cluster }} on {{ $labels.instance }} has no primary, so writes fail.
          runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolclusternoprimary

      # The second condition leaves a cluster without a primary to the rule above.
      - alert: PoolClusterReplicaUnavailable
        expr: |
          sql_pool_cluster_member_available == 0
          and ignoring (member, role) sql_pool_cluster_member_role{role="primary"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Member {{ $labels.member }} of cluster {{ $labels.db_cluster }} on {{ $labels.instance }} serves no calls.
          runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolclusterreplicaunavailable
