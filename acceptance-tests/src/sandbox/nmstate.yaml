# NMState refuses to change a policy that its handlers have not finished with.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nmstate
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [nmstate.io], apiVersions: [v1], operations: [UPDATE], resources: [nodenetworkconfigurationpolicies]}
  validations:
    - expression: >-
        object.metadata.generation == oldObject.metadata.generation || has(oldObject.status) &&
        oldObject.status.conditions.exists(c, c.type == 'Available' && c.reason != 'ConfigurationProgressing')
      messageExpression: "'policy ' + object.metadata.name + ' is still in progress'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nmstate
spec:
  policyName: nmstate
  validationActions: [Deny]
