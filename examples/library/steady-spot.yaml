# The cheapest type, c5.large, has a high published interruption rate, so m5.large is launched.
# EC2 then takes three of those back, and their zone is avoided for hours, where it would be for minutes.
#
#   plimsoll simulate -f examples/library/cluster.yaml -f examples/library/steady-spot.yaml
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: steady-spot}
spec:
  module: {builtin: steady-spot}
  settings: {interruptions: 1, maxRatePercent: 15}
  dataFrom: [{configMap: {namespace: kube-system, name: interruption-rates}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: kube-system, name: interruption-rates}
data: {c5.large: "20", m5.large: "5"}
---
apiVersion: plimsoll.sh/v1alpha1
kind: Region
metadata: {name: us-east-1}
spec:
  subnets:
  - {id: subnet-a, zone: us-east-1a, cidr: 10.0.0.0/20, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-b, zone: us-east-1b, cidr: 10.0.16.0/20, tags: {karpenter.sh/discovery: demo}}
  spotPrices:
  - {instanceType: c5.large, zone: us-east-1a, price: 0.020}
  - {instanceType: m5.large, zone: us-east-1a, price: 0.030}
  - {instanceType: m5.large, zone: us-east-1b, price: 0.040}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default, annotations: {plimsoll.sh/policies: steady-spot}}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [c5.large, m5.large]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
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
---
apiVersion: plimsoll.sh/v1alpha1
kind: Scenario
metadata: {name: steady-spot}
spec:
  duration: 30m
  steps:
  - {at: 5m, reclaimSpot: 3}
  - {at: 20m, scale: {workload: web, replicas: 6}}
