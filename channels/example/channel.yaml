# After editing a manifest, put its new hash here: sha256sum hello/v1.yaml
kind: Addons
metadata:
  name: example
spec:
  addons:
    - name: hello.example.kubeboot.io
      id: v1
      manifest: hello/v1.yaml
      manifestHash: 42f8dbf42151b5f9dea26b070fce232e78758a1d56d82f33f2697317008dd8a9
    - name: node-viewer.example.kubeboot.io
      id: v1
      kubernetesVersion: ">=1.22.0"
      manifest: node-viewer/v1.yaml
      manifestHash: e3a3c39a82b71d85060e2c2e2a67f695946b9a9ae40e27d3b9e0690879c37672
