namespace: penstock
resources: [namespace.yaml, server.yaml, mount.yaml]
images:
  - name: penstock
    newName: registry.example.org/penstock
    newTag: 0.1.0
