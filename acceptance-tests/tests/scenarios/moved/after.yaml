# The objects of before.tf as a person would write them, by the type that they move from.
namespace_v1:
  apiVersion: v1
  kind: Namespace
  metadata: {name: shop, labels: {app: web}}
config_map_v1:
  apiVersion: v1
  kind: ConfigMap
  metadata: &web {name: web, namespace: shop, labels: {app: web}}
  data: {MODE: fast, optional: "false"}
secret_v1:
  apiVersion: v1
  kind: Secret
  metadata: *web
  stringData: {password: correct horse}
service_v1:
  apiVersion: v1
  kind: Service
  metadata: *web
  spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}
service_account:
  apiVersion: v1
  kind: ServiceAccount
  metadata: *web
deployment_v1:
  apiVersion: apps/v1
  kind: Deployment
  metadata: *web
  spec:
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec:
        securityContext: {fsGroup: 2000}
        tolerations: [{key: spot, value: "yes"}]
        topologySpreadConstraints:
          - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}
        volumes:
          - {name: settings, configMap: {name: web}}
          - {name: keys, secret: {secretName: web}}
          - {name: scratch, emptyDir: {}}
          - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
          - {name: host, hostPath: {path: /var/log}}
        containers:
          - name: web
            image: example.com/web:1
            args: [--port, "8080"]
            env:
              - {name: MODE, value: fast}
              - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
              - {name: PASSWORD, valueFrom: {secretKeyRef: {name: web, key: password}}}
            envFrom: [{configMapRef: {name: web}}]
            ports: [{containerPort: 8080}]
            resources: {limits: {cpu: 500m, memory: 64Mi}}
            readinessProbe: {httpGet: {path: /ready, port: 8080}}
            livenessProbe: {tcpSocket: {port: 8080}, periodSeconds: 20}
            securityContext: {runAsNonRoot: true}
            volumeMounts: [{name: settings, mountPath: /etc/web}]
stateful_set_v1:
  apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db, namespace: shop, labels: {app: web}}
  spec:
    serviceName: db
    selector: {matchLabels: {app: db}}
    template:
      metadata: {labels: {app: db}}
      spec: {containers: &containers [{name: web, image: "example.com/web:1"}]}
    volumeClaimTemplates:
      - metadata: {name: data}
        spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
daemonset:
  apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: agent, namespace: shop, labels: {app: web}}
  spec:
    selector: {matchLabels: {app: agent}}
    template: {metadata: {labels: {app: agent}}, spec: {containers: *containers}}
job_v1:
  apiVersion: batch/v1
  kind: Job
  metadata: {name: once, namespace: shop, labels: {app: web}}
  spec:
    template: {metadata: {labels: {app: once}}, spec: {restartPolicy: Never, containers: *containers}}
cron_job_v1:
  apiVersion: batch/v1
  kind: CronJob
  metadata: {name: nightly, namespace: shop, labels: {app: web}}
  spec:
    schedule: 0 3 1 1 *
    jobTemplate:
      spec:
        template: {metadata: {labels: {app: nightly}}, spec: {restartPolicy: Never, containers: *containers}}
ingress_v1:
  apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: *web
  spec:
    rules:
      - host: shop.example.test
        http:
          paths: [{path: /, pathType: ImplementationSpecific, backend: {service: {name: web, port: {number: 80}}}}]
persistent_volume_claim_v1:
  apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data, namespace: shop, labels: {app: web}}
  spec: *claim
persistent_volume_v1:
  apiVersion: v1
  kind: PersistentVolume
  metadata: &global {name: shop, labels: {app: web}}
  spec:
    accessModes: [ReadWriteMany]
    capacity: {storage: 1Gi}
    nfs: {server: nfs.example.test, path: /shop}
    persistentVolumeReclaimPolicy: Retain
role:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: &local {name: shop, namespace: shop, labels: {app: web}}
  rules: &rules [{apiGroups: [""], resources: [pods], verbs: [get]}]
cluster_role_v1:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: *global
  rules: *rules
role_binding_v1:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: *local
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shop}
  subjects: &subjects [{kind: ServiceAccount, name: web, namespace: shop}, {kind: Group, name: shop}]
cluster_role_binding_v1:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: *global
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shop}
  subjects: *subjects
network_policy_v1:
  apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: *web
  spec: {podSelector: {matchLabels: {app: web}}, policyTypes: [Ingress], ingress: [{ports: [{port: 8080}]}]}
manifest:
  apiVersion: v1
  kind: ConfigMap
  metadata: {name: plain, namespace: shop}
  data: {a: "1"}
