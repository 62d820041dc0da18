apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: siding
spec:
  selector:
    matchLabels:
      siding: "true"
  podMetricsEndpoints:
    - port: siding
      interval: 15s
