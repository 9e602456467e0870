# Under custom networking an m5.large's first ENI carries no pods, so it can address 18 and not 27.
#
#   plimsoll simulate -f examples/custom-networking.yaml
#     maxPods is 20, and every pod runs.
#   plimsoll simulate -f examples/custom-networking.yaml -f examples/naive.yaml --policies naive
#     maxPods is 29, and pods are bound that never get an address.
apiVersion: plimsoll.sh/v1alpha1
kind: Region
metadata: {name: us-east-1}
spec:
  subnets:
  - {id: subnet-a, zone: us-east-1a, cidr: 10.0.0.0/20, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-b, zone: us-east-1b, cidr: 10.0.16.0/20, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-c, zone: us-east-1c, cidr: 10.0.32.0/20, tags: {karpenter.sh/discovery: demo}}
  - {id: subnet-pods-a, zone: us-east-1a, cidr: 100.64.0.0/20}
  - {id: subnet-pods-b, zone: us-east-1b, cidr: 100.64.16.0/20}
  - {id: subnet-pods-c, zone: us-east-1c, cidr: 100.64.32.0/20}
---
{apiVersion: crd.k8s.amazonaws.com/v1alpha1, kind: ENIConfig, metadata: {name: us-east-1a}, spec: {subnet: subnet-pods-a}}
---
{apiVersion: crd.k8s.amazonaws.com/v1alpha1, kind: ENIConfig, metadata: {name: us-east-1b}, spec: {subnet: subnet-pods-b}}
---
{apiVersion: crd.k8s.amazonaws.com/v1alpha1, kind: ENIConfig, metadata: {name: us-east-1c}, spec: {subnet: subnet-pods-c}}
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
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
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
        env:
        - {name: AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG, value: "true"}
        - {name: ENI_CONFIG_LABEL_DEF, value: topology.kubernetes.io/zone}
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
metadata: {name: worker}
spec:
  replicas: 54
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      containers: [{name: worker, image: worker, resources: {requests: {cpu: 20m, memory: 64Mi}}}]
