{{- if and .Values.admissionPolicies.enabled .Values.hami.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "name" . }}-hami-annotations
  labels: {{- include "labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status]}
  matchConditions:
    - name: from-a-pod-author
      expression: {{ printf "!(request.userInfo.username in %s)" (append .Values.hami.schedulerUsers (include "user" .) | toJson) | toJson }}
  variables:
    - name: new
      expression: object.metadata.?annotations.orValue({})
    - name: old
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: wantsGpu
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
        dyn(c).?resources.?limits.orValue({}).exists(name, name.startsWith("amd.com/")))
    # Other vendors' plugins write the second set too, on their own pods.
    - name: guarded
      expression: >-
        ["hami.io/amd-devices-allocated", "hami.io/amd-devices-to-allocate", "hami.io/amd-cu-allocated"] +
        (variables.wantsGpu ? ["hami.io/bind-phase", "hami.io/bind-time", "hami.io/vgpu-node", "hami.io/vgpu-time"] : [])
    - name: changed
      expression: variables.guarded.filter(key, variables.new[?key] != variables.old[?key])
  validations:
    - expression: size(variables.changed) == 0
      messageExpression: >-
        "only HAMi's scheduler may set " + variables.changed[0] +
        "; if this is the scheduler, add its user to hami.schedulerUsers"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "name" . }}-hami-annotations
  labels: {{- include "labels" . | nindent 4 }}
spec:
  policyName: {{ include "name" . }}-hami-annotations
  validationActions: [Deny]
{{- end }}
