apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Secret
metadata: {name: password, namespace: shop}
stringData: {password: hunter2}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: shop}
data:
  "on": "yes"
  "n": "Off"
  octal: "0755"
  other-octal: "0o7"
  grouped: "1_000"
  exponent: "1e3"
  sexagesimal: "1:30"
  date: "2001-01-01"
  merge: "<<"
  nothing: "~"
  empty: ""
  lines: "  indented\n\nends: in spaces  \n\n"
  control: "a\tb\r\n\e[0m\u0085\u2028"
  long: "word word word word word word word word word word word word word word word word word word  word word word word word # word"
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: "lab.invalid/pause:1"}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once, namespace: shop}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: once, image: "lab.invalid/pause:1"}]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: carts.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Cart, plural: carts}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: example.com/v1
kind: Cart
metadata: {name: mine, namespace: shop}
spec: {items: 9007199254740993}
