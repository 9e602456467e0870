# A new image drifts the nodes at 16:45 on a Monday in Berlin. They stay until 17:00.
#
#   plimsoll simulate -f examples/library/cluster.yaml -f examples/library/freeze-windows.yaml --now 2026-07-06T14:40:00Z
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: freeze-windows}
spec:
  module: {builtin: freeze-windows}
  settings:
    timeZone: Europe/Berlin
    weekly: [{days: [mon, tue, wed, thu, fri], from: "09:00", until: "17:00"}]
    dates: [{from: "2026-11-27", until: "2026-12-01"}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default, annotations: {plimsoll.sh/policies: freeze-windows}}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
  disruption: {budgets: [{nodes: 100%}]}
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
      containers: [{name: web, image: web, resources: {requests: {cpu: 1500m}}}]
---
apiVersion: plimsoll.sh/v1alpha1
kind: Scenario
metadata: {name: freeze-windows}
spec:
  duration: 30m
  steps:
  - {at: 5m, publishImage: v2}
