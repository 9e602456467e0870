# Each pod needs a node of 2 vCPUs at $0.096. Team ml gets four, team shop three, and the others all that they ask for.
#
#   plimsoll simulate -f examples/library/cluster.yaml -f examples/library/team-quota.yaml
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: team-quota}
spec:
  module: {builtin: team-quota}
  settings:
    teams:
      ml: {vcpus: 8}
      shop: {namespaces: [cart], dollarsPerHour: 0.30}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default, annotations: {plimsoll.sh/policies: team-quota}}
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
metadata: {name: train, namespace: ml}
spec:
  replicas: 6
  selector: {matchLabels: {app: train}}
  template:
    metadata: {labels: {app: train}}
    spec:
      containers: [{name: train, image: train, resources: {requests: {cpu: 1500m}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart, namespace: cart}
spec:
  replicas: 6
  selector: {matchLabels: {app: cart}}
  template:
    metadata: {labels: {app: cart}}
    spec:
      containers: [{name: cart, image: cart, resources: {requests: {cpu: 1500m}}}]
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
