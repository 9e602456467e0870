# Twelve pods need a node each. Four nodes are launched every two minutes.
#
#   plimsoll simulate -f examples/library/cluster.yaml -f examples/library/launch-rate.yaml
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: launch-rate}
spec:
  module: {builtin: launch-rate}
  settings: {nodes: 4, perMinutes: 2}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default, annotations: {plimsoll.sh/policies: launch-rate}}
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
metadata: {name: web}
spec:
  replicas: 12
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: web, resources: {requests: {cpu: 1500m}}}]
