# Generated from host/cluster/src/schema.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepolicies.plimsoll.sh
spec:
  group: plimsoll.sh
  names:
    categories:
    - karpenter
    kind: NodePolicy
    plural: nodepolicies
    singular: nodepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.shortDigest
      name: Digest
      type: string
    - jsonPath: .status.hooks
      name: Hooks
      type: string
    - jsonPath: .status.mode
      name: Mode
      type: string
    - jsonPath: .status.pools
      name: Pools
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.lastError
      name: Last Error
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              driftNodes:
                type: boolean
              mode:
                enum:
                - Enforce
                - Shadow
                type: string
              module:
                properties:
                  builtin:
                    type: string
                  configMap:
                    properties:
                      key:
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                    required:
                    - namespace
                    - name
                    - key
                    type: object
                  file:
                    type: string
                  sha256:
                    type: string
                type: object
              onFailure:
                enum:
                - Fallback
                - Block
                type: string
              settings:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - module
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
