# Every API replica reports the same figures for a stream, so each rule takes their maximum and never their sum.
# A rule on `typica_alert` takes its severity from Typica, and obeys its overrides and silences. The other rules of a
# stream are `info`. They read counters, so they see what came and went between two scrapes.
groups:
  - name: typica-streams
    rules:
      - alert: TypicaUnreviewedEnvironment
        expr: >
          max by (stream, kind, severity) (typica_alert{kind=~"drift|new_product|low_visibility|conditions", silenced="false"}) == 1
        annotations:
          summary: "{{ $labels.stream }} differs from its normal environments: {{ $labels.kind }}."

      - alert: TypicaFault
        expr: >
          max by (stream, kind, severity) (typica_alert{kind="fault", silenced="false"}) == 1
        annotations:
          summary: "{{ $labels.stream }} is in an environment that is marked as a fault."

      - alert: TypicaObject
        expr: >
          max by (stream, kind, severity) (typica_alert{kind="object", silenced="false"}) == 1
        annotations:
          summary: "An object has appeared in a zone of {{ $labels.stream }}, or has been removed."

      - alert: TypicaEnvironmentOpened
        expr: >
          max by (stream) (increase(typica_events_total{type="opened"}[10m])) > 0
          and max by (stream) (typica_environments) > 1
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.stream }} opened an environment in the last ten minutes."

      - alert: TypicaSustainedAtypicality
        expr: >
          max by (stream) (increase(typica_atypical_images_total[5m]) / increase(typica_images_total[5m])) > 0.5
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Most images from {{ $labels.stream }} fit no known environment."

      - alert: TypicaOutlierBurst
        expr: >
          max by (stream) (increase(typica_outliers_total[2m])) >= 10
          and max by (stream) (increase(typica_outliers_total[2m]) / increase(typica_images_total[2m])) > 0.05
        keep_firing_for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.stream }} sent a burst of images that score over the threshold."

      - alert: TypicaDeadCamera
        expr: >
          label_replace(
            max by (stream, kind, severity) (typica_alert{kind=~"stale|frozen|blank", silenced="false"}) == 1,
            "health", "$1", "kind", "(.*)")
        for: 1m
        annotations:
          summary: "The feed of {{ $labels.stream }} is {{ $labels.health }}."

      - alert: TypicaTampering
        expr: >
          label_replace(
            max by (stream, kind, severity) (typica_alert{kind=~"moved|blocked", silenced="false"}) == 1,
            "cause", "$1", "kind", "(.*)")
        annotations:
          summary: "The view of {{ $labels.stream }} is {{ $labels.cause }}."

      - alert: TypicaOutOfFocus
        expr: >
          max by (stream, kind, severity) (typica_alert{kind="defocused", silenced="false"}) == 1
        for: 5m
        annotations:
          summary: "The picture of {{ $labels.stream }} is out of focus."

      - alert: TypicaDefectBurst
        expr: >
          max by (stream, kind, severity) (typica_alert{kind="defects", silenced="false"}) == 1
        keep_firing_for: 10m
        annotations:
          summary: "{{ $labels.stream }} has a burst of failed parts."

      - alert: TypicaFouling
        expr: max by (stream) (avg_over_time(typica_sharpness_ratio[1h])) < 0.7
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.stream }} has long been softer than its last normal environment. Check the lens."

  - name: typica-service
    rules:
      - alert: TypicaTrainerLagging
        expr: max by (stream) (typica_training_lag_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Training for {{ $labels.stream }} is over ten minutes behind."

      - alert: TypicaTrainingFailed
        expr: max by (stream) (increase(typica_events_total{type="training_failed"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A training round for {{ $labels.stream }} was discarded. Its events say why."

      - alert: TypicaNoWorker
        expr: max(typica_workers) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: No worker is connected, so nothing is learned.

      - alert: TypicaPurgeOverdue
        expr: max(typica_purge_overdue_seconds) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Images that were erased or have expired are still on Redis's disk.

      - alert: TypicaRecordBacklog
        expr: max by (stream) (typica_record_backlog_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "The records of {{ $labels.stream }} have waited over 15 minutes for the database."

      - alert: TypicaReceiverFailing
        expr: max by (receiver, service) (typica_receiver_failures) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Notifications do not reach receiver {{ $labels.receiver }} ({{ $labels.service }})."

      - alert: TypicaDown
        expr: up{job="typica"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics: the API or its Redis is down, or the key is wrong."

      - alert: TypicaIngestErrors
        expr: >
          sum(rate(typica_http_requests_total{route="/batches", status=~"5.."}[5m]))
          / sum(rate(typica_http_requests_total{route="/batches"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of batches meet a server error.
