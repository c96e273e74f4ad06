# Alert rules for a Prometheus job named highbar. The thresholds are starting points.
groups:
  - name: highbar
    rules:
      - alert: HighbarDown
        expr: up{job="highbar"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: HighbarVolumeStopped
        expr: highbar_volume_ok == 0
        labels: { severity: critical }
        annotations:
          summary: "The volume of {{ $labels.instance }} has failed or hangs, and nothing is confirmed."

      - alert: HighbarVolumeFilling
        expr: predict_linear(highbar_pool_used_bytes[15m], 4 * 3600) > highbar_pool_limit_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "At this rate the volume of {{ $labels.instance }} is full within four hours."

      - alert: HighbarVolumeNearlyFull
        expr: highbar_pool_used_bytes / highbar_pool_limit_bytes > 0.9
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The volume of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."

      - alert: HighbarDamage
        expr: highbar_volume_damaged_records_total > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has read damaged records."

      - alert: HighbarUnreadable
        expr: highbar_queue_unreadable > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The disk fails to read messages of {{ $labels.queue }}."

      - alert: HighbarQueueNearlyFull
        expr: highbar_queue_depth / highbar_queue_depth_limit > 0.8 and on (instance) highbar_serving == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} is at {{ $value | humanizePercentage }} of its MAXDEPTH."

      - alert: HighbarQueueStalled
        expr: >-
          highbar_queue_oldest_age_seconds{queue!~"SYSTEM\\..*"} > 600
          and increase(highbar_queue_gets_total[10m]) == 0
          and on (instance) highbar_serving == 1
        labels: { severity: warning }
        annotations:
          summary: "Nothing has been got from {{ $labels.queue }} for ten minutes."

      - alert: HighbarChannelRetrying
        expr: highbar_channel_state{state="retrying"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Channel {{ $labels.channel }} cannot reach its partner."

      - alert: HighbarPartitioned
        expr: highbar_ha_state{state="partitioned"} == 1 or highbar_dr_state{state="partitioned"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} and its partner have diverged. Name the winner."

      - alert: HighbarNoStandby
        expr: highbar_ha_state{state="normal"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The pair of {{ $labels.instance }} is not in sync, so it cannot fail over."

      - alert: HighbarRecoverySiteBehind
        expr: highbar_dr_state{state="normal"} == 0 and on (instance) highbar_serving == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The recovery site of {{ $labels.instance }} is not being kept up."
