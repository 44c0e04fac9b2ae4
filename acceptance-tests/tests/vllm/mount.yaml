# vLLM's installation is too large for an image layer. So each pod of a vLLM image gets it as a read-only volume, and is
# otherwise as the provider rendered it.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: mount-vllm
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: runs-vllm
      expression: object.spec.containers[0].image.contains("vllm")
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{
            volumes: [Object.spec.volumes{
              name: "installation",
              persistentVolumeClaim: Object.spec.volumes.persistentVolumeClaim{claimName: "installation", readOnly: true}}],
            containers: object.spec.containers.map(container, Object.spec.containers{
              name: container.name,
              volumeMounts: [Object.spec.containers.volumeMounts{name: "installation", mountPath: "/opt/vllm", readOnly: true}]})}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: mount-vllm
spec:
  policyName: mount-vllm
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: installation
  namespace: llm
spec:
  storageClassName: installation
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 1Gi}}
