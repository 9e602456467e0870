# Six teams each run one replica in a namespace of their own, which no topology constraint can spread.
#
#   plimsoll simulate -f examples/one-zone.yaml
#     With maxSkew 1 the pool's nodes go two to a zone, though one zone is cheaper.
#   plimsoll simulate -f examples/one-zone.yaml -f examples/naive.yaml --policies naive
#     All of them go to the cheapest zone.
apiVersion: plimsoll.sh/v1alpha1
kind: Region
metadata: {name: us-east-1}
spec:
  subnets:
  - {id: subnet-a, zone: us-east-1a, cidr: 10.0.0.0/20, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-b, zone: us-east-1b, cidr: 10.0.16.0/20, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-c, zone: us-east-1c, cidr: 10.0.32.0/20, tags: {karpenter.sh/discovery: demo}}
  spotPrices:
  - {instanceType: m5.large, zone: us-east-1a, price: 0.031}
  - {instanceType: m5.large, zone: us-east-1b, price: 0.034}
  - {instanceType: m5.large, zone: us-east-1c, price: 0.036}
---
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: balanced}
spec:
  module: {builtin: zone-spread}
  settings: {maxSkew: 1}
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
metadata: {name: default, annotations: {plimsoll.sh/policies: balanced}}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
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
{apiVersion: v1, kind: Namespace, metadata: {name: team-1}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: team-1}
spec:
  replicas: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: api, image: api, resources: {requests: {cpu: 1500m, memory: 1Gi}}}]
---
{apiVersion: v1, kind: Namespace, metadata: {name: team-2}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: team-2}
spec:
  replicas: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: api, image: api, resources: {requests: {cpu: 1500m, memory: 1Gi}}}]
---
{apiVersion: v1, kind: Namespace, metadata: {name: team-3}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: team-3}
spec:
  replicas: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: api, image: api, resources: {requests: {cpu: 1500m, memory: 1Gi}}}]
---
{apiVersion: v1, kind: Namespace, metadata: {name: team-4}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: team-4}
spec:
  replicas: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: api, image: api, resources: {requests: {cpu: 1500m, memory: 1Gi}}}]
---
{apiVersion: v1, kind: Namespace, metadata: {name: team-5}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: team-5}
spec:
  replicas: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: api, image: api, resources: {requests: {cpu: 1500m, memory: 1Gi}}}]
---
{apiVersion: v1, kind: Namespace, metadata: {name: team-6}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: team-6}
spec:
  replicas: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: api, image: api, resources: {requests: {cpu: 1500m, memory: 1Gi}}}]
