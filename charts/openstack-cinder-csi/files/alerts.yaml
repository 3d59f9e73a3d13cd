groups:
  - name: moorline-cinder-csi
    rules:
      - alert: MoorlineVolumeDown
        expr: >-
          absent(up{job="cinder-csi-plugin"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No CSI controller answers.
          description: Read the pod's log. A bad cloud.conf stops it at start.
      - alert: MoorlineVolumeCallsFailing
        expr: >-
          sum by (method) (
          rate(moorline_csi_operation_duration_seconds_count{job="cinder-csi-plugin",
          code!~"OK|Aborted|NotFound"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: CSI {{ $labels.method }} calls keep failing.
          description: Read the Events of pending claims and pods, or run kubectl openstack status.
      - alert: MoorlineVolumeCloudErrors
        expr: >-
          sum(rate(openstack_api_request_errors_total{job="cinder-csi-plugin"}[10m]))
          / sum(rate(openstack_api_requests_total{job="cinder-csi-plugin"}[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the CSI controller's OpenStack requests fail.
          description: Run kubectl openstack doctor.
      - alert: MoorlineVolumeThrottled
        expr: >-
          sum(rate(moorline_openstack_throttled_total{job="cinder-csi-plugin", reason="cloud"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: OpenStack keeps answering the CSI controller with 429.
          description: Work is slowed to the cloud's rate limit. Ask the cloud's operator for more.
      - alert: MoorlineVolumeConfigRefused
        expr: >-
          min(moorline_config_last_reload_successful{job="cinder-csi-plugin"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The CSI controller refused a changed configuration.
          description: It runs on the last good one, which a restart would lose. Its log names the cause.
      - alert: MoorlineVolumeCredentialExpiring
        expr: >-
          min by (credential) (moorline_credentials_expiry_timestamp_seconds{job="cinder-csi-plugin"})
          - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Application credential {{ $labels.credential }} expires in less than 14 days.
          description: Create a new one and put it in the Secret. No restart is needed.
      - alert: MoorlineVolumeQuotaNearlyFull
        expr: >-
          max by (cloud, resource, volume_type) (moorline_csi_quota_used{job="cinder-csi-plugin"})
          / max by (cloud, resource, volume_type) (moorline_csi_quota_limit{job="cinder-csi-plugin"} > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The project has used {{ $value | humanizePercentage }} of its quota of {{ $labels.resource }}.
          description: Delete what is unused, or ask the cloud's operator for more. New claims fail once it is full.
