# Prometheus alert rules for Ringpost. Name this file under `rule_files`, and the scrape job `ringpost`.
# The thresholds are starting points: set them by how long your work may wait.
groups:
  - name: ringpost
    rules:
      - alert: RingpostDown
        expr: up{job="ringpost"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The server does not answer, or one of its cores is stuck."

      - alert: RingpostRestarting
        expr: resets(ringpost_uptime_seconds[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "The server has restarted {{ $value }} times in half an hour. Read its log."

      - alert: RingpostStorageNotWritable
        expr: ringpost_storage_state{state!="ok"} == 1
        labels: { severity: critical }
        annotations:
          summary: "Storage is {{ $labels.state }}, so producers are refused."

      - alert: RingpostDiskLow
        # A checkpoint writes the live data anew before it frees the old log.
        expr: >-
          ringpost_disk_available_bytes < 0.1 * ringpost_disk_size_bytes
          or ringpost_disk_available_bytes < 2 * ringpost_live_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Only {{ $value | humanize1024 }}B is free for the log."

      - alert: RingpostSyncSlow
        expr: histogram_quantile(0.99, rate(ringpost_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Syncs of the log are slow, and every enqueue waits for one."

      - alert: RingpostMemoryHigh
        expr: ringpost_memory_used_bytes / ringpost_memory_limit_bytes > 0.85
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Memory is at {{ $value | humanizePercentage }} of the limit, where producers are refused."

      - alert: RingpostRefusingRequests
        expr: rate(ringpost_refused_total[5m]) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Requests are being refused: {{ $labels.reason }}."

      - alert: RingpostCommandsSlow
        expr: histogram_quantile(0.99, rate(ringpost_command_duration_seconds_bucket{verb=~"send|recv|pub"}[5m])) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "One {{ $labels.verb }} in a hundred takes over 50 ms. Compare the load on the cores."

      - alert: RingpostQueueNearlyFull
        expr: ringpost_queue_messages / ignoring (queue) group_left ringpost_queue_messages_limit > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Queue {{ $labels.queue }} is {{ $value | humanizePercentage }} full."

      - alert: RingpostSubscribersCutOff
        expr: increase(ringpost_slow_subscribers_disconnected_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Subscribers were disconnected for not keeping up, and have missed messages."

      - alert: RingpostJobsWaiting
        # The second line covers queues too small to have series of their own.
        expr: >-
          (ringpost_job_queue_oldest_ready_age_seconds > 600 unless ringpost_job_queue_paused == 1)
          or on (job, instance) ringpost_jobs_oldest_ready_age_seconds > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'Jobs in {{ or $labels.queue "a small queue" }} have waited over ten minutes for a worker.'

      - alert: RingpostJobsDying
        expr: increase(ringpost_jobs_died_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Jobs have run out of retries. Find them under Dead in the dashboard."

      - alert: RingpostDeliveriesLost
        expr: rate(ringpost_jobs_lost_deliveries_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Workers keep going away while they hold jobs."

      - alert: RingpostCronLate
        # The gauge keeps its value until the next tick, so one catch-up after a restart must not count.
        expr: ringpost_cron_lateness_seconds > 60 and changes(ringpost_cron_lateness_seconds[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Cron entries are firing over a minute late."
