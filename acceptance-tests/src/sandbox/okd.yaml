apiVersion: config.openshift.io/v1
kind: Ingress
metadata:
  name: cluster
spec:
  domain: APPS_DOMAIN
---
apiVersion: config.openshift.io/v1
kind: ClusterVersion
metadata:
  name: version
spec:
  clusterID: 00000000-0000-4000-8000-000000000001
status:
  observedGeneration: 1
  versionHash: sandbox
  availableUpdates: []
  desired:
    version: 4.21.0-okd-scos.0
    image: registry.example.test/okd/release:4.21.0
  history:
    - state: Completed
      version: 4.21.0-okd-scos.0
      image: registry.example.test/okd/release:4.21.0
      verified: false
      startedTime: "2026-01-01T00:00:00Z"
      completionTime: "2026-01-01T01:00:00Z"
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: openshift-default
spec:
  controller: openshift.io/ingress-to-route
---
# Only administrators may change a Route's host.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: route-host
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [route.openshift.io], apiVersions: [v1], operations: [UPDATE], resources: [routes]}
  validations:
    - expression: >-
        'system:masters' in request.userInfo.groups || oldObject.spec.?host.orValue('') == object.spec.?host.orValue('')
      message: "spec.host: Invalid value: you do not have permission to set the host field of the route"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: route-host
spec:
  policyName: route-host
  validationActions: [Deny]
