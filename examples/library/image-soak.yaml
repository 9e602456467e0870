# A new image comes out. The canary pool rolls to it at once, and the main pool an hour later.
#
#   plimsoll simulate -f examples/library/cluster.yaml -f examples/library/image-soak.yaml
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: image-soak}
spec:
  module: {builtin: image-soak}
  settings: {hours: 1, rings: {canary: 0}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: canary, annotations: {plimsoll.sh/policies: image-soak}}
spec:
  template:
    metadata: {labels: {ring: canary}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: main, annotations: {plimsoll.sh/policies: image-soak}}
spec:
  template:
    metadata: {labels: {ring: main}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
  disruption: {budgets: [{nodes: 100%}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: canary}
spec:
  replicas: 1
  selector: {matchLabels: {app: canary}}
  template:
    metadata: {labels: {app: canary}}
    spec:
      nodeSelector: {ring: canary}
      containers: [{name: canary, image: canary, resources: {requests: {cpu: 1500m}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {ring: main}
      containers: [{name: web, image: web, resources: {requests: {cpu: 1500m}}}]
---
apiVersion: plimsoll.sh/v1alpha1
kind: Scenario
metadata: {name: image-soak}
spec:
  duration: 80m
  steps:
  - {at: 5m, publishImage: v2}
  - {at: 20m, restartController: true}
  - {at: 30m, scale: {workload: web, replicas: 3}}
