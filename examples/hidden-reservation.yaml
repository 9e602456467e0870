# The image reserves 500m of CPU that no manifest mentions, so a 7500m pod doesn't fit the c5.2xlarge that it seems to.
#
#   plimsoll simulate -f examples/hidden-reservation.yaml
#     The first node shows the reservation. The second is larger, and the pod runs.
#   plimsoll simulate -f examples/hidden-reservation.yaml -f examples/naive.yaml --policies naive
#     Nothing is learned, so the same node is launched again and again, slowed only by the launch-loop breaker.
apiVersion: plimsoll.sh/v1alpha1
kind: Scenario
metadata: {name: hidden-reservation}
spec:
  duration: 30m
  image:
    reserved: {cpu: 500m}
---
apiVersion: plimsoll.sh/v1alpha1
kind: Region
metadata: {name: us-east-1}
spec:
  subnets:
  - {id: subnet-a, zone: us-east-1a, cidr: 10.0.0.0/20, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-b, zone: us-east-1b, cidr: 10.0.16.0/20, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-c, zone: us-east-1c, cidr: 10.0.32.0/20, tags: {karpenter.sh/discovery: demo}}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  amiFamily: AL2023
  amiSelectorTerms: [{id: ami-amd64}]
  instanceProfile: node
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: demo}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: demo}}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [c5.2xlarge, c5.4xlarge]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: aws-node, namespace: kube-system}
spec:
  selector: {matchLabels: {app: aws-node}}
  template:
    metadata: {labels: {app: aws-node}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
      - name: aws-node
        image: aws-node
        resources: {requests: {cpu: 25m}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  selector: {matchLabels: {app: kube-proxy}}
  template:
    metadata: {labels: {app: kube-proxy}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
      - name: kube-proxy
        image: kube-proxy
        resources: {requests: {cpu: 100m}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: build}
spec:
  replicas: 1
  selector: {matchLabels: {app: build}}
  template:
    metadata: {labels: {app: build}}
    spec:
      containers: [{name: build, image: build, resources: {requests: {cpu: 7500m, memory: 4Gi}}}]
