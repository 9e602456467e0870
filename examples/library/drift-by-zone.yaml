# A new image drifts six nodes in three zones. The budget would let all go at once, and they go a zone at a time.
#
#   plimsoll simulate -f examples/library/cluster.yaml -f examples/library/drift-by-zone.yaml
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: drift-by-zone}
spec:
  module: {builtin: drift-by-zone}
  settings: {order: [us-east-1c]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default, annotations: {plimsoll.sh/policies: drift-by-zone}}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a, us-east-1b, us-east-1c]}
  disruption: {budgets: [{nodes: 100%}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: web, resources: {requests: {cpu: 1500m}}}]
---
apiVersion: plimsoll.sh/v1alpha1
kind: Scenario
metadata: {name: drift-by-zone}
spec:
  duration: 30m
  steps:
  - {at: 5m, publishImage: v2}
