# Generated from the types in host/cluster/src/objects.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitybuffers.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  names:
    categories:
    - karpenter
    kind: CapacityBuffer
    plural: capacitybuffers
    singular: capacitybuffer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.replicas
      name: Replicas
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          Room that is kept for pods that don't exist yet. It needs the CapacityBuffer
          feature gate.
        properties:
          spec:
            description: >-
              Room that is kept for pods that don't exist yet. It needs the CapacityBuffer
              feature gate.
            properties:
              limits:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The most that those pods may request in all.
                type: object
              percentage:
                description: The same as a share of the workload's replicas. The larger of the two counts.
                minimum: 0
                type: integer
              podTemplateRef:
                description: >-
                  A PodTemplate of this namespace that gives the pods' shape. Give this or
                  scalableRef.
                properties:
                  name:
                    description: Its name.
                    type: string
                required:
                - name
                type: object
              provisioningStrategy:
                description: Only buffer.x-k8s.io/active-capacity, the default, is acted on.
                type: string
              replicas:
                description: How many pods to keep room for.
                minimum: 0
                type: integer
              scalableRef:
                description: A workload of this namespace whose pods give the shape.
                properties:
                  apiGroup:
                    description: It is apps.
                    type: string
                  kind:
                    description: Deployment, StatefulSet or ReplicaSet.
                    type: string
                  name:
                    description: Its name.
                    type: string
                required:
                - kind
                - name
                type: object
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
