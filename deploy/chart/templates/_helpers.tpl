{{- define "plimsoll.selector" -}}
app.kubernetes.io/name: plimsoll
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "plimsoll.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "plimsoll.selector" . | nindent 2 }}
{{- end }}

{{- define "plimsoll.account" -}}
{{ .Values.serviceAccount.name | default .Release.Name }}
{{- end }}

{{- /* Takes the root context, a kind, a name, a namespace and rules. */}}
{{- define "plimsoll.grant" -}}
{{- $metadata := dict "name" .name }}
{{- if .namespace }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata: {{ toJson $metadata }}
rules:
{{ trim .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects: [{kind: ServiceAccount, name: {{ include "plimsoll.account" .root }}, namespace: {{ .root.Release.Namespace }}}]
{{- end }}

{{- /* When the release was installed, by the objects that Helm makes just before the CRDs. Empty if they are gone. */}}
{{- define "plimsoll.installed" -}}
{{- $budget := lookup "policy/v1" "PodDisruptionBudget" .Release.Namespace .Release.Name }}
{{- $account := dig "create" true .Values.serviceAccount | ternary (lookup "v1" "ServiceAccount" .Release.Namespace (include "plimsoll.account" .)) dict }}
{{- $times := list (dig "metadata" "creationTimestamp" "" $budget) (dig "metadata" "creationTimestamp" "" $account) }}
{{- compact $times | sortAlpha | first | default "" }}
{{- end }}

{{- /* The given affinity, with the controller kept apart from its twin and off the nodes that it manages. On one of
those it could drain itself, and leave nobody to finish the job. */}}
{{- define "plimsoll.affinity" -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $given := .Values.affinity | default dict | deepCopy }}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $given }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) (dict "key" "karpenter.sh/nodepool" "operator" "DoesNotExist")) }}
{{- end }}
{{- $apart := dig "podAntiAffinity" $required (list (dict "topologyKey" "kubernetes.io/hostname")) $given }}
{{- range $apart }}
{{- $_ := set . "labelSelector" (.labelSelector | default (dict "matchLabels" (include "plimsoll.selector" $ | fromYaml))) }}
{{- end }}
{{- merge (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms)) "podAntiAffinity" (dict $required $apart)) $given | toJson }}
{{- end }}
