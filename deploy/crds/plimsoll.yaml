apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodepolicies.plimsoll.sh}
spec:
  group: plimsoll.sh
  scope: Cluster
  names: {kind: NodePolicy, plural: nodepolicies, singular: nodepolicy, categories: [karpenter]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Digest, type: string, jsonPath: '.status.shortDigest'}
    - {name: Hooks, type: string, jsonPath: '.status.hooks'}
    - {name: Mode, type: string, jsonPath: '.status.mode'}
    - {name: Pools, type: string, jsonPath: '.status.pools'}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Last Error, type: string, jsonPath: .status.lastError}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
          spec:
            type: object
            required: [module]
            properties:
              module:
                type: object
                oneOf: [{required: [builtin]}, {required: [configMap]}, {required: [file]}]
                properties:
                  builtin: {type: string}
                  configMap:
                    type: object
                    required: [namespace, name, key]
                    properties: {namespace: {type: string}, name: {type: string}, key: {type: string}}
                  file: {type: string, description: A path in the controller's container.}
                  sha256: {type: string, description: The module must have this digest.}
              settings:
                type: object
                description: The module checks these when it is loaded.
                x-kubernetes-preserve-unknown-fields: true
              mode: {type: string, enum: [Enforce, Shadow]}
              onFailure: {type: string, enum: [Fallback, Block]}
              driftNodes:
                type: boolean
                description: Replace the nodes that were launched under another module or other settings.
