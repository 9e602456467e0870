# A 720Gi pod runs well on an i3en.24xlarge, and a 3080Mi pod doesn't fit a c5.large.
#
#   plimsoll simulate -f examples/memory-overhead.yaml
#     Each pod gets a node that holds it, at the first try.
#   plimsoll simulate -f examples/memory-overhead.yaml -f examples/naive.yaml --policies naive
#     A flat 7.5% refuses the large pod, and launches nodes that are too small for the other.
apiVersion: plimsoll.sh/v1alpha1
kind: Scenario
metadata: {name: memory-overhead}
spec:
  steps:
  - {at: 2m, scale: {workload: store, replicas: 1}}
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
  disruption: {consolidateAfter: Never}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [c5.large, c5.xlarge, i3en.24xlarge]}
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
metadata: {name: cache}
spec:
  replicas: 1
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      containers: [{name: cache, image: cache, resources: {requests: {cpu: 500m, memory: 3080Mi}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: store}
spec:
  replicas: 0
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec:
      containers: [{name: store, image: store, resources: {requests: {cpu: 80, memory: 720Gi}}}]
