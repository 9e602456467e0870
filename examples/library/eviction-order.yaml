# A new image drifts the node. Its frontend is evicted first, and its database last.
#
#   plimsoll simulate -f examples/library/cluster.yaml -f examples/library/eviction-order.yaml
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: eviction-order}
spec:
  module: {builtin: eviction-order}
  settings: {label: tier, order: [frontend, "*", database]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default, annotations: {plimsoll.sh/policies: eviction-order}}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  replicas: 1
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db, tier: database}}
    spec:
      containers: [{name: db, image: db, resources: {requests: {cpu: 500m}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: jobs}
spec:
  replicas: 1
  selector: {matchLabels: {app: jobs}}
  template:
    metadata: {labels: {app: jobs}}
    spec:
      containers: [{name: jobs, image: jobs, resources: {requests: {cpu: 400m}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, tier: frontend}}
    spec:
      containers: [{name: web, image: web, resources: {requests: {cpu: 300m}}}]
---
apiVersion: plimsoll.sh/v1alpha1
kind: Scenario
metadata: {name: eviction-order}
spec:
  duration: 15m
  steps:
  - {at: 5m, publishImage: v2}
