# For credentials in the group kubeboot:agents.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kubeboot:node"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kubeboot:node"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubeboot:node"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "kubeboot:agents"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kubeboot:events", namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kubeboot:events", namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubeboot:events"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "kubeboot:agents"}]
---
# Leave the rest out if the agent has no --channels. An addon may hold any object, roles included,
# so this is as strong as cluster-admin. Narrow it to the kinds that your channels use.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kubeboot:addons"}
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, clusterroles], verbs: [bind, escalate]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kubeboot:addons"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubeboot:addons"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "kubeboot:agents"}]
