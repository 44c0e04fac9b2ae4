# The refusals of CloudNativePG's validating webhook that concern the distributed topology.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cloudnative-pg
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [postgresql.cnpg.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [clusters]
  variables:
    - name: primary
      expression: object.spec.?replica.?primary.orValue('')
    - name: own
      expression: object.spec.?replica.?self.orValue(object.metadata.name)
    - name: replica
      expression: variables.primary != '' && variables.primary != variables.own
  validations:
    - message: promotionToken is only allowed for primary clusters
      expression: "!variables.replica || object.spec.replica.?promotionToken.orValue('') == ''"
    - message: replica mode enabled is not compatible with the primary field
      expression: variables.primary == '' || !has(object.spec.replica.enabled)
    - message: self, primary and source must each name an external cluster
      expression: >-
        variables.primary == '' ||
        [variables.own, variables.primary, object.spec.replica.?source.orValue('')].all(
          name, object.spec.?externalClusters.orValue([]).exists(entry, entry.name == name))
    - message: only one bootstrap method can be specified at a time
      expression: "!object.spec.?bootstrap.?initdb.hasValue() || !has(object.spec.bootstrap.pg_basebackup)"
    - message: replica mode bootstrap is compatible only with pg_basebackup or recovery
      expression: oldObject != null || !variables.replica || object.spec.?bootstrap.?pg_basebackup.hasValue()
    - message: cannot modify the role while there is an ongoing operation to enable the replica cluster
      expression: >-
        oldObject == null || variables.replica ||
        !oldObject.?status.?switchReplicaClusterStatus.?inProgress.orValue(false)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cloudnative-pg
spec:
  policyName: cloudnative-pg
  validationActions: [Deny]
