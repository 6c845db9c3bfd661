# Lets tests see every request that the programs under test make.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users: [agent, reader, limited]
  - level: None
