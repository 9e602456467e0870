# An m7i costs 5% more than an m5, and this team has measured that it does 40% more work. The nodes are m7i.
#
#   plimsoll simulate -f examples/library/cluster.yaml -f examples/library/price-performance.yaml
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: price-performance}
spec:
  module: {builtin: price-performance}
  settings: {families: {m7i: 1.4}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default, annotations: {plimsoll.sh/policies: price-performance}}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large, m7i.large]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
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
