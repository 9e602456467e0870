# One policy freezes the pool. Another, listed after it, has no objection, and that does not lift the freeze.
# The module's freeze lets empty nodes go, so this one has a pod that a smaller node could hold.
# expect: not remove
apiVersion: plimsoll.sh/v1alpha1
kind: Region
metadata: {name: us-east-1}
spec:
  subnets:
  - id: subnet-a
    zone: us-east-1a
    availableIPs: 8000
    cidr: 10.0.0.0/19
    tags: {karpenter.sh/discovery: demo}
  - id: subnet-b
    zone: us-east-1b
    availableIPs: 8000
    cidr: 10.1.0.0/19
    tags: {karpenter.sh/discovery: demo}
  - id: subnet-c
    zone: us-east-1c
    availableIPs: 8000
    cidr: 10.2.0.0/19
    tags: {karpenter.sh/discovery: demo}
  onDemandPrices: {m5.large: 0.096, m5.xlarge: 0.192, m5.2xlarge: 0.384}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  amiSelectorTerms:
  - {alias: al2023@latest}
  role: node
  subnetSelectorTerms:
  - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
  - tags: {karpenter.sh/discovery: demo}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
  annotations: {plimsoll.sh/policies: 'freeze,other'}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - key: node.kubernetes.io/instance-type
        operator: In
        values: [m5.large, m5.xlarge, m5.2xlarge]
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: 0s
    budgets:
    - {nodes: 100%}
---
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: freeze}
spec:
  module: {file: ../../released/7547540/modules/fleet-rules.wasm}
  settings:
    freezes:
    - [0, 4000000000]
---
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: other}
spec:
  module: {file: ../../released/7547540/modules/fleet-rules.wasm}
  settings:
    freezes: []
---
apiVersion: v1
kind: Node
metadata:
  name: n1
  labels: {kubernetes.io/hostname: n1, topology.kubernetes.io/zone: us-east-1a, node.kubernetes.io/instance-type: m5.xlarge,
    karpenter.sh/capacity-type: on-demand, kubernetes.io/os: linux, kubernetes.io/arch: amd64, karpenter.sh/nodepool: default,
    karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'}
spec: {providerID: 'aws:///us-east-1a/i-n1'}
status:
  capacity: {cpu: '4', memory: 15535Mi, pods: '58', ephemeral-storage: 20893676Ki}
  allocatable: {cpu: 3920m, memory: 14542Mi, pods: '58', ephemeral-storage: '18181869946'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: default}
spec:
  nodeName: n1
  containers:
  - {name: web, image: web, resources: {requests: {cpu: 100m}}}
status: {phase: Running}
