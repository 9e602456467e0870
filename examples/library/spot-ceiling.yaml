# Spot costs 94% of on demand here, which is not worth the interruptions. The nodes are on demand.
#
#   plimsoll simulate -f examples/library/cluster.yaml -f examples/library/spot-ceiling.yaml
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: spot-ceiling}
spec:
  module: {builtin: spot-ceiling}
  settings: {percentOfOnDemand: 70}
---
apiVersion: plimsoll.sh/v1alpha1
kind: Region
metadata: {name: us-east-1}
spec:
  subnets: [{id: subnet-a, zone: us-east-1a, cidr: 10.0.0.0/20, tags: {karpenter.sh/discovery: demo}}]
  spotPrices: [{instanceType: m5.large, zone: us-east-1a, price: 0.090}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default, annotations: {plimsoll.sh/policies: spot-ceiling}}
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
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: web, resources: {requests: {cpu: 1500m}}}]
