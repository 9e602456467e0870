apiVersion: v1
kind: Service
metadata:
  {{- include "plimsoll.metadata" . | nindent 2 }}
spec:
  ports: [{name: http-metrics, port: 8080, targetPort: http-metrics}]
  selector:
    {{- include "plimsoll.selector" . | nindent 4 }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ merge dict .Values.serviceMonitor.labels (.Values.serviceMonitor.additionalLabels | default dict) | toJson }}
spec:
  endpoints: [{port: http-metrics, path: /metrics}]
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
{{- end }}
