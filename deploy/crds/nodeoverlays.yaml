# Generated from the types in host/cluster/src/objects.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoverlays.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodeOverlay
    plural: nodeoverlays
    singular: nodeoverlay
  scope: Cluster
  versions:
  - additionalPrinterColumns:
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
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Other prices or more resources for the offerings that it matches. It needs the
          NodeOverlay feature gate.
        properties:
          spec:
            description: >-
              Other prices or more resources for the offerings that it matches. It needs the
              NodeOverlay feature gate.
            properties:
              capacity:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: Extended resources that such a node will have.
                type: object
              price:
                description: Dollars an hour, in place of the list price.
                type: string
              priceAdjustment:
                description: A change to the list price in dollars or percent, such as +0.05 or -40%.
                type: string
              requirements:
                description: >-
                  What the labels of an instance type, its zone, its capacity type and its pool
                  must satisfy.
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
              weight:
                description: Where several match, the heaviest counts.
                minimum: 0
                type: integer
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
      status: {}
