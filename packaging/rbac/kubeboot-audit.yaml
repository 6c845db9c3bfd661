# For `kubeboot plan` and `channels diff`, with credentials in the group kubeboot:auditors.
# Comparing addons means reading their objects, Secrets included. Without --channels, `get` on nodes is enough.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kubeboot:audit"}
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kubeboot:audit"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubeboot:audit"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "kubeboot:auditors"}]
