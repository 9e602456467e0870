# A policy that makes the usual mistakes, to set beside the built-ins. Its source is in policies/examples/naive.
apiVersion: plimsoll.sh/v1alpha1
kind: NodePolicy
metadata: {name: naive}
spec:
  module: {file: modules/naive.wasm}
  settings:
    overhead: {memoryOverheadPercent: 7.5}
