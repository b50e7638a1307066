# Run with: promtool test rules alerts_test.yml
# In each test, db_name or db_cluster describes the condition. A series that no expected alert names must not fire.
rule_files:
  - alerts.yml
evaluation_interval: 1m
tests:
  - name: PoolExhausted fires only while a full pool keeps failing callers
    interval: 1m
    input_series:
      - {series: 'sql_pool_timeouts_total{instance="app", db_name="timing-out"}', values: 0+30x8 240x7}
      - {series: 'sql_pool_waiting_callers{instance="app", db_name="timing-out"}', values: 0x15}
      - {series: 'sql_pool_use_seconds_count{instance="app", db_name="timing-out"}', values: 0+600x15}
      - {series: 'go_sql_in_use_connections{instance="app", db_name="timing-out"}', values: 10x15}
      - {series: 'sql_pool_size_limit_connections{instance="app", db_name="timing-out"}', values: 10x15}
      - {series: 'sql_pool_timeouts_total{instance="app", db_name="deadlocked"}', values: 0x15}
      - {series: 'sql_pool_waiting_callers{instance="app", db_name="deadlocked"}', values: 5x8 0x7}
      - {series: 'sql_pool_use_seconds_count{instance="app", db_name="deadlocked"}', values: 7x8 100+100x7}
      - {series: 'go_sql_in_use_connections{instance="app", db_name="deadlocked"}', values: 10x8 2x7}
      - {series: 'sql_pool_size_limit_connections{instance="app", db_name="deadlocked"}', values: 10x15}
      - {series: 'sql_pool_timeouts_total{instance="app", db_name="full-without-timeouts"}', values: 0x15}
      - {series: 'sql_pool_waiting_callers{instance="app", db_name="full-without-timeouts"}', values: 5x15}
      - {series: 'sql_pool_use_seconds_count{instance="app", db_name="full-without-timeouts"}', values: 0+600x15}
      - {series: 'go_sql_in_use_connections{instance="app", db_name="full-without-timeouts"}', values: 10x15}
      - {series: 'sql_pool_size_limit_connections{instance="app", db_name="full-without-timeouts"}', values: 10x15}
      - {series: 'sql_pool_timeouts_total{instance="app", db_name="single-burst"}', values: 0 0 50x13}
      - {series: 'sql_pool_waiting_callers{instance="app", db_name="single-burst"}', values: 0x15}
      - {series: 'sql_pool_use_seconds_count{instance="app", db_name="single-burst"}', values: 0+600x15}
      - {series: 'go_sql_in_use_connections{instance="app", db_name="single-burst"}', values: 10x15}
      - {series: 'sql_pool_size_limit_connections{instance="app", db_name="single-burst"}', values: 10x15}
      - {series: 'sql_pool_timeouts_total{instance="app", db_name="timing-out-but-not-full"}', values: 0+30x15}
      - {series: 'sql_pool_waiting_callers{instance="app", db_name="timing-out-but-not-full"}', values: 5x15}
      - {series: 'sql_pool_use_seconds_count{instance="app", db_name="timing-out-but-not-full"}', values: 0x15}
      - {series: 'go_sql_in_use_connections{instance="app", db_name="timing-out-but-not-full"}', values: 3x15}
      - {series: 'sql_pool_size_limit_connections{instance="app", db_name="timing-out-but-not-full"}', values: 10x15}
    alert_rule_test:
      - alertname: PoolExhausted
        eval_time: 2m
        exp_alerts: []
      - alertname: PoolExhausted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: app, db_name: timing-out}
            exp_annotations:
              summary: Pool timing-out on app is full, and callers get no connection.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolexhausted
          - exp_labels: {severity: critical, instance: app, db_name: deadlocked}
            exp_annotations:
              summary: Pool deadlocked on app is full, and callers get no connection.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolexhausted
      - alertname: PoolExhausted
        eval_time: 12m
        exp_alerts: []

  - name: PoolConnectionLeak fires from an age of 5 minutes until the return
    interval: 1m
    input_series:
      - {series: 'sql_pool_oldest_holder_age_seconds{instance="app", db_name="leaking"}', values: 0+60x8 0x7}
      - {series: 'sql_pool_oldest_holder_age_seconds{instance="app", db_name="long-transactions"}', values: 0+60x4 0+60x4 0+60x4}
    alert_rule_test:
      - alertname: PoolConnectionLeak
        eval_time: 5m
        exp_alerts: []
      - alertname: PoolConnectionLeak
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: app, db_name: leaking}
            exp_annotations:
              summary: A connection of pool leaking on app has been held for 6m 0s.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolconnectionleak
      - alertname: PoolConnectionLeak
        eval_time: 9m
        exp_alerts: []

  - name: PoolDialsFailing fires on repeated failures until a dial succeeds
    interval: 1m
    input_series:
      - {series: 'sql_pool_dial_failing{instance="app", db_name="outage"}', values: 0 1x7 0x7}
      - {series: 'sql_pool_dial_failures_total{instance="app", db_name="outage"}', values: 0+40x8 320x7}
      - {series: 'sql_pool_dial_failing{instance="app", db_name="login-refused"}', values: 0 1x15}
      - {series: 'sql_pool_dial_failures_total{instance="app", db_name="login-refused"}', values: 0 6x15}
      - {series: 'sql_pool_login_refused{instance="app", db_name="login-refused"}', values: 0 1x15}
      - {series: 'sql_pool_dial_failing{instance="app", db_name="no-dial-since-outage"}', values: 0 1x15}
      - {series: 'sql_pool_dial_failures_total{instance="app", db_name="no-dial-since-outage"}', values: 0 12x15}
      - {series: 'sql_pool_login_refused{instance="app", db_name="no-dial-since-outage"}', values: 0x16}
      - {series: 'sql_pool_dial_failing{instance="app", db_name="single-failure"}', values: 0 1x15}
      - {series: 'sql_pool_dial_failures_total{instance="app", db_name="single-failure"}', values: 0 1x15}
      - {series: 'sql_pool_dial_failing{instance="app", db_name="short-outage"}', values: 0 1 1 0x12}
      - {series: 'sql_pool_dial_failures_total{instance="app", db_name="short-outage"}', values: 0 40 80x13}
    alert_rule_test:
      - alertname: PoolDialsFailing
        eval_time: 3m
        exp_alerts: []
      - alertname: PoolDialsFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: app, db_name: outage}
            exp_annotations:
              summary: Pool outage on app cannot open connections.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#pooldialsfailing
          - exp_labels: {severity: critical, instance: app, db_name: login-refused}
            exp_annotations:
              summary: Pool login-refused on app cannot open connections.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#pooldialsfailing
      - alertname: PoolDialsFailing
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, instance: app, db_name: login-refused}
            exp_annotations:
              summary: Pool login-refused on app cannot open connections.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#pooldialsfailing

  - name: PoolRotationFailed fires until a rotation succeeds
    interval: 1m
    input_series:
      - {series: 'sql_pool_rotation_failing{instance="app", db_name="mistyped"}', values: 0 1x30 0x5}
      - {series: 'sql_pool_rotation_failing{instance="app", db_name="retried"}', values: 0 1 0x35}
    alert_rule_test:
      - alertname: PoolRotationFailed
        eval_time: 1m
        exp_alerts: []
      - alertname: PoolRotationFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: app, db_name: mistyped}
            exp_annotations:
              summary: A rotation of pool mistyped on app failed, so it still uses its previous DSN.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolrotationfailed
      - alertname: PoolRotationFailed
        eval_time: 33m
        exp_alerts: []

  - name: PoolConnectionChurn fires on sustained closes, and names the reason
    interval: 1m
    input_series:
      - {series: 'sql_pool_closed_total{instance="app", db_name="churning", reason="dead"}', values: 0+30x8 240x7}
      - {series: 'sql_pool_closed_total{instance="app", db_name="churning", reason="age"}', values: 0+1x15}
      - {series: 'sql_pool_size_limit_connections{instance="app", db_name="churning"}', values: 10x15}
      - {series: 'sql_pool_closed_total{instance="app", db_name="large", reason="discarded"}', values: 0+30x15}
      - {series: 'sql_pool_size_limit_connections{instance="app", db_name="large"}', values: 200x15}
      - {series: 'sql_pool_closed_total{instance="app", db_name="small", reason="idle"}', values: 0+4x15}
      - {series: 'sql_pool_size_limit_connections{instance="app", db_name="small"}', values: 1x15}
      - {series: 'sql_pool_closed_total{instance="app", db_name="single-failover", reason="read_only"}', values: 0 0 0 100x12}
      - {series: 'sql_pool_size_limit_connections{instance="app", db_name="single-failover"}', values: 20x15}
    alert_rule_test:
      - alertname: PoolConnectionChurn
        eval_time: 2m
        exp_alerts: []
      - alertname: PoolConnectionChurn
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: app, db_name: churning, reason: dead}
            exp_annotations:
              summary: Pool churning on app closes 30 connections a minute, with reason dead.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolconnectionchurn
      - alertname: PoolConnectionChurn
        eval_time: 12m
        exp_alerts: []

  - name: PoolSlowWaits fires while over 5% of frequent borrows exceed 250 ms
    interval: 1m
    input_series:
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="slow", le="0.25"}', values: 0+540x8 4920+600x6}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="slow", le="0.5"}', values: 0+600x15}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="slow", le="+Inf"}', values: 0+600x15}
      - {series: 'sql_pool_wait_seconds_count{instance="app", db_name="slow"}', values: 0+600x15}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="few-slow-borrows", le="0.25"}', values: 0+590x15}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="few-slow-borrows", le="0.5"}', values: 0+600x15}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="few-slow-borrows", le="+Inf"}', values: 0+600x15}
      - {series: 'sql_pool_wait_seconds_count{instance="app", db_name="few-slow-borrows"}', values: 0+600x15}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="rarely-used", le="0.25"}', values: 0x15}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="rarely-used", le="0.5"}', values: 0+2x15}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="rarely-used", le="+Inf"}', values: 0+2x15}
      - {series: 'sql_pool_wait_seconds_count{instance="app", db_name="rarely-used"}', values: 0+2x15}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="single-burst", le="0.25"}', values: 0 600 1200 1200+600x12}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="single-burst", le="0.5"}', values: 0+600x15}
      - {series: 'sql_pool_wait_seconds_bucket{instance="app", db_name="single-burst", le="+Inf"}', values: 0+600x15}
      - {series: 'sql_pool_wait_seconds_count{instance="app", db_name="single-burst"}', values: 0+600x15}
    alert_rule_test:
      - alertname: PoolSlowWaits
        eval_time: 2m
        exp_alerts: []
      - alertname: PoolSlowWaits
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: app, db_name: slow}
            exp_annotations:
              summary: The 95th percentile of the wait for a connection of pool slow on app is 375ms.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolslowwaits
      - alertname: PoolSlowWaits
        eval_time: 12m
        exp_alerts: []

  - name: PoolClusterNoPrimary fires until a promotion, unless that is prompt
    interval: 1m
    input_series:
      - {series: 'sql_pool_cluster_member_role{instance="app", db_cluster="outage", member="a", role="primary"}', values: 1 0x14}
      - {series: 'sql_pool_cluster_member_role{instance="app", db_cluster="outage", member="b", role="primary"}', values: 0x7 1x7}
      - {series: 'sql_pool_cluster_member_role{instance="app", db_cluster="outage", member="b", role="replica"}', values: 1x7 0x7}
      - {series: 'sql_pool_cluster_member_role{instance="app", db_cluster="failover", member="a", role="primary"}', values: 1 0x14}
      - {series: 'sql_pool_cluster_member_role{instance="app", db_cluster="failover", member="b", role="primary"}', values: 0 0 1x13}
    alert_rule_test:
      - alertname: PoolClusterNoPrimary
        eval_time: 1m
        exp_alerts: []
      - alertname: PoolClusterNoPrimary
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: app, db_cluster: outage}
            exp_annotations:
              summary: Cluster outage on app has no primary, so writes fail.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolclusternoprimary
      - alertname: PoolClusterNoPrimary
        eval_time: 8m
        exp_alerts: []

  - name: PoolClusterReplicaUnavailable names a member that stays out while there is a primary
    interval: 1m
    input_series:
      - {series: 'sql_pool_cluster_member_role{instance="app", db_cluster="lagging", member="a", role="primary"}', values: 1x15}
      - {series: 'sql_pool_cluster_member_role{instance="app", db_cluster="lagging", member="b", role="primary"}', values: 0x15}
      - {series: 'sql_pool_cluster_member_available{instance="app", db_cluster="lagging", member="a"}', values: 1x15}
      - {series: 'sql_pool_cluster_member_available{instance="app", db_cluster="lagging", member="b"}', values: 1 0x8 1x5}
      - {series: 'sql_pool_cluster_member_role{instance="app", db_cluster="restart", member="a", role="primary"}', values: 1x15}
      - {series: 'sql_pool_cluster_member_available{instance="app", db_cluster="restart", member="b"}', values: 1 0x3 1x10}
      - {series: 'sql_pool_cluster_member_role{instance="app", db_cluster="no-primary", member="a", role="primary"}', values: 1 0x14}
      - {series: 'sql_pool_cluster_member_available{instance="app", db_cluster="no-primary", member="a"}', values: 1 0x14}
    alert_rule_test:
      - alertname: PoolClusterReplicaUnavailable
        eval_time: 5m
        exp_alerts: []
      - alertname: PoolClusterReplicaUnavailable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: app, db_cluster: lagging, member: b}
            exp_annotations:
              summary: Member b of cluster lagging on app serves no calls.
              runbook_url: https://github.com/pool/pool/blob/main/docs/alerts.md#poolclusterreplicaunavailable
      - alertname: PoolClusterReplicaUnavailable
        eval_time: 10m
        exp_alerts: []
