# docs/operations.md has a runbook entry for each alert.
# Every relay of a route reports the same figures from its database, hence `max by (route)`.
# If two systems share a Prometheus and a route name, add a label of theirs to each `by`.
groups:
  - name: postroom
    rules:
      - alert: PostroomNoLeader
        expr: max by (route) (postroom_lanes_unled) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No relay is running route {{ $labels.route }}.
          action: Start a relay. `postroom status` shows why the last one ended.

      # With every relay gone, there may be nobody left to report the above.
      - alert: PostroomSilent
        expr: max by (route) (present_over_time(postroom_database_up[1h])) unless on (route) (postroom_database_up == 1)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Nothing reports on route {{ $labels.route }}, or its database is unreachable.
          action: Run `postroom check`.

      - alert: PostroomOldBacklog
        expr: max by (route) (postroom_backlog_age_seconds) > 300
        for: 1m
        labels: { severity: page }
        annotations:
          summary: An event of route {{ $labels.route }} has waited for more than 5 minutes.
          action: Run `postroom status`, which gives the cause.

      - alert: PostroomStalled
        expr: max by (route) (postroom_route_state{state=~"stalled|broken"}) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Route {{ $labels.route }} cannot deliver.
          action: Run `postroom status`, which gives the cause.

      - alert: PostroomParkedEvents
        expr: max by (route) (postroom_rejected_events) > 0
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: Route {{ $labels.route }} has parked events, which hold back their keys.
          action: See `postroom parked list`, then retry or drop them.

      - alert: PostroomStuckEvents
        expr: max by (route) (postroom_stuck_events) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Route {{ $labels.route }} has stuck events, which hold back their keys.
          action: Run `postroom status`, which names them.

      - alert: PostroomOldInboxEvent
        expr: max by (route) (postroom_inbox_age_seconds) > 300
        for: 1m
        labels: { severity: page }
        annotations:
          summary: An event in the inbox of route {{ $labels.route }} has waited for more than 5 minutes.
          action: See `postroom inbox list`, and check the application's workers.

      - alert: PostroomFailingInboxEvents
        expr: max by (route) (postroom_inbox_failing_events) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Workers keep failing events in the inbox of route {{ $labels.route }}.
          action: See `postroom inbox list --failing`, then retry or skip them.

      - alert: PostroomSlotLag
        expr: max by (route) (postroom_slot_lag_bytes) > 1024 * 1024 * 1024
        for: 5m
        labels: { severity: page }
        annotations:
          summary: The slot of route {{ $labels.route }} is more than 1 GiB behind.
          action: Get the route flowing before the database's disk fills.

      # An old open transaction does this to a slot that isn't behind at all.
      - alert: PostroomWalRetained
        expr: max by (route) (postroom_slot_retained_bytes - postroom_slot_lag_bytes) > 1024 * 1024 * 1024
        for: 5m
        labels: { severity: page }
        annotations:
          summary: The slot of route {{ $labels.route }} holds back over 1 GiB of WAL that it has read.
          action: End the oldest open transaction.

      - alert: PostroomWalHeadroom
        expr: min by (route) (postroom_slot_headroom_bytes / postroom_slot_cap_bytes) < 0.25
        for: 1m
        labels: { severity: page }
        annotations:
          summary: The slot of route {{ $labels.route }} has used three quarters of its cap.
          action: Get the route flowing, or raise max_slot_wal_keep_size.

      - alert: PostroomSlotLost
        expr: max by (route) (postroom_slot_lost) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: The slot of route {{ $labels.route }} is lost.
          action: Run `postroom check`, which names the gap.

      - alert: PostroomBinlogLag
        expr: max by (route) (postroom_binlog_lag_seconds) > 300
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Route {{ $labels.route }} is more than five minutes behind the binlog.
          action: Get the route flowing before the server purges what it has yet to read.

      - alert: PostroomBinlogHeadroom
        expr: min by (route) (postroom_binlog_headroom_seconds / postroom_binlog_retention_seconds) < 0.25
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Route {{ $labels.route }} has used three quarters of the binlog's retention.
          action: Get the route flowing, or have the server keep its binlog for longer.

      - alert: PostroomBinlogLost
        expr: max by (route) (postroom_binlog_lost) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Route {{ $labels.route }} has lost its place in the binlog.
          action: Run `postroom check`, which names the gap.
