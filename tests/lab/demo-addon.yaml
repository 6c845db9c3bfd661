apiVersion: v1
kind: Namespace
metadata: {name: demo}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: hello, namespace: demo}
spec:
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      tolerations: [{operator: Exists}]
      containers: [{name: hello, image: "lab.invalid/pause:1"}]
