apiVersion: 1
providers:
  - name: Siding
    type: file
    options: {path: /etc/grafana/dashboards}
