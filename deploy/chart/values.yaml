image:
  # Build one from deploy/Dockerfile, and push it to a registry of your own.
  repository: ''
  # The chart's appVersion, if empty.
  tag: ''
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Installs CRDs for Karpenter's kinds where the cluster has none. `helm template` can't see the cluster, so with that
# or with Argo CD, set this to false wherever Karpenter's own are installed.
karpenterCRDs: true

# Each is one of `plimsoll run`'s flags in camelCase, as in Karpenter's chart. Any other flag can be added.
settings:
  clusterName: ''
  interruptionQueue: ''
  dryRun: false
  # Also grants `patch` on pods, which allows changing their images.
  exactPlacement: false
  # Also grants `patch` on Deployments, which allows changing anything in them.
  surge: false
  # With false, it plans for ResourceClaims, and may read resource.k8s.io.
  ignoreDRARequests: true
  # The scheduler's podTopologySpread.defaultConstraints. It also grants reading Services and workloads.
  schedulerConfig:
  # The release's namespace, if empty. Beside Karpenter, it must be Karpenter's.
  leaderElectionNamespace: ''
  leaderElectionName: karpenter-leader-election
  featureGates:
    spotToSpotConsolidation: false
    nodeRepair: false
    reservedCapacity: true
    staticCapacity: false
    # These two need the CRDs in deploy/crds. The second also grants reading workloads and PodTemplates.
    nodeOverlay: false
    capacityBuffer: false

serviceAccount:
  # With false, one of this name must exist.
  create: true
  # The release's name, if empty. For Pod Identity, associate this name with the role.
  name: ''
  # For IRSA: eks.amazonaws.com/role-arn.
  annotations: {}

policies:
  # ConfigMaps of the release's namespace, each mounted at /etc/plimsoll/policies/<name>.
  mounts: []
  # Other namespaces whose ConfigMaps NodePolicies may name.
  namespaces: []
  # Secrets of the release's namespace, of type kubernetes.io/dockerconfigjson, for modules in registries.
  pullSecrets: []
  # Public keys in PEM. With any, a module must be built in, or in a registry with a cosign signature by one of them.
  signingKeys: []

serviceMonitor:
  enabled: false
  labels: {}

env: []
resources:
  requests: {cpu: 200m, memory: 256Mi}
priorityClassName: system-cluster-critical
podAnnotations: {}
podLabels: {}
# It is also kept off the nodes that it manages.
affinity: {}
hostNetwork: false
nodeSelector: {kubernetes.io/os: linux}
tolerations:
- {key: CriticalAddonsOnly, operator: Exists}
# Default lets it start before the cluster's DNS, which may be waiting for a node.
dnsPolicy: Default

# As in Karpenter's chart: `env` adds to the list above, and `resources` takes the place of those above.
controller: {}
logLevel: info
