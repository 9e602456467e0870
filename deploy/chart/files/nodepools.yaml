# Generated from the types in host/cluster/src/objects.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodePool
    plural: nodepools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.nodeClassRef.name
      name: NodeClass
      type: string
    - jsonPath: .status.resources.nodes
      name: Nodes
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: string
    - jsonPath: .status.resources.cpu
      name: CPU
      priority: 1
      type: string
    - jsonPath: .status.resources.memory
      name: Memory
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Which nodes may be launched for pending pods, and when they may be removed.
        properties:
          spec:
            description: Which nodes may be launched for pending pods, and when they may be removed.
            properties:
              disruption:
                description: When nodes may be removed or replaced.
                properties:
                  budgets:
                    default:
                    - nodes: 10%
                    description: Limits on how many nodes may be leaving at once. The lowest that applies holds.
                    items:
                      properties:
                        duration:
                          description: How long it applies each time.
                          pattern: >-
                            ^(Never|0|\+?([0-9][0-9.,]*\s*[hmsnuµ][a-z]*,?\s*)+|[0-9]+:[0-9:.,]+|\+?[Pp][Tt].+)$
                          type: string
                        nodes:
                          default: 10%
                          description: A number of nodes, or a percentage of the pool's.
                          pattern: ^([0-9]+|0*(100|[0-9]?[0-9])%)$
                          x-kubernetes-int-or-string: true
                        reasons:
                          description: The removals that it limits. Without any it limits all.
                          items:
                            enum:
                            - Empty
                            - Underutilized
                            - Drifted
                            type: string
                          type: array
                        schedule:
                          description: >-
                            When it starts to apply, as a cron schedule in UTC. Without one it always
                            applies.
                          pattern: ^(@[A-Za-z]+|\s*\S+(\s+\S+){4})\s*$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: schedule and duration go together
                        rule: has(self.schedule) == has(self.duration)
                    type: array
                  consolidateAfter:
                    default: 0s
                    description: >-
                      How long no pod must have come to a node or left it before it is consolidated,
                      or Never.
                    pattern: >-
                      ^(Never|0|\+?([0-9][0-9.,]*\s*[hmsnuµ][a-z]*,?\s*)+|[0-9]+:[0-9:.,]+|\+?[Pp][Tt].+)$
                    type: string
                  consolidationPolicy:
                    default: WhenEmptyOrUnderutilized
                    description: >-
                      Whether only empty nodes go to save money, or also those whose pods would cost
                      less elsewhere.
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    type: string
                type: object
              limits:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The most that the pool's nodes may have in all, by resource. `nodes` limits
                  their number.
                type: object
              replicas:
                description: >-
                  Makes it a static pool, which keeps this many nodes whatever pods there are. It
                  needs the StaticCapacity gate.
                minimum: 0
                type: integer
              template:
                description: What each node is made from. A change to it replaces the pool's nodes.
                properties:
                  metadata:
                    description: What each node is labelled and annotated with.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for each node.
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels for each node.
                        type: object
                        x-kubernetes-validations:
                        - message: karpenter.sh/nodepool and kubernetes.io/hostname are set for each node
                          rule: "!('karpenter.sh/nodepool' in self) && !('kubernetes.io/hostname' in self)"
                    type: object
                  spec:
                    description: What each node's NodeClaim asks for.
                    properties:
                      expireAfter:
                        default: 720h
                        description: The age at which the node is replaced, or Never.
                        pattern: >-
                          ^(Never|0|\+?([0-9][0-9.,]*\s*[hmsnuµ][a-z]*,?\s*)+|[0-9]+:[0-9:.,]+|\+?[Pp][Tt].+)$
                        type: string
                      nodeClassRef:
                        description: The EC2NodeClass that gives the node its image, subnets and disks.
                        properties:
                          group:
                            description: karpenter.k8s.aws.
                            type: string
                          kind:
                            description: EC2NodeClass. Plimsoll leaves alone whatever names another kind.
                            type: string
                          name:
                            description: The class's name.
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      requirements:
                        description: >-
                          What the node's labels must satisfy, such as its instance type, zone and
                          capacity type.
                        items:
                          properties:
                            key:
                              description: A node label.
                              maxLength: 317
                              pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$
                              type: string
                              x-kubernetes-validations:
                              - message: it is not a label that nodes have
                                rule: >-
                                  (!self.startsWith('karpenter.sh/') && !self.startsWith('karpenter.k8s.aws/'))
                                  || self in
                                  ["karpenter.sh/capacity-type","karpenter.sh/nodepool","karpenter.k8s.aws/ec2nodeclass","karpenter.k8s.aws/instance-category","karpenter.k8s.aws/instance-family","karpenter.k8s.aws/instance-generation","karpenter.k8s.aws/instance-size","karpenter.k8s.aws/instance-capability-flex","karpenter.k8s.aws/instance-cpu","karpenter.k8s.aws/instance-cpu-manufacturer","karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz","karpenter.k8s.aws/instance-memory","karpenter.k8s.aws/instance-hypervisor","karpenter.k8s.aws/instance-local-nvme","karpenter.k8s.aws/instance-ebs-bandwidth","karpenter.k8s.aws/instance-network-bandwidth","karpenter.k8s.aws/instance-encryption-in-transit-supported","karpenter.k8s.aws/instance-tenancy","karpenter.k8s.aws/instance-gpu-name","karpenter.k8s.aws/instance-gpu-manufacturer","karpenter.k8s.aws/instance-gpu-count","karpenter.k8s.aws/instance-gpu-memory","karpenter.k8s.aws/instance-accelerator-name","karpenter.k8s.aws/instance-accelerator-manufacturer","karpenter.k8s.aws/instance-accelerator-count","karpenter.k8s.aws/capacity-reservation-id","karpenter.k8s.aws/capacity-reservation-type","karpenter.k8s.aws/capacity-reservation-interruptible","karpenter.k8s.aws/nitro-sandbox","karpenter.k8s.aws/placement-group-id","karpenter.k8s.aws/placement-group-partition"]
                            minValues:
                              description: The fewest distinct values that a launch must leave EC2 to choose from.
                              minimum: 0
                              type: integer
                            operator:
                              description: How the label is compared with the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              - Gte
                              - Lte
                              type: string
                            values:
                              description: At least one for In, and one whole number for Gt, Lt, Gte and Lte.
                              items:
                                description: A string that may have been written as a bare number or boolean.
                                maxLength: 63
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In needs at least one value
                            rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                          - message: a comparison needs exactly one whole number
                            rule: "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))"
                          - message: a node's hostname can't be chosen
                            rule: self.key != 'kubernetes.io/hostname' || self.operator != 'In'
                        maxItems: 200
                        type: array
                      startupTaints:
                        description: Taints that an agent removes as the node starts. Pods needn't tolerate them.
                        items:
                          properties:
                            effect:
                              description: What it does to pods that don't tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: What tolerations match it by.
                              pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$
                              type: string
                            timeAdded:
                              description: >-
                                When it was put on the node. Kept so that rewriting a node's taints doesn't
                                restart its pods' toleration periods.
                              type: string
                            value:
                              description: What a toleration with the operator Equal must also match.
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$
                              type: string
                          required:
                          - key
                          - effect
                          type: object
                        type: array
                      taints:
                        description: Taints that stay on the node.
                        items:
                          properties:
                            effect:
                              description: What it does to pods that don't tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: What tolerations match it by.
                              pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$
                              type: string
                            timeAdded:
                              description: >-
                                When it was put on the node. Kept so that rewriting a node's taints doesn't
                                restart its pods' toleration periods.
                              type: string
                            value:
                              description: What a toleration with the operator Equal must also match.
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$
                              type: string
                          required:
                          - key
                          - effect
                          type: object
                        type: array
                      terminationGracePeriod:
                        description: >-
                          How long a drain may take before the pods that are left are deleted. Without it
                          a drain waits for ever.
                        pattern: >-
                          ^(Never|0|\+?([0-9][0-9.,]*\s*[hmsnuµ][a-z]*,?\s*)+|[0-9]+:[0-9:.,]+|\+?[Pp][Tt].+)$
                        type: string
                    required:
                    - nodeClassRef
                    type: object
                required:
                - spec
                type: object
              weight:
                description: A pool with a higher weight is tried first.
                minimum: 0
                type: integer
            required:
            - template
            type: object
          status:
            description: What the controller has found. Its conditions say what is wrong, if anything is.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
      status: {}
