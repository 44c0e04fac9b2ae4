# The refusal of KEDA's validating webhook that depends on no other object and that the CRD lacks.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keda
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [keda.sh], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [scaledobjects]}
  validations:
    - message: HPA name derived from scaledobject must be no more than 63 characters
      expression: >-
        size(object.spec.?advanced.?horizontalPodAutoscalerConfig.?name.orValue('keda-hpa-' + object.metadata.name)) <= 63
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keda
spec:
  policyName: keda
  validationActions: [Deny]
