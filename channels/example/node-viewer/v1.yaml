# A service account that may read Nodes, and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-viewer
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: example:node-viewer
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: example:node-viewer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: example:node-viewer
subjects:
  - kind: ServiceAccount
    name: node-viewer
    namespace: kube-system
