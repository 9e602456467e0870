apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  limits: {cpu: 100}
  disruption:
    consolidateAfter: 1m
    budgets: [{nodes: 10%, schedule: "0 9 * * mon-fri", duration: 8h, reasons: [Drifted]}]
  template:
    spec:
      expireAfter: 720h
      nodeClassRef: {name: default}
      requirements: [{key: karpenter.k8s.aws/instance-cpu, operator: Gt, values: ["4"]}]
