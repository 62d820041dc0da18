apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
# The name gets a hash of the content, so a changed file rolls the pods.
configMapGenerator:
  - name: billing-siding
    files: [siding.yaml]
images:
  - name: siding
    newName: registry.example.com/siding
    newTag: 0.1.0
