# Generated from host/cluster/src/schema.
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
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              disruption:
                properties:
                  budgets:
                    items:
                      properties:
                        duration:
                          type: string
                        nodes:
                          x-kubernetes-int-or-string: true
                        reasons:
                          items:
                            enum:
                            - Empty
                            - Underutilized
                            - Drifted
                            type: string
                          type: array
                        schedule:
                          type: string
                      type: object
                    type: array
                  consolidateAfter:
                    type: string
                  consolidationPolicy:
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    type: string
                type: object
              limits:
                additionalProperties:
                  x-kubernetes-int-or-string: true
                type: object
              replicas:
                type: integer
              template:
                properties:
                  metadata:
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    properties:
                      expireAfter:
                        type: string
                      nodeClassRef:
                        properties:
                          group:
                            type: string
                          kind:
                            type: string
                          name:
                            type: string
                        required:
                        - name
                        type: object
                      requirements:
                        items:
                          properties:
                            key:
                              type: string
                            minValues:
                              type: integer
                            operator:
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
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      startupTaints:
                        items:
                          properties:
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              type: string
                            timeAdded:
                              type: string
                            value:
                              type: string
                          required:
                          - key
                          - effect
                          type: object
                        type: array
                      taints:
                        items:
                          properties:
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              type: string
                            timeAdded:
                              type: string
                            value:
                              type: string
                          required:
                          - key
                          - effect
                          type: object
                        type: array
                      terminationGracePeriod:
                        type: string
                    required:
                    - nodeClassRef
                    type: object
                required:
                - spec
                type: object
              weight:
                type: integer
            required:
            - template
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
