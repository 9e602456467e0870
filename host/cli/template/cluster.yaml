# A small cluster to try the policy on, with `plimsoll policy diff`.
apiVersion: plimsoll.sh/v1alpha1
kind: Region
metadata: {name: us-east-1}
spec:
  subnets:
  - {id: subnet-empty, zone: us-east-1a, cidr: 10.0.0.0/24, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-half, zone: us-east-1a, cidr: 10.0.1.0/24, availableIPs: 120, tags: {karpenter.sh/discovery: demo}}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  amiFamily: AL2023
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: demo}}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  template:
    spec:
      containers: [{name: web, resources: {requests: {cpu: 1500m}}}]
