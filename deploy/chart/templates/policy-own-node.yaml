{{- /* RBAC cannot say "this node only", so these policies do, from the node's name in the token. */}}
{{- if .Values.admissionPolicies.enabled }}
{{- $name := include "name" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-own-node
  labels: {{- include "labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status, pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  matchConditions:
    - name: from-amdgpu-k8s
      expression: request.userInfo.username == "{{ include "user" . }}"
  variables:
    - name: own
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
    - name: kind
      expression: request.resource.resource
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    - name: target
      expression: >-
        variables.kind == "nodes" ? request.name :
        variables.kind == "pods" ? string(variables.old.spec.?nodeName.orValue("")) :
        string(variables.new.?source.?host.orValue(""))
    - name: updates
      expression: request.operation == "UPDATE"
    - name: labels
      expression: variables.new.metadata.?labels.orValue({})
    - name: oldLabels
      expression: variables.old.metadata.?labels.orValue({})
  validations:
    - expression: variables.own != "" && variables.target == variables.own
      message: amdgpu-k8s may write only to its own node and to the pods on it
      reason: Forbidden
    - expression: >-
        !variables.updates || (variables.new.spec == variables.old.spec &&
        variables.new.metadata.?ownerReferences.orValue([]) == variables.old.metadata.?ownerReferences.orValue([]))
      message: amdgpu-k8s may not change a spec or an owner
      reason: Forbidden
    - expression: >-
        !variables.updates ||
        [variables.labels, variables.oldLabels].all(labels, labels.all(key,
        (variables.kind == "nodes" && key.matches("^(([^/]+[.])?amd[.]com/|metricsexporter[.]amd[.]com[.])")) ||
        (key in variables.labels && key in variables.oldLabels && variables.labels[key] == variables.oldLabels[key])))
      message: amdgpu-k8s may change no label but its node's amd.com ones
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-own-node
  labels: {{- include "labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-own-node
  validationActions: [Deny]
{{- if include "evicts" . }}
---
# An Eviction does not name a node, so the pods of its namespace are the policy's parameters.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-own-evictions
  labels: {{- include "labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - name: from-amdgpu-k8s
      expression: request.userInfo.username == "{{ include "user" . }}"
  validations:
    - expression: >-
        params.metadata.name != request.name || params.spec.?nodeName.orValue("") ==
        request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("-")
      message: amdgpu-k8s may evict only the pods on its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-own-evictions
  labels: {{- include "labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-own-evictions
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
{{- end }}
