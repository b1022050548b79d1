apiVersion: 1
providers:
  - name: Typica
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
