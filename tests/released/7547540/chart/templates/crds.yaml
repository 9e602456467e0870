{{- /* These aren't in crds/, since Helm would apply those over Karpenter's own. */}}
{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $existing := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $ours := or (not $existing) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing) $.Release.Name) }}
{{- if and $ours (or $.Values.karpenterCRDs (eq $crd.spec.group "plimsoll.sh")) }}
{{- /* Deleting a CRD would delete every NodeClaim, and so every node. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
