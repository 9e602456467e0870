# Generated from the types in host/cluster/src/objects.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ec2nodeclasses.karpenter.k8s.aws
spec:
  group: karpenter.k8s.aws
  names:
    categories:
    - karpenter
    kind: EC2NodeClass
    plural: ec2nodeclasses
    shortNames:
    - ec2nc
    - ec2ncs
    singular: ec2nodeclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.role
      name: Role
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          How a NodePool's nodes are launched in EC2. A change to anything but a selector
          replaces them.
        properties:
          spec:
            description: >-
              How a NodePool's nodes are launched in EC2. A change to anything but a selector
              replaces them.
            properties:
              amiFamily:
                description: >-
                  The kind of image, which decides the format of the user data. An alias implies
                  it.
                maxLength: 20
                pattern: ^(?i:AL2|AL2023|Bottlerocket|Windows2019|Windows2022|Windows2025|Custom)$
                type: string
              amiSelectorTerms:
                description: >-
                  The images to launch. Of those that match any term, the newest for each
                  architecture is used.
                items:
                  properties:
                    alias:
                      description: An EKS image as family@version, such as al2023@latest.
                      maxLength: 63
                      pattern: ^(al2|al2023|bottlerocket|windows20(19|22|25))@.+$
                      type: string
                    id:
                      description: An ID. With it, the term's other fields have no effect.
                      type: string
                    name:
                      description: A name, which may hold wildcards.
                      type: string
                    owner:
                      description: >-
                        The account that owns the image. With a name and no owner, it is this account
                        or Amazon.
                      type: string
                    ssmParameter:
                      description: An SSM parameter that holds an image's ID.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all match. A value may hold the wildcards * and ?.
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: it needs one of id, name, tags, alias, ssmParameter
                    rule: >-
                      has(self.id) || has(self.name) || has(self.tags) || has(self.alias) ||
                      has(self.ssmParameter)
                maxItems: 200
                minItems: 1
                type: array
              associatePublicIPAddress:
                description: Whether nodes get a public address. Without it their subnet decides.
                type: boolean
              blockDeviceMappings:
                description: The nodes' EBS volumes. Without any, the family's usual ones are used.
                items:
                  properties:
                    deviceName:
                      description: The device, such as /dev/xvda.
                      type: string
                    ebs:
                      description: The volume.
                      properties:
                        deleteOnTermination:
                          description: Whether it goes with its instance.
                          type: boolean
                        encrypted:
                          description: Whether it is encrypted.
                          type: boolean
                        iops:
                          description: Operations a second, for the types that take that.
                          type: integer
                        kmsKeyID:
                          description: The KMS key that encrypts it.
                          type: string
                        snapshotID:
                          description: The snapshot that it is made from.
                          type: string
                        throughput:
                          description: MiB a second, for gp3.
                          type: integer
                        volumeInitializationRate:
                          description: MiB a second at which it is filled from its snapshot.
                          type: integer
                        volumeSize:
                          description: Its size, such as 100Gi. Without it the snapshot's holds.
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$
                          type: string
                        volumeType:
                          description: Its type, such as gp3.
                          enum:
                          - gp2
                          - gp3
                          - io1
                          - io2
                          - sc1
                          - st1
                          - standard
                          type: string
                      type: object
                    rootVolume:
                      description: Whether this volume holds the kubelet's and the pods' data.
                      type: boolean
                  type: object
                type: array
              capacityReservationSelectorTerms:
                description: The capacity reservations to launch into.
                items:
                  properties:
                    id:
                      description: An ID. With it, the term's other fields have no effect.
                      type: string
                    instanceMatchCriteria:
                      description: Whether the reservation is open or targeted.
                      type: string
                    ownerID:
                      description: The account that owns the reservation.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all match. A value may hold the wildcards * and ?.
                      type: object
                  type: object
                type: array
              connectionTracking:
                description: How long the interfaces remember idle connections.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              context:
                description: EC2 Fleet's field of this name.
                type: string
              cpuOptions:
                description: Settings of the processor.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              detailedMonitoring:
                description: Whether CloudWatch gets the instance's metrics every minute.
                type: boolean
              instanceProfile:
                description: An instance profile that exists. Give this or role.
                type: string
              instanceStorePolicy:
                description: RAID0 puts pods' data on the instance's own disks.
                enum:
                - RAID0
                type: string
              ipPrefixCount:
                description: How many address prefixes each interface is launched with.
                minimum: 0
                type: integer
              kubelet:
                description: Any fields of the kubelet's configuration.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              metadataOptions:
                description: Settings of the instance metadata service.
                properties:
                  httpEndpoint:
                    description: Whether the service answers. It is enabled by default.
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpProtocolIPv6:
                    description: Whether it answers over IPv6. That is disabled by default.
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpPutResponseHopLimit:
                    description: >-
                      How many hops an answer may travel. The default, 1, keeps it from pods that
                      aren't on the host's network.
                    maximum: 64
                    minimum: 1
                    type: integer
                  httpTokens:
                    description: Whether a request needs a session token. That is required by default.
                    enum:
                    - required
                    - optional
                    type: string
                type: object
              networkInterfaces:
                description: The network interfaces to launch with.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              placementGroupSelector:
                description: The placement group to launch into, by name or by id.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              role:
                description: >-
                  The nodes' IAM role, for which an instance profile is made. Give this or
                  instanceProfile.
                type: string
              securityGroupSelectorTerms:
                description: "The nodes' security groups: those that match any term."
                items:
                  properties:
                    id:
                      description: An ID. With it, the term's other fields have no effect.
                      type: string
                    name:
                      description: A name, which may hold wildcards.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all match. A value may hold the wildcards * and ?.
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: it needs one of id, name, tags
                    rule: has(self.id) || has(self.name) || has(self.tags)
                maxItems: 200
                minItems: 1
                type: array
              subnetSelectorTerms:
                description: "The subnets that nodes may be in: those that match any term."
                items:
                  properties:
                    id:
                      description: An ID. With it, the term's other fields have no effect.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all match. A value may hold the wildcards * and ?.
                      type: object
                  type: object
                maxItems: 200
                type: array
                x-kubernetes-validations:
                - message: no term has an id or tags
                  rule: self.exists(term, has(term.id) || has(term.tags))
              tags:
                additionalProperties:
                  type: string
                description: Tags for what is made in EC2.
                type: object
              userData:
                description: >-
                  User data in the family's format, which is merged with what joins the node to
                  the cluster.
                type: string
            required:
            - amiSelectorTerms
            - securityGroupSelectorTerms
            - subnetSelectorTerms
            type: object
            x-kubernetes-validations:
            - message: exactly one of role and instanceProfile is needed
              rule: >-
                (has(self.role) && self.role != '') != (has(self.instanceProfile) &&
                self.instanceProfile != '')
            - message: amiFamily is needed unless amiSelectorTerms has an alias
              rule: has(self.amiFamily) || self.amiSelectorTerms.exists(term, has(term.alias))
            - message: amiFamily must be the alias's family, or Custom
              rule: "!has(self.amiFamily) || self.amiFamily in ['Custom', 'custom'] || self.amiSelectorTerms.all(term, !has(term.alias) || (self.amiFamily in ['AL2', 'al2'] && term.alias.startsWith('al2@')) || (self.amiFamily in ['AL2023', 'al2023'] && term.alias.startsWith('al2023@')) || (self.amiFamily in ['Bottlerocket', 'bottlerocket'] && term.alias.startsWith('bottlerocket@')) || (self.amiFamily in ['Windows2019', 'windows2019'] && term.alias.startsWith('windows2019@')) || (self.amiFamily in ['Windows2022', 'windows2022'] && term.alias.startsWith('windows2022@')) || (self.amiFamily in ['Windows2025', 'windows2025'] && term.alias.startsWith('windows2025@')))"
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
