{{- $_ := required "settings.clusterName is needed" .Values.settings.clusterName }}
{{- $controller := .Values.controller | default dict }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "plimsoll.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "plimsoll.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "plimsoll.account" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      dnsPolicy: {{ .Values.dnsPolicy }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      hostNetwork: {{ .Values.hostNetwork | default false }}
      affinity: {{ include "plimsoll.affinity" . }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "plimsoll.selector" . | nindent 12 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: plimsoll
        image: {{ required "image.repository is needed" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - run
        - --namespace={{ .Release.Namespace }}
        - --cache-dir=/var/cache/plimsoll
        {{- range .Values.policies.pullSecrets }}
        - --registry-config=/etc/plimsoll/pull-secrets/{{ . }}/.dockerconfigjson
        {{- end }}
        {{- range .Values.policies.signingKeys }}
        - {{ printf "--signing-key=%s" . | toJson }}
        {{- end }}
        {{- /* Karpenter's chart has these, and Plimsoll has no use for them. */}}
        {{- $settings := omit .Values.settings "eksControlPlane" "disableClusterStateObservability" }}
        {{- range $name, $value := merge $settings (pick .Values "logLevel") }}
        {{- $flag := $name | replace "ENIs" "Enis" | replace "DRA" "Dra" | kebabcase }}
        {{- if eq $name "featureGates" }}
        - --feature-gates={{ range $gate, $on := $value }}{{ title $gate }}={{ $on }},{{ end }}
        {{- else if and (eq $name "ignoreDRARequests") (kindIs "bool" $value) }}
        - --{{ $flag }}={{ $value }}
        {{- else if kindIs "map" $value }}
        - {{ printf "--%s=%s" $flag (toJson $value) | toJson }}
        {{- else if kindIs "bool" $value }}
        {{- if $value }}
        - --{{ $flag }}
        {{- end }}
        {{- else if not (has (toString $value) (list "" "<nil>")) }}
        - {{ printf "--%s=%v" $flag $value | quote }}
        {{- end }}
        {{- end }}
        env: {{ concat (.Values.env | default list) (dig "env" list $controller) | toJson }}
        ports:
        - {name: http-metrics, containerPort: {{ .Values.settings.metricsPort | default 8080 }}}
        - {name: http, containerPort: {{ .Values.settings.healthProbePort | default 8081 }}}
        startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 90}
        livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10}
        readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 10}
        resources: {{ $controller.resources | default .Values.resources | toJson }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: cache, mountPath: /var/cache/plimsoll}
        {{- range $index, $name := .Values.policies.mounts }}
        - {name: policies-{{ $index }}, mountPath: /etc/plimsoll/policies/{{ $name }}, readOnly: true}
        {{- end }}
        {{- range $index, $name := .Values.policies.pullSecrets }}
        - {name: pull-secret-{{ $index }}, mountPath: /etc/plimsoll/pull-secrets/{{ $name }}, readOnly: true}
        {{- end }}
      volumes:
      - {name: cache, emptyDir: {sizeLimit: 1Gi}}
      {{- range $index, $name := .Values.policies.mounts }}
      # A missing ConfigMap must not keep the controller from starting on the last good version.
      - {name: policies-{{ $index }}, configMap: {name: {{ $name }}, optional: true}}
      {{- end }}
      {{- range $index, $name := .Values.policies.pullSecrets }}
      - {name: pull-secret-{{ $index }}, secret: {secretName: {{ $name }}, optional: true}}
      {{- end }}
