# Both shapes together. Each directory also builds alone: keep those that you need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [sidecar, beside, monitoring]
