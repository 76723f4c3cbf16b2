# For `promtool test rules`. Each case lists every alert that fires, so that a false alarm fails it too.
rule_files: [../../deploy/alerts.yml]
tests:
  - name: a healthy server raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="ringpost"}', values: 1+0x30 }
      - { series: ringpost_uptime_seconds, values: 0+60x30 }
      - { series: 'ringpost_storage_state{state="ok"}', values: 1+0x30 }
      - { series: 'ringpost_storage_state{state="full"}', values: 0+0x30 }
      - { series: ringpost_disk_available_bytes, values: 500+0x30 }
      - { series: ringpost_disk_size_bytes, values: 1000+0x30 }
      - { series: ringpost_live_bytes, values: 100+0x30 }
      - { series: 'ringpost_refused_total{reason="queue_full"}', values: 7+0x30 }
      - { series: 'ringpost_job_queue_oldest_ready_age_seconds{queue="held"}', values: 900+60x30 }
      - { series: 'ringpost_job_queue_paused{queue="held"}', values: 1+0x30 }
      - { series: ringpost_jobs_oldest_ready_age_seconds, values: 0+0x30 }
      - { series: ringpost_cron_lateness_seconds, values: 0 3600+0x29 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: [] }
      - { expr: ALERTS, eval_time: 30m, exp_samples: [] }

  - name: every fault raises its alert once
    interval: 1m
    input_series:
      - { series: 'up{job="ringpost"}', values: 0+0x30 }
      - { series: ringpost_uptime_seconds, values: 9 8 7 6 5+60x26 }
      - { series: 'ringpost_storage_state{state="full"}', values: 1+0x30 }
      - { series: ringpost_disk_available_bytes, values: 150+0x30 }
      - { series: ringpost_disk_size_bytes, values: 1000+0x30 }
      - { series: ringpost_live_bytes, values: 100+0x30 }
      - { series: 'ringpost_sync_duration_seconds_bucket{le="0.5"}', values: 0+0x30 }
      - { series: 'ringpost_sync_duration_seconds_bucket{le="+Inf"}', values: 0+9x30 }
      - { series: 'ringpost_command_duration_seconds_bucket{verb="send",le="0.1"}', values: 0+0x30 }
      - { series: 'ringpost_command_duration_seconds_bucket{verb="send",le="+Inf"}', values: 0+9x30 }
      - { series: ringpost_memory_used_bytes, values: 90+0x30 }
      - { series: ringpost_memory_limit_bytes, values: 100+0x30 }
      - { series: 'ringpost_refused_total{reason="queue_full"}', values: 0+1x30 }
      - { series: 'ringpost_queue_messages{queue="q"}', values: 90+0x30 }
      - { series: ringpost_queue_messages_limit, values: 100+0x30 }
      - { series: ringpost_slow_subscribers_disconnected_total, values: 0+1x30 }
      - { series: 'ringpost_job_queue_oldest_ready_age_seconds{queue="mail"}', values: 900+60x30 }
      - { series: 'ringpost_job_queue_paused{queue="mail"}', values: 0+0x30 }
      - { series: ringpost_jobs_oldest_ready_age_seconds, values: 900+60x30 }
      - { series: ringpost_jobs_died_total, values: 0+1x30 }
      - { series: ringpost_jobs_lost_deliveries_total, values: 0+1x30 }
      - { series: ringpost_cron_lateness_seconds, values: 0+60x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="RingpostDown"}', value: 1 }
          - { labels: '{alertname="RingpostRestarting"}', value: 1 }
          - { labels: '{alertname="RingpostStorageNotWritable"}', value: 1 }
          - { labels: '{alertname="RingpostDiskLow"}', value: 1 }
          - { labels: '{alertname="RingpostSyncSlow"}', value: 1 }
          - { labels: '{alertname="RingpostMemoryHigh"}', value: 1 }
          - { labels: '{alertname="RingpostRefusingRequests"}', value: 1 }
          - { labels: '{alertname="RingpostCommandsSlow"}', value: 1 }
          - { labels: '{alertname="RingpostQueueNearlyFull"}', value: 1 }
          - { labels: '{alertname="RingpostSubscribersCutOff"}', value: 1 }
          - { labels: '{alertname="RingpostJobsWaiting"}', value: 1 }
          - { labels: '{alertname="RingpostJobsDying"}', value: 1 }
          - { labels: '{alertname="RingpostDeliveriesLost"}', value: 1 }
          - { labels: '{alertname="RingpostCronLate"}', value: 1 }
