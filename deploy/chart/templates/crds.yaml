{{- /*
Deleting a CRD deletes every NodeClaim, and so every node. Helm deletes whatever one revision's manifest has and the
next lacks, unless the live object says to keep it, and `kubectl replace` removes that annotation. So a CRD that may
be in the manifest never leaves it, and one that an upgrade adds never enters it.

These aren't in crds/, since Helm would apply those over Karpenter's own.
*/}}
{{- $installed := include "plimsoll.installed" . }}
{{- $makers := list }}
{{- range dig "metadata" "managedFields" list (lookup "policy/v1" "PodDisruptionBudget" .Release.Namespace .Release.Name) }}
{{- $makers = append $makers .manager }}
{{- end }}

{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $wanted := or $.Values.karpenterCRDs (eq $crd.spec.group "plimsoll.sh") }}
{{- $annotations := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $render := $wanted }}

{{- if $live }}
{{- $marks := dig "metadata" "annotations" dict $live }}
{{- $owned := and (eq (get $marks "meta.helm.sh/release-name") $.Release.Name) (eq (get $marks "meta.helm.sh/release-namespace") $.Release.Namespace) }}

{{- /* One that was replaced has lost its marks, but it is still no older than the release. */}}
{{- $replaced := false }}
{{- if and $.Release.IsUpgrade (not $owned) (ne (get $marks "helm.sh/resource-policy") "keep") }}
{{- $created := $live.metadata.creationTimestamp }}
{{- $replaced = gt $created $installed }}
{{- range dig "metadata" "managedFields" list $live }}
{{- $replaced = or $replaced (and (eq $created $installed) (has .manager $makers)) }}
{{- end }}
{{- end }}

{{- $render = or $owned $replaced }}
{{- $generator := get $marks "controller-gen.kubebuilder.io/version" }}
{{- if or $replaced $generator (not $wanted) }}
{{- $_ := set $crd "spec" $live.spec }}
{{- if $generator }}{{ $_ := set $annotations "controller-gen.kubebuilder.io/version" $generator }}{{ end }}
{{- end }}
{{- else if $.Release.IsUpgrade }}
{{- $_ := set $annotations "helm.sh/hook" "pre-upgrade" }}
{{- end }}

{{- if $render }}
{{- $_ := set $crd.metadata "annotations" $annotations }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
