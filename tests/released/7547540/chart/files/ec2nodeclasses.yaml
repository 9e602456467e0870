# Generated from host/cluster/src/schema.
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
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              amiFamily:
                type: string
              amiSelectorTerms:
                items:
                  properties:
                    alias:
                      type: string
                    id:
                      type: string
                    name:
                      type: string
                    owner:
                      type: string
                    ssmParameter:
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                type: array
              associatePublicIPAddress:
                type: boolean
              blockDeviceMappings:
                items:
                  properties:
                    deviceName:
                      type: string
                    ebs:
                      properties:
                        deleteOnTermination:
                          type: boolean
                        encrypted:
                          type: boolean
                        iops:
                          type: integer
                        kmsKeyID:
                          type: string
                        snapshotID:
                          type: string
                        throughput:
                          type: integer
                        volumeInitializationRate:
                          type: integer
                        volumeSize:
                          type: string
                        volumeType:
                          type: string
                      type: object
                    rootVolume:
                      type: boolean
                  type: object
                type: array
              capacityReservationSelectorTerms:
                items:
                  properties:
                    id:
                      type: string
                    instanceMatchCriteria:
                      type: string
                    ownerID:
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                type: array
              connectionTracking:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              context:
                type: string
              cpuOptions:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              detailedMonitoring:
                type: boolean
              instanceProfile:
                type: string
              instanceStorePolicy:
                enum:
                - RAID0
                type: string
              ipPrefixCount:
                type: integer
              kubelet:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              metadataOptions:
                properties:
                  httpEndpoint:
                    type: string
                  httpProtocolIPv6:
                    type: string
                  httpPutResponseHopLimit:
                    type: integer
                  httpTokens:
                    type: string
                type: object
              networkInterfaces:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              placementGroupSelector:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              role:
                type: string
              securityGroupSelectorTerms:
                items:
                  properties:
                    id:
                      type: string
                    name:
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                type: array
              subnetSelectorTerms:
                items:
                  properties:
                    id:
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                type: array
              tags:
                additionalProperties:
                  type: string
                type: object
              userData:
                type: string
            required:
            - subnetSelectorTerms
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
