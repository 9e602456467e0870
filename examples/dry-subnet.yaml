# Spot is cheapest in us-east-1a, whose subnet has 70 addresses left. The shop grows to 150 pods.
#
#   plimsoll simulate -f examples/dry-subnet.yaml
#     Nodes go to the cheapest zone while it has addresses, and then to the next. Every pod runs.
#   plimsoll simulate -f examples/dry-subnet.yaml -f examples/naive.yaml --policies naive
#     Nodes pile into the cheapest zone, and pods are bound that never get an address.
apiVersion: plimsoll.sh/v1alpha1
kind: Scenario
metadata: {name: dry-subnet}
spec:
  steps:
  - {at: 2m, scale: {workload: shop, replicas: 150}}
---
apiVersion: plimsoll.sh/v1alpha1
kind: Region
metadata: {name: us-east-1}
spec:
  subnets:
  - {id: subnet-a, zone: us-east-1a, cidr: 10.0.0.0/24, availableIPs: 70, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-b, zone: us-east-1b, cidr: 10.0.1.0/24, availableIPs: 240, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-c, zone: us-east-1c, cidr: 10.0.2.0/24, availableIPs: 240, tags: {karpenter.sh/discovery: demo}}
  spotPrices:
  - {instanceType: m5.xlarge, zone: us-east-1a, price: 0.061}
  - {instanceType: m5.xlarge, zone: us-east-1b, price: 0.072}
  - {instanceType: m5.xlarge, zone: us-east-1c, price: 0.078}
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
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.xlarge]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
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
metadata: {name: shop}
spec:
  replicas: 20
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers: [{name: shop, image: shop, resources: {requests: {cpu: 150m, memory: 256Mi}}}]
