# For `promtool test rules`.
rule_files:
  - ../../../charts/*/files/alerts.yaml
tests:
  - name: ordinary trouble fires no alert
    interval: 1m
    input_series:
      - {series: 'up{job="openstack-cloud-controller-manager"}', values: 1x90}
      - {series: 'openstack_api_requests_total{job="openstack-cloud-controller-manager"}', values: 0+10x90}
      - {series: 'openstack_api_request_errors_total{job="openstack-cloud-controller-manager"}', values: 0+1x90}
      - {series: 'moorline_openstack_throttled_total{job="openstack-cloud-controller-manager", reason="rate_limit"}', values: 0+1x90}
      - {series: 'moorline_config_last_reload_successful{job="openstack-cloud-controller-manager"}', values: 1x90}
      - {series: 'moorline_credentials_expiry_timestamp_seconds{job="openstack-cloud-controller-manager", credential="a"}', values: 2592000x90}
      - {series: 'up{job="cinder-csi-plugin"}', values: 1x90}
      - {series: 'openstack_api_requests_total{job="cinder-csi-plugin"}', values: 0+10x90}
      - {series: 'openstack_api_request_errors_total{job="cinder-csi-plugin"}', values: 0+1x90}
      - {series: 'moorline_openstack_throttled_total{job="cinder-csi-plugin", reason="rate_limit"}', values: 0+1x90}
      - {series: 'moorline_config_last_reload_successful{job="cinder-csi-plugin"}', values: 1x90}
      - {series: 'moorline_credentials_expiry_timestamp_seconds{job="cinder-csi-plugin", credential="a"}', values: 2592000x90}
      - {series: 'moorline_loadbalancer_services{job="openstack-cloud-controller-manager", state="waiting"}', values: 1x90}
      - {series: 'moorline_loadbalancer_held_total{job="openstack-cloud-controller-manager", brake="paused"}', values: 0+1x90}
      - {series: 'moorline_loadbalancer_drift_repairs_total{job="openstack-cloud-controller-manager"}', values: 0x70 1x19}
      - {series: 'moorline_csi_operation_duration_seconds_count{job="cinder-csi-plugin", method="CreateVolume", code="Aborted"}', values: 0+1x90}
      - {series: 'moorline_csi_quota_used{job="cinder-csi-plugin", resource="gigabytes"}', values: 89x90}
      - {series: 'moorline_csi_quota_limit{job="cinder-csi-plugin", resource="gigabytes"}', values: 100x90}
      - {series: 'moorline_csi_quota_used{job="cinder-csi-plugin", resource="backups"}', values: 1x90}
      - {series: 'moorline_csi_quota_limit{job="cinder-csi-plugin", resource="backups"}', values: 0x90}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 75m
        exp_samples: [{labels: '{}', value: 0}]
  - name: lasting trouble fires every alert
    interval: 1m
    input_series:
      - {series: 'up{job="openstack-cloud-controller-manager"}', values: 0x90}
      - {series: 'openstack_api_requests_total{job="openstack-cloud-controller-manager"}', values: 0+10x90}
      - {series: 'openstack_api_request_errors_total{job="openstack-cloud-controller-manager"}', values: 0+5x90}
      - {series: 'moorline_openstack_throttled_total{job="openstack-cloud-controller-manager", reason="cloud"}', values: 0+1x90}
      - {series: 'moorline_config_last_reload_successful{job="openstack-cloud-controller-manager"}', values: 0x90}
      - {series: 'moorline_credentials_expiry_timestamp_seconds{job="openstack-cloud-controller-manager", credential="a"}', values: 604800x90}
      - {series: 'up{job="cinder-csi-plugin"}', values: 0x90}
      - {series: 'openstack_api_requests_total{job="cinder-csi-plugin"}', values: 0+10x90}
      - {series: 'openstack_api_request_errors_total{job="cinder-csi-plugin"}', values: 0+5x90}
      - {series: 'moorline_openstack_throttled_total{job="cinder-csi-plugin", reason="cloud"}', values: 0+1x90}
      - {series: 'moorline_config_last_reload_successful{job="cinder-csi-plugin"}', values: 0x90}
      - {series: 'moorline_credentials_expiry_timestamp_seconds{job="cinder-csi-plugin", credential="a"}', values: 604800x90}
      - {series: 'moorline_loadbalancer_services{job="openstack-cloud-controller-manager", state="failing"}', values: 1x90}
      - {series: 'moorline_loadbalancer_held_total{job="openstack-cloud-controller-manager", brake="deletion_limit"}', values: 0+1x90}
      - {series: 'moorline_loadbalancer_drift_repairs_total{job="openstack-cloud-controller-manager"}', values: 0+1x90}
      - {series: 'moorline_csi_operation_duration_seconds_count{job="cinder-csi-plugin", method="CreateVolume", code="Internal"}', values: 0+1x90}
      - {series: 'moorline_csi_quota_used{job="cinder-csi-plugin", resource="gigabytes"}', values: 91x90}
      - {series: 'moorline_csi_quota_limit{job="cinder-csi-plugin", resource="gigabytes"}', values: 100x90}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 75m
        exp_samples: [{labels: '{}', value: 15}]
