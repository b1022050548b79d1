# For `promtool test rules`. Each alert has a stream that must fire it and one that must not.
rule_files:
  - ../../docker/prometheus/alerts.yml

tests:
  - name: drift alerts once for all replicas, and a fault alerts at every visit
    interval: 1m
    input_series:
      - {series: 'typica_alert{stream="a", kind="drift", severity="warning", silenced="false", instance="1"}', values: 0 1 1 0 0 0}
      - {series: 'typica_alert{stream="a", kind="drift", severity="warning", silenced="false", instance="2"}', values: 0 1 1 0 0 0}
      - {series: 'typica_alert{stream="a", kind="fault", severity="critical", silenced="false"}', values: 0 0 0 1 0 1}
      - {series: 'typica_alert{stream="b", kind="drift", severity="warning", silenced="true"}', values: 1x5}
    alert_rule_test:
      - {eval_time: 0m, alertname: TypicaUnreviewedEnvironment}
      - eval_time: 2m
        alertname: TypicaUnreviewedEnvironment
        exp_alerts:
          - exp_labels: {stream: a, kind: drift, severity: warning}
            exp_annotations: {summary: "a differs from its normal environments: drift."}
      - {eval_time: 3m, alertname: TypicaUnreviewedEnvironment}
      - eval_time: 3m
        alertname: TypicaFault
        exp_alerts:
          - exp_labels: {stream: a, kind: fault, severity: critical}
            exp_annotations: {summary: "a is in an environment that is marked as a fault."}
      - {eval_time: 4m, alertname: TypicaFault}
      - eval_time: 5m
        alertname: TypicaFault
        exp_alerts:
          - exp_labels: {stream: a, kind: fault, severity: critical}
            exp_annotations: {summary: "a is in an environment that is marked as a fault."}

  - name: an object alerts until it is resolved, unless it is silenced
    interval: 1m
    input_series:
      - {series: 'typica_alert{stream="a", kind="object", severity="warning", silenced="false"}', values: 0 1 0}
      - {series: 'typica_alert{stream="b", kind="object", severity="warning", silenced="true"}', values: 1x2}
    alert_rule_test:
      - eval_time: 1m
        alertname: TypicaObject
        exp_alerts:
          - exp_labels: {stream: a, kind: object, severity: warning}
            exp_annotations: {summary: "An object has appeared in a zone of a, or has been removed."}
      - {eval_time: 2m, alertname: TypicaObject}

  - name: an environment visited between two scrapes is reported, but not a stream's first
    interval: 1m
    input_series:
      - {series: 'typica_events_total{stream="a", type="opened"}', values: 1 1 2x20}
      - {series: 'typica_environments{stream="a"}', values: 1 1 2x20}
      - {series: 'typica_events_total{stream="b", type="opened"}', values: 0 0 1x20}
      - {series: 'typica_environments{stream="b"}', values: 0 0 1x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: TypicaEnvironmentOpened
        exp_alerts:
          - exp_labels: {stream: a, severity: info}
            exp_annotations: {summary: a opened an environment in the last ten minutes.}
      - {eval_time: 15m, alertname: TypicaEnvironmentOpened}

  - name: a fault of the view alerts with its severity, unless it is silenced
    interval: 1m
    input_series:
      - {series: 'typica_alert{stream="a", kind="blocked", severity="warning", silenced="false"}', values: 0 1x7 0}
      - {series: 'typica_alert{stream="a", kind="defocused", severity="warning", silenced="false"}', values: 0 1x7 0}
      - {series: 'typica_alert{stream="b", kind="moved", severity="critical", silenced="true"}', values: 1x10}
    alert_rule_test:
      - eval_time: 1m
        alertname: TypicaTampering
        exp_alerts:
          - exp_labels: {stream: a, kind: blocked, cause: blocked, severity: warning}
            exp_annotations: {summary: "The view of a is blocked."}
      - {eval_time: 2m, alertname: TypicaOutOfFocus}
      - eval_time: 7m
        alertname: TypicaOutOfFocus
        exp_alerts:
          - exp_labels: {stream: a, kind: defocused, severity: warning}
            exp_annotations: {summary: "The picture of a is out of focus."}
      - {eval_time: 9m, alertname: TypicaTampering}
      - {eval_time: 9m, alertname: TypicaOutOfFocus}

  - name: a burst of defects is reported for ten minutes, and a purge that is late after as many
    interval: 1m
    input_series:
      - {series: 'typica_alert{stream="a", kind="defects", severity="warning", silenced="false"}', values: 0 0 1 0x20}
      - {series: 'typica_alert{stream="b", kind="defects", severity="warning", silenced="false"}', values: 0x22}
      - {series: typica_purge_overdue_seconds, values: 0 0 60+60x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: TypicaDefectBurst
        exp_alerts:
          - exp_labels: {stream: a, kind: defects, severity: warning}
            exp_annotations: {summary: a has a burst of failed parts.}
      - {eval_time: 15m, alertname: TypicaDefectBurst}
      - {eval_time: 5m, alertname: TypicaPurgeOverdue}
      - eval_time: 15m
        alertname: TypicaPurgeOverdue
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Images that were erased or have expired are still on Redis's disk.}

  - name: atypicality must last, and a silent stream has none
    interval: 1m
    input_series:
      - {series: 'typica_images_total{stream="a"}', values: 0+100x15}
      - {series: 'typica_atypical_images_total{stream="a"}', values: 0+80x15}
      - {series: 'typica_images_total{stream="brief"}', values: 0+100x15}
      - {series: 'typica_atypical_images_total{stream="brief"}', values: 0x4 100 200x10}
      - {series: 'typica_images_total{stream="silent"}', values: 100x15}
      - {series: 'typica_atypical_images_total{stream="silent"}', values: 100x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: TypicaSustainedAtypicality}
      - eval_time: 10m
        alertname: TypicaSustainedAtypicality
        exp_alerts:
          - exp_labels: {stream: a, severity: info}
            exp_annotations: {summary: Most images from a fit no known environment.}

  - name: a burst between two scrapes fires; a busy stream's false alarms and a slow one's single outlier do not
    interval: 15s
    input_series:
      - {series: 'typica_images_total{stream="a"}', values: 0+50x60}
      - {series: 'typica_outliers_total{stream="a"}', values: 0x10 40x50}
      - {series: 'typica_images_total{stream="busy"}', values: 0+10000x60}
      - {series: 'typica_outliers_total{stream="busy"}', values: 0+10x60}
      - {series: 'typica_images_total{stream="slow"}', values: 0+1x60}
      - {series: 'typica_outliers_total{stream="slow"}', values: 0x10 1x50}
    alert_rule_test:
      - {eval_time: 2m, alertname: TypicaOutlierBurst}
      - eval_time: 7m
        alertname: TypicaOutlierBurst
        exp_alerts:
          - exp_labels: {stream: a, severity: info}
            exp_annotations: {summary: a sent a burst of images that score over the threshold.}
      - {eval_time: 14m, alertname: TypicaOutlierBurst}

  - name: a dead camera is named with its cause
    interval: 1m
    input_series:
      - {series: 'typica_alert{stream="a", kind="frozen", severity="critical", silenced="false"}', values: 0 1 1 1}
      - {series: 'typica_alert{stream="b", kind="blank", severity="critical", silenced="false"}', values: 0 0 1 0}
    alert_rule_test:
      - eval_time: 2m
        alertname: TypicaDeadCamera
        exp_alerts:
          - exp_labels: {stream: a, kind: frozen, health: frozen, severity: critical}
            exp_annotations: {summary: "The feed of a is frozen."}

  - name: fouling is slow
    interval: 1m
    input_series:
      - {series: 'typica_sharpness_ratio{stream="a"}', values: 1-0.002x300}
      - {series: 'typica_sharpness_ratio{stream="shower"}', values: 1x250 0.3x15 1x35}
    alert_rule_test:
      - {eval_time: 2h, alertname: TypicaFouling}
      - eval_time: 5h
        alertname: TypicaFouling
        exp_alerts:
          - exp_labels: {stream: a, severity: info}
            exp_annotations: {summary: a has long been softer than its last normal environment. Check the lens.}

  - name: the trainer lags, fails or is gone
    interval: 1m
    input_series:
      - {series: 'typica_training_lag_seconds{stream="a"}', values: 0+60x20}
      - {series: 'typica_training_lag_seconds{stream="b"}', values: 30x20}
      - {series: 'typica_events_total{stream="a", type="training_failed"}', values: 0x5 1x15}
      - {series: 'typica_events_total{stream="b", type="training_failed"}', values: 1x20}
      - {series: typica_workers, values: 1 0 1x10 0x10}
    alert_rule_test:
      - {eval_time: 12m, alertname: TypicaTrainerLagging}
      - eval_time: 17m
        alertname: TypicaTrainerLagging
        exp_alerts:
          - exp_labels: {stream: a, severity: warning}
            exp_annotations: {summary: Training for a is over ten minutes behind.}
      - eval_time: 7m
        alertname: TypicaTrainingFailed
        exp_alerts:
          - exp_labels: {stream: a, severity: warning}
            exp_annotations: {summary: A training round for a was discarded. Its events say why.}
      - {eval_time: 1m, alertname: TypicaNoWorker}
      - eval_time: 17m
        alertname: TypicaNoWorker
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No worker is connected, so nothing is learned."}

  - name: the service is down or failing; refusals are not failures
    interval: 1m
    input_series:
      - {series: 'up{job="typica", instance="api:8000"}', values: 1 0 0 1x20}
      - {series: 'typica_http_requests_total{route="/batches", status="200"}', values: 0+100x30}
      - {series: 'typica_http_requests_total{route="/batches", status="422"}', values: 0+100x30}
      - {series: 'typica_http_requests_total{route="/embed", status="503"}', values: 0+100x30}
      - {series: 'typica_http_requests_total{route="/batches", status="503"}', values: 0x10 0+50x20}
    alert_rule_test:
      - eval_time: 2m
        alertname: TypicaDown
        exp_alerts:
          - exp_labels: {job: typica, instance: "api:8000", severity: critical}
            exp_annotations: {summary: "api:8000 gives no metrics: the API or its Redis is down, or the key is wrong."}
      - {eval_time: 3m, alertname: TypicaDown}
      - {eval_time: 10m, alertname: TypicaIngestErrors}
      - eval_time: 25m
        alertname: TypicaIngestErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Over 5% of batches meet a server error.}

  - name: records wait for the database; a short wait is no alert
    interval: 1m
    input_series:
      - {series: 'typica_record_backlog_seconds{stream="a"}', values: 0+60x20}
      - {series: 'typica_record_backlog_seconds{stream="b"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: TypicaRecordBacklog}
      - eval_time: 17m
        alertname: TypicaRecordBacklog
        exp_alerts:
          - exp_labels: {stream: a, severity: warning}
            exp_annotations: {summary: The records of a have waited over 15 minutes for the database.}

  - name: a receiver keeps failing; one failed attempt is no alert
    interval: 1m
    input_series:
      - {series: 'typica_receiver_failures{receiver="1", service="ntfy", instance="a"}', values: 0+2x10}
      - {series: 'typica_receiver_failures{receiver="1", service="ntfy", instance="b"}', values: 0+2x10}
      - {series: 'typica_receiver_failures{receiver="2", service="JSON", instance="a"}', values: 0x6 1 0x3}
    alert_rule_test:
      - {eval_time: 3m, alertname: TypicaReceiverFailing}
      - eval_time: 7m
        alertname: TypicaReceiverFailing
        exp_alerts:
          - exp_labels: {receiver: "1", service: ntfy, severity: critical}
            exp_annotations: {summary: Notifications do not reach receiver 1 (ntfy).}
