# For `promtool test rules`: a consumer stops, on an active machine and its standby.
rule_files: [../../../examples/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'highbar_serving{instance="a"}', values: 1x30 }
      - { series: 'highbar_serving{instance="b"}', values: 0x30 }
      - { series: 'highbar_queue_gets_total{instance="a",queue="Q"}', values: 0+9x5 45x25 }
      - { series: 'highbar_queue_gets_total{instance="b",queue="Q"}', values: 0x30 }
      - { series: 'highbar_queue_oldest_age_seconds{instance="a",queue="Q"}', values: 0x5 0+60x25 }
      - { series: 'highbar_queue_oldest_age_seconds{instance="b",queue="Q"}', values: 0x5 0+60x25 }
    alert_rule_test:
      - { alertname: HighbarQueueStalled, eval_time: 10m, exp_alerts: [] }
      - alertname: HighbarQueueStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: a, queue: Q, severity: warning }
            exp_annotations: { summary: Nothing has been got from Q for ten minutes. }
