# Each alert is silent while all is well, and fires after its fault begins in the sixth minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="agentfold-worker",instance="a"}', values: 1x5 0x20 }
    alert_rule_test:
      - { alertname: AgentfoldNoWorker, eval_time: 5m }
      - alertname: AgentfoldNoWorker
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No worker is up, so snapshots and inboxes stand still.
  - interval: 1m
    input_series:
      - { series: 'up{job="agentfold-gateway",instance="a"}', values: 1x5 0x20 }
    alert_rule_test:
      - { alertname: AgentfoldNoGateway, eval_time: 5m }
      - alertname: AgentfoldNoGateway
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No gateway can be scraped.
  - interval: 1m
    input_series:
      - { series: 'agentfold_worker_lag_seconds', values: 0x5 30x20 }
    alert_rule_test:
      - { alertname: AgentfoldLagging, eval_time: 5m }
      - alertname: AgentfoldLagging
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Snapshots are more than 10 seconds behind the log.
  - interval: 1m
    input_series:
      - { series: 'agentfold_prompts_ready', values: 0x5 2x20 }
      - { series: 'agentfold_prompts_oldest_seconds', values: 0x5 60+60x20 }
    alert_rule_test:
      - { alertname: AgentfoldPromptsWaiting, eval_time: 5m }
      - alertname: AgentfoldPromptsWaiting
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Prompts have been waiting for minutes, and no runtime takes them.
  - interval: 1m
    input_series:
      - { series: 'agentfold_worker_lag_messages{instance="a"}', values: 0x5 7x20 }
      - { series: 'agentfold_worker_commits_total{instance="a"}', values: 0+10x5 50x20 }
    alert_rule_test:
      - { alertname: AgentfoldStuck, eval_time: 5m }
      - alertname: AgentfoldStuck
        eval_time: 25m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: A worker has messages to fold and commits nothing.
  - interval: 1m
    input_series:
      - { series: 'agentfold_worker_snapshot_delay_seconds_bucket{le="1"}', values: 0+100x5 500x20 }
      - { series: 'agentfold_worker_snapshot_delay_seconds_bucket{le="5"}', values: 0+100x26 }
      - { series: 'agentfold_worker_snapshot_delay_seconds_bucket{le="+Inf"}', values: 0+100x26 }
    alert_rule_test:
      - { alertname: AgentfoldSlowSnapshots, eval_time: 5m }
      - alertname: AgentfoldSlowSnapshots
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: One commit in a hundred takes more than a second from its event.
  - interval: 1m
    input_series:
      - { series: 'agentfold_worker_failures_total', values: 0x5 1+5x20 }
    alert_rule_test:
      - { alertname: AgentfoldCommitsFailing, eval_time: 5m }
      - alertname: AgentfoldCommitsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Workers keep failing to read or write snapshots.
  - interval: 1m
    input_series:
      - { series: 'agentfold_worker_fleet_size{instance="a"}', values: 2x5 1x20 }
      - { series: 'agentfold_worker_fleet_size{instance="b"}', values: 2x26 }
    alert_rule_test:
      - { alertname: AgentfoldSplitFleet, eval_time: 5m }
      - alertname: AgentfoldSplitFleet
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Workers do not all hear each other, so some share partitions.
  - interval: 1m
    input_series:
      - { series: 'agentfold_worker_rebalances_total', values: 0x5 0+5x20 }
    alert_rule_test:
      - { alertname: AgentfoldRebalancing, eval_time: 5m }
      - alertname: AgentfoldRebalancing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Partitions keep moving between workers.
  - interval: 1m
    input_series:
      - { series: 'agentfold_worker_log_rewinds_total', values: 0x5 1x20 }
      - { series: 'agentfold_worker_log_trims_total', values: 0x26 }
    alert_rule_test:
      - { alertname: AgentfoldLogLost, eval_time: 5m }
      - alertname: AgentfoldLogLost
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The log was recreated, lost its newest messages, or was trimmed before it was read.
  - interval: 1m
    input_series:
      - { series: 'agentfold_worker_rebuilds_total', values: 0x5 1x20 }
    alert_rule_test:
      - { alertname: AgentfoldSnapshotDamaged, eval_time: 5m }
      - alertname: AgentfoldSnapshotDamaged
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A worker found a damaged snapshot and rebuilt it from the log.
  - interval: 1m
    input_series:
      - { series: 'agentfold_worker_events_total{verdict="invalid"}', values: 0x5 0+50x20 }
      - { series: 'agentfold_worker_events_total{verdict="applied"}', values: 0+100x26 }
    alert_rule_test:
      - { alertname: AgentfoldInvalidEvents, eval_time: 5m }
      - alertname: AgentfoldInvalidEvents
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: More than 1% of events are invalid.
  - interval: 1m
    input_series:
      - { series: 'agentfold_gateway_requests_total{code="507"}', values: _x6 1+1x20 }
    alert_rule_test:
      - { alertname: AgentfoldStoreFull, eval_time: 5m }
      - alertname: AgentfoldStoreFull
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: NATS refuses writes for lack of room.
  - interval: 1m
    input_series:
      - { series: 'agentfold_gateway_requests_total{code="503"}', values: 0x5 0+50x20 }
      - { series: 'agentfold_gateway_requests_total{code="200"}', values: 0+100x26 }
    alert_rule_test:
      - { alertname: AgentfoldGatewayErrors, eval_time: 5m }
      - alertname: AgentfoldGatewayErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: More than 5% of requests to gateways fail.
  - interval: 1m
    input_series:
      - { series: 'agentfold_gateway_dropped_viewers_total', values: 0x5 0+300x20 }
    alert_rule_test:
      - { alertname: AgentfoldViewersDropped, eval_time: 5m }
      - alertname: AgentfoldViewersDropped
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Gateways drop more than one slow viewer a second.
