# Only for --exact-placement, which adds a toleration to pods. This right also lets its holder change pods' images.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: plimsoll-exact-placement}
rules:
- {apiGroups: [""], resources: [pods], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: plimsoll-exact-placement}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-exact-placement}
subjects: [{kind: ServiceAccount, name: plimsoll, namespace: kube-system}]
