# docs/deploy.md says what to do for each alert. With several deployments, give each its own copy and label matchers.
groups:
  - name: agentfold
    rules:
      - alert: AgentfoldNoWorker
        expr: absent(up{job="agentfold-worker"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No worker is up, so snapshots and inboxes stand still.
      - alert: AgentfoldNoGateway
        expr: absent(up{job="agentfold-gateway"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No gateway can be scraped.
      - alert: AgentfoldLagging
        expr: max(agentfold_worker_lag_seconds) > 10
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Snapshots are more than 10 seconds behind the log.
      - alert: AgentfoldPromptsWaiting
        expr: max(agentfold_prompts_ready) > 0 and max(agentfold_prompts_oldest_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Prompts have been waiting for minutes, and no runtime takes them.
      - alert: AgentfoldStuck
        expr: agentfold_worker_lag_messages > 0 and rate(agentfold_worker_commits_total[2m]) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: A worker has messages to fold and commits nothing.
      - alert: AgentfoldSlowSnapshots
        expr: histogram_quantile(0.99, sum by (le) (rate(agentfold_worker_snapshot_delay_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One commit in a hundred takes more than a second from its event.
      - alert: AgentfoldCommitsFailing
        expr: sum(rate(agentfold_worker_failures_total[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Workers keep failing to read or write snapshots.
      - alert: AgentfoldSplitFleet
        expr: min(agentfold_worker_fleet_size) < count(agentfold_worker_fleet_size)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Workers do not all hear each other, so some share partitions.
      - alert: AgentfoldRebalancing
        expr: max(increase(agentfold_worker_rebalances_total[15m])) > 20
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Partitions keep moving between workers.
      - alert: AgentfoldLogLost
        expr: sum(increase(agentfold_worker_log_rewinds_total[30m])) + sum(increase(agentfold_worker_log_trims_total[30m])) > 0
        labels: { severity: critical }
        annotations:
          summary: The log was recreated, lost its newest messages, or was trimmed before it was read.
      - alert: AgentfoldSnapshotDamaged
        expr: sum(increase(agentfold_worker_rebuilds_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A worker found a damaged snapshot and rebuilt it from the log.
      - alert: AgentfoldInvalidEvents
        expr: sum(rate(agentfold_worker_events_total{verdict="invalid"}[5m])) / sum(rate(agentfold_worker_events_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of events are invalid.
      - alert: AgentfoldStoreFull
        expr: >-
          sum(agentfold_gateway_requests_total{code="507"} unless agentfold_gateway_requests_total{code="507"} offset 5m) > 0
          or sum(increase(agentfold_gateway_requests_total{code="507"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: NATS refuses writes for lack of room.
      - alert: AgentfoldGatewayErrors
        expr: sum(rate(agentfold_gateway_requests_total{code=~"5.."}[5m])) / sum(rate(agentfold_gateway_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More than 5% of requests to gateways fail.
      - alert: AgentfoldViewersDropped
        expr: sum(rate(agentfold_gateway_dropped_viewers_total[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Gateways drop more than one slow viewer a second.
