# An addon with a namespace, a CRD and an object of that CRD, in no particular order.
apiVersion: example.kubeboot.io/v1
kind: Greeting
metadata:
  name: world
  namespace: hello
spec:
  text: Hello from the example channel
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
  namespace: hello
data:
  try: Edit or delete this ConfigMap while the agent runs, and watch it come back.
---
apiVersion: v1
kind: Namespace
metadata:
  name: hello
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: greetings.example.kubeboot.io
spec:
  group: example.kubeboot.io
  scope: Namespaced
  names: {kind: Greeting, plural: greetings, singular: greeting}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Text, type: string, jsonPath: .spec.text}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                text: {type: string}
