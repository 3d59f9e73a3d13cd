{{- /* CEL's isCIDR came with 1.31. */}}
{{- if and .Values.admissionPolicy.enabled (semverCompare ">=1.31-0" .Capabilities.KubeVersion.Version) }}
{{- $name := print (include "ccm.name" .) "-restrictions" }}
# The controller closes a Service whose restriction it cannot read. This catches the typo first.
# It judges only values that a request changes, so an old bad one never blocks an edit or a deletion.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "ccm.metadata" (dict "root" . "name" $name) }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: load-balancer
      expression: object.spec.?type.orValue('') == 'LoadBalancer'
    - name: served-class
      {{- $classes := include "ccm.isOn" (list . "load-balancer-class-only") | empty | ternary (list "") list }}
      {{- with include "ccm.flag" (list . "load-balancer-class" "") }}{{ $classes = append $classes . }}{{ end }}
      expression: {{ printf "object.spec.?loadBalancerClass.orValue('') in %s" (toJson $classes) | quote }}
  variables:
    - name: internalKey
      expression: "'service.beta.kubernetes.io/openstack-internal-load-balancer'"
    - name: rangesKey
      expression: "'service.beta.kubernetes.io/load-balancer-source-ranges'"
    - name: specRanges
      expression: object.spec.?loadBalancerSourceRanges.orValue([])
    - name: newAnnotations
      expression: >-
        object.metadata.?annotations.orValue({}).filter(key,
          key in [variables.internalKey, variables.rangesKey] &&
          (oldObject == null || oldObject.metadata.?annotations[?key] != object.metadata.?annotations[?key]))
    # The annotation is read only if the spec has no ranges.
    - name: newRanges
      expression: >-
        (size(variables.specRanges) > 0
          ? (oldObject != null && oldObject.spec.?loadBalancerSourceRanges.orValue([]) == variables.specRanges
            ? '' : variables.specRanges.join(','))
          : (variables.rangesKey in variables.newAnnotations ? object.metadata.annotations[variables.rangesKey] : '')
        ).findAll('[^,\\s]+')
  validations:
    - expression: >-
        !(variables.internalKey in variables.newAnnotations) ||
        object.metadata.annotations[variables.internalKey].trim().lowerAscii() in
          ['true', 't', 'yes', 'on', '1', 'false', 'f', 'no', 'off', '0']
      message: The annotation service.beta.kubernetes.io/openstack-internal-load-balancer must be "true" or "false".
    - expression: size(variables.newRanges) <= 1000
      message: A Service can have at most 1000 source ranges.
    - expression: variables.newRanges.all(range, isCIDR(range))
      messageExpression: >-
        'The source range ' + variables.newRanges.filter(range, !isCIDR(range))[0] +
        ' is not a CIDR such as 192.0.2.0/24 or 2001:db8::/32.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "ccm.metadata" (dict "root" . "name" $name) }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
