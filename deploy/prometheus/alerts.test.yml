# promtool test rules alerts.test.yml
# In each test all is well for ten minutes, and then it isn't.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: postroom_lanes_unled{route="orders"}
        values: 0x9 1x10
    alert_rule_test:
      - { alertname: PostroomNoLeader, eval_time: 9m }
      - alertname: PostroomNoLeader
        eval_time: 12m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: No relay is running route orders.
              action: Start a relay. `postroom status` shows why the last one ended.

  - interval: 1m
    input_series:
      - series: postroom_database_up{route="orders"}
        values: 1x9 stale
    alert_rule_test:
      - { alertname: PostroomSilent, eval_time: 9m }
      - alertname: PostroomSilent
        eval_time: 13m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: Nothing reports on route orders, or its database is unreachable.
              action: Run `postroom check`.

  - interval: 1m
    input_series:
      - series: postroom_backlog_age_seconds{route="orders"}
        values: 290x9 310x10
    alert_rule_test:
      - { alertname: PostroomOldBacklog, eval_time: 9m }
      - alertname: PostroomOldBacklog
        eval_time: 12m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: An event of route orders has waited for more than 5 minutes.
              action: Run `postroom status`, which gives the cause.

  - interval: 1m
    input_series:
      - series: postroom_route_state{route="orders", state="stalled"}
        values: 0x9 1x10
    alert_rule_test:
      - { alertname: PostroomStalled, eval_time: 9m }
      - alertname: PostroomStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: Route orders cannot deliver.
              action: Run `postroom status`, which gives the cause.

  - interval: 1m
    input_series:
      - series: postroom_rejected_events{route="orders"}
        values: 0x9 2x10
    alert_rule_test:
      - { alertname: PostroomParkedEvents, eval_time: 9m }
      - alertname: PostroomParkedEvents
        eval_time: 12m
        exp_alerts:
          - exp_labels: { route: orders, severity: ticket }
            exp_annotations:
              summary: Route orders has parked events, which hold back their keys.
              action: See `postroom parked list`, then retry or drop them.

  - interval: 1m
    input_series:
      - series: postroom_slot_lag_bytes{route="orders"}
        values: 1000000000x9 2000000000x10
    alert_rule_test:
      - { alertname: PostroomSlotLag, eval_time: 9m }
      - alertname: PostroomSlotLag
        eval_time: 16m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: The slot of route orders is more than 1 GiB behind.
              action: Get the route flowing before the database's disk fills.

  - interval: 1m
    input_series:
      - series: postroom_slot_headroom_bytes{route="orders"}
        values: 300x9 200x10
      - series: postroom_slot_cap_bytes{route="orders"}
        values: 1000x20
    alert_rule_test:
      - { alertname: PostroomWalHeadroom, eval_time: 9m }
      - alertname: PostroomWalHeadroom
        eval_time: 12m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: The slot of route orders has used three quarters of its cap.
              action: Get the route flowing, or raise max_slot_wal_keep_size.

  - interval: 1m
    input_series:
      - series: postroom_stuck_events{route="orders"}
        values: 0 1 1 0x6 1x10
    alert_rule_test:
      - { alertname: PostroomStuckEvents, eval_time: 9m }
      - alertname: PostroomStuckEvents
        eval_time: 16m
        exp_alerts:
          - exp_labels: { route: orders, severity: ticket }
            exp_annotations:
              summary: Route orders has stuck events, which hold back their keys.
              action: Run `postroom status`, which names them.

  - interval: 1m
    input_series:
      - series: postroom_inbox_age_seconds{route="kitchen"}
        values: 20x9 400x10
      - series: postroom_inbox_failing_events{route="kitchen"}
        values: 0 1 1 0x6 2x10
    alert_rule_test:
      - { alertname: PostroomOldInboxEvent, eval_time: 9m }
      - { alertname: PostroomFailingInboxEvents, eval_time: 9m }
      - alertname: PostroomOldInboxEvent
        eval_time: 12m
        exp_alerts:
          - exp_labels: { route: kitchen, severity: page }
            exp_annotations:
              summary: An event in the inbox of route kitchen has waited for more than 5 minutes.
              action: See `postroom inbox list`, and check the application's workers.
      - alertname: PostroomFailingInboxEvents
        eval_time: 16m
        exp_alerts:
          - exp_labels: { route: kitchen, severity: ticket }
            exp_annotations:
              summary: Workers keep failing events in the inbox of route kitchen.
              action: See `postroom inbox list --failing`, then retry or skip them.

  - interval: 1m
    input_series:
      - series: postroom_slot_lost{route="orders"}
        values: 0x9 1x10
    alert_rule_test:
      - { alertname: PostroomSlotLost, eval_time: 9m }
      - alertname: PostroomSlotLost
        eval_time: 12m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: The slot of route orders is lost.
              action: Run `postroom check`, which names the gap.

  - interval: 1m
    input_series:
      - series: postroom_slot_retained_bytes{route="orders"}
        values: 1000000000x9 2000000000x10
      - series: postroom_slot_lag_bytes{route="orders"}
        values: 300x20
    alert_rule_test:
      - { alertname: PostroomWalRetained, eval_time: 9m }
      - alertname: PostroomWalRetained
        eval_time: 16m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: The slot of route orders holds back over 1 GiB of WAL that it has read.
              action: End the oldest open transaction.

  - interval: 1m
    input_series:
      - series: postroom_binlog_lag_seconds{route="orders"}
        values: 0x9 600x10
    alert_rule_test:
      - { alertname: PostroomBinlogLag, eval_time: 9m }
      - alertname: PostroomBinlogLag
        eval_time: 16m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: Route orders is more than five minutes behind the binlog.
              action: Get the route flowing before the server purges what it has yet to read.

  - interval: 1m
    input_series:
      - series: postroom_binlog_headroom_seconds{route="orders"}
        values: 900x9 100x10
      - series: postroom_binlog_retention_seconds{route="orders"}
        values: 1000x19
    alert_rule_test:
      - { alertname: PostroomBinlogHeadroom, eval_time: 9m }
      - alertname: PostroomBinlogHeadroom
        eval_time: 12m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: Route orders has used three quarters of the binlog's retention.
              action: Get the route flowing, or have the server keep its binlog for longer.

  - interval: 1m
    input_series:
      - series: postroom_binlog_lost{route="orders"}
        values: 0x9 1x10
    alert_rule_test:
      - { alertname: PostroomBinlogLost, eval_time: 9m }
      - alertname: PostroomBinlogLost
        eval_time: 12m
        exp_alerts:
          - exp_labels: { route: orders, severity: page }
            exp_annotations:
              summary: Route orders has lost its place in the binlog.
              action: Run `postroom check`, which names the gap.
