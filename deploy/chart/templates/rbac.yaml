{{- define "plimsoll.reads" }}
- apiGroups: [""]
  resources: [pods, nodes, namespaces, limitranges, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [""], resources: [services], resourceNames: [kube-dns], verbs: [get]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
{{- if .Values.settings.surge }}
- {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
{{- end }}
{{- if dig "featureGates" "capacityBuffer" false .Values.settings }}
- {apiGroups: [apps], resources: [deployments, statefulsets, replicasets], verbs: [list, watch]}
- {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
{{- end }}
{{- if .Values.settings.schedulerConfig }}
- {apiGroups: [apps], resources: [deployments, statefulsets, replicasets], verbs: [list, watch]}
- {apiGroups: [""], resources: [services, replicationcontrollers], verbs: [list, watch]}
{{- end }}
{{- if eq (toString .Values.settings.ignoreDRARequests) "false" }}
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates]
  verbs: [list, watch]
{{- end }}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattachments], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
- {apiGroups: [crd.k8s.amazonaws.com], resources: [eniconfigs], verbs: [list, watch]}
- {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims, nodeoverlays], verbs: [list, watch]}
- {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [list, watch]}
- {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [list, watch]}
- {apiGroups: [plimsoll.sh], resources: [nodepolicies], verbs: [list, watch]}
{{- end }}

{{- define "plimsoll.writes" }}
- {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
# Deleting is only for pods that outstay a terminationGracePeriod, or whose node is dead.
- {apiGroups: [""], resources: [pods], verbs: [delete{{ if .Values.settings.exactPlacement }}, patch{{ end }}]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
{{- if .Values.settings.surge }}
- {apiGroups: [apps], resources: [deployments], verbs: [patch]}
{{- end }}
- {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [create, patch, delete]}
- {apiGroups: [karpenter.sh], resources: [nodepools/status, nodeclaims/status, nodeoverlays/status], verbs: [patch]}
# Only to remove an annotation, so that Karpenter can take over again.
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [patch]}
- {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers/status], verbs: [patch]}
- {apiGroups: [karpenter.sh], resources: [nodepools/finalizers, nodeclaims/finalizers], verbs: [update]}
- {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses, ec2nodeclasses/status], verbs: [patch]}
- {apiGroups: [plimsoll.sh], resources: [nodepolicies/status], verbs: [patch]}
{{- end }}

{{- define "plimsoll.lease" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ .Values.settings.leaderElectionName }}], verbs: [get, update]}
{{- end }}

{{- $name := .Release.Name }}
{{- if dig "create" true .Values.serviceAccount }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "plimsoll.account" . }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
{{ include "plimsoll.grant" (dict "root" . "kind" "ClusterRole" "name" (print $name "-read") "rules" (include "plimsoll.reads" .)) }}
{{- /* For policy modules, their last good copies, and the CNI's settings in kube-system. */}}
{{- range concat (list .Release.Namespace "kube-system") .Values.policies.namespaces | uniq }}
{{ include "plimsoll.grant" (dict "root" $ "kind" "Role" "name" (print $name "-read") "namespace" . "rules" "- {apiGroups: [''], resources: [configmaps], verbs: [list, watch]}") }}
{{- end }}
{{- if not .Values.settings.dryRun }}
{{ include "plimsoll.grant" (dict "root" . "kind" "ClusterRole" "name" (print $name "-write") "rules" (include "plimsoll.writes" .)) }}
{{ include "plimsoll.grant" (dict "root" . "kind" "Role" "name" (print $name "-write") "namespace" .Release.Namespace "rules" "- {apiGroups: [''], resources: [configmaps], verbs: [create, patch]}") }}
{{ include "plimsoll.grant" (dict "root" . "kind" "Role" "name" (print $name "-lease") "namespace" (.Values.settings.leaderElectionNamespace | default .Release.Namespace) "rules" (include "plimsoll.lease" .)) }}
{{- end }}
