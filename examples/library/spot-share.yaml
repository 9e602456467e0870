# Forty pods need a node each. Twenty of the nodes are spot.
#
#   plimsoll simulate -f examples/library/cluster.yaml -f examples/library/spot-share.yaml
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: spot-share}
spec:
  module: {builtin: spot-share}
  settings: {percent: 50}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default, annotations: {plimsoll.sh/policies: spot-share}}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 40
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: web, resources: {requests: {cpu: 1500m}}}]
