# Siding on its own, beside an application that keeps its consumer.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: warehouse-siding
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: warehouse-siding
  template:
    metadata:
      labels:
        app.kubernetes.io/name: warehouse-siding
        siding: "true"
    spec:
      # A stop takes at most drain_timeout (20s) and 5s.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      containers:
        - name: siding
          image: siding
          ports:
            - {name: siding, containerPort: 9464}
          volumeMounts:
            - {name: siding, mountPath: /etc/siding, readOnly: true}
            - {name: kafka-credentials, mountPath: /etc/kafka, readOnly: true}
          # Neither probe fails for an outage of Kafka or of the application.
          startupProbe:
            httpGet: {path: /readyz, port: siding}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: siding}
            timeoutSeconds: 6
            periodSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: siding
          configMap: {name: warehouse-siding}
        - name: kafka-credentials
          secret: {secretName: kafka-credentials, optional: true}
