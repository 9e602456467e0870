# Generated from the types in host/cluster/src/objects.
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
        description: >-
          A Wasm module with its settings. A NodePool uses it by naming it in the
          annotation plimsoll.sh/policies.
        properties:
          spec:
            description: >-
              A Wasm module with its settings. A NodePool uses it by naming it in the
              annotation plimsoll.sh/policies.
            properties:
              combine:
                default: Replace
                description: >-
                  With Chain it is given the answer of the policy before it, in overhead,
                  offering-price and the rankers.
                enum:
                - Replace
                - Chain
                type: string
              dataFrom:
                description: >-
                  ConfigMaps whose entries the module is given. A change to them is loaded with
                  no swap and no drift.
                items:
                  description: Where some of the data is.
                  properties:
                    configMap:
                      description: >-
                        All the entries of its data are read. Where two ConfigMaps have the same key,
                        the later one counts.
                      properties:
                        name:
                          description: The ConfigMap's name.
                          type: string
                        namespace:
                          description: A namespace whose ConfigMaps the controller may watch.
                          type: string
                      required:
                      - namespace
                      - name
                      type: object
                  required:
                  - configMap
                  type: object
                maxItems: 16
                type: array
              driftNodes:
                description: Whether a change to the module or its settings replaces the nodes of its pools.
                type: boolean
              mode:
                default: Enforce
                description: In Shadow its answers are compared with those in force, and never acted on.
                enum:
                - Enforce
                - Shadow
                type: string
              module:
                description: "Where the module is: exactly one of builtin, configMap, file and oci."
                properties:
                  builtin:
                    description: "A module that Plimsoll carries: a hook's default, such as zone-spread, or one of the library, such as spot-share."
                    type: string
                  configMap:
                    description: An entry in a ConfigMap's binaryData, plain or gzipped.
                    properties:
                      key:
                        description: The entry's name.
                        type: string
                      name:
                        description: The ConfigMap's name.
                        type: string
                      namespace:
                        description: A namespace whose ConfigMaps the controller may watch.
                        type: string
                    required:
                    - namespace
                    - name
                    - key
                    type: object
                  file:
                    description: A path in the controller's container, such as that of a mounted ConfigMap.
                    type: string
                  oci:
                    description: >-
                      An artifact in an OCI registry, by tag or digest. A tag is followed when it
                      moves.
                    type: string
                  sha256:
                    description: The module is refused unless it has this SHA-256.
                    type: string
                type: object
                x-kubernetes-validations:
                - message: exactly one of builtin, configMap, file and oci is needed
                  rule: "[has(self.builtin), has(self.configMap), has(self.file), has(self.oci)].exists_one(given, given)"
              onFailure:
                default: Fallback
                description: >-
                  When it fails, either the built-in answers or the pool launches nothing. A veto
                  that fails always keeps nodes.
                enum:
                - Fallback
                - Block
                type: string
              settings:
                description: Settings of the module's own, which it checks as it loads.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - module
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
