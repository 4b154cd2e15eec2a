# UNTESTED: no cluster has run this. docs/install.md says what was checked, and how to use it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [gateway.yaml]

images:
  - {name: weir, newName: registry.example.com/weir, newTag: set-me}

# The name changes with the policy, so a new one is rolled out like a new
# image. If it has a fault, no new pod gets ready and the old ones serve on.
configMapGenerator:
  - {name: weir, files: [weir.yaml]}
