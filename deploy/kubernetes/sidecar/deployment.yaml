# Siding in the application's pod, as a native sidecar (Kubernetes 1.29 or later).
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: billing
  template:
    metadata:
      labels:
        app.kubernetes.io/name: billing
        siding: "true"
    spec:
      # The application is stopped first and Siding after it, both within this time.
      terminationGracePeriodSeconds: 60
      initContainers:
        - name: siding
          restartPolicy: Always
          image: siding
          ports:
            - {name: siding, containerPort: 9464}
          volumeMounts:
            - {name: siding, mountPath: /etc/siding, readOnly: true}
            - {name: kafka-credentials, mountPath: /etc/kafka, readOnly: true}
          # The application starts once the startup probe passes, and Siding joins its group after that.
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
      containers:
        - name: billing
          image: registry.example.com/billing:1.0.0
          ports:
            - {name: http, containerPort: 8080}
      volumes:
        - name: siding
          configMap: {name: billing-siding}
        - name: kafka-credentials
          secret: {secretName: kafka-credentials, optional: true}
