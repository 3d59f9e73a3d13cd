groups:
  - name: moorline-controller-manager
    rules:
      - alert: MoorlineManagerDown
        expr: >-
          absent(up{job="openstack-cloud-controller-manager"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No controller manager answers.
          description: Read the pod's log. A bad cloud.conf stops it at start.
      - alert: MoorlineServicesFailing
        expr: >-
          sum(moorline_loadbalancer_services{job="openstack-cloud-controller-manager", state="failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A Service's load balancer keeps failing to reconcile.
          description: Run kubectl openstack status, or read the Service's Events.
      - alert: MoorlineDeletionLimitReached
        expr: >-
          sum(increase(moorline_loadbalancer_held_total{job="openstack-cloud-controller-manager",
          brake="deletion_limit"}[15m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Drift repair wants to delete or replace more than its limit allows.
          description: Run kubectl openstack plan to see what, before later drift checks do it.
      - alert: MoorlineDriftKeepsReturning
        expr: >-
          sum(increase(moorline_loadbalancer_drift_repairs_total{job="openstack-cloud-controller-manager"}[10m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Drift has been repaired again and again for an hour.
          description: Something else edits the load balancers, such as a clone of this cluster.
      - alert: MoorlineManagerCloudErrors
        expr: >-
          sum(rate(openstack_api_request_errors_total{job="openstack-cloud-controller-manager"}[10m]))
          / sum(rate(openstack_api_requests_total{job="openstack-cloud-controller-manager"}[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the controller manager's OpenStack requests fail.
          description: Run kubectl openstack doctor.
      - alert: MoorlineManagerThrottled
        expr: >-
          sum(rate(moorline_openstack_throttled_total{job="openstack-cloud-controller-manager",
          reason="cloud"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: OpenStack keeps answering the controller manager with 429.
          description: Work is slowed to the cloud's rate limit. Ask the cloud's operator for more.
      - alert: MoorlineManagerConfigRefused
        expr: >-
          min(moorline_config_last_reload_successful{job="openstack-cloud-controller-manager"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The controller manager refused a changed configuration.
          description: It runs on the last good one, which a restart would lose. Its log names the cause.
      - alert: MoorlineManagerCredentialExpiring
        expr: >-
          min by (credential) (moorline_credentials_expiry_timestamp_seconds{job="openstack-cloud-controller-manager"})
          - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Application credential {{ $labels.credential }} expires in less than 14 days.
          description: Create a new one and put it in the Secret. No restart is needed.
