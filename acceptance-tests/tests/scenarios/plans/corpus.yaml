# Valid objects, many of which the API server stores otherwise than they are written.
apiVersion: v1
kind: Pod
metadata: {name: pod, labels: {empty: ""}}
spec: {initContainers: [{name: i, image: a}], containers: [{name: a, image: a}], tolerations: []}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, annotations: {"a/b": "<&>"}, finalizers: [example.test/keep]}
spec:
  replicas: 0
  minReadySeconds: 0
  strategy: {}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, creationTimestamp: null}
    spec:
      dnsPolicy: ""
      hostNetwork: false
      nodeSelector: {disk: ssd}
      securityContext: {}
      imagePullSecrets: [{name: registry}]
      tolerations: [{key: gpu, operator: Exists}]
      containers:
        - name: web
          image: example.test/web:1
          args: [--port, "80"]
          env:
            - {name: EMPTY, value: ""}
            - {name: COMMIT, value: 123e4567}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}, {name: http, containerPort: 80}]
          resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {}}
          livenessProbe: {httpGet: {path: "", port: 80, scheme: ""}, initialDelaySeconds: 0}
          volumeMounts: [{name: scratch, mountPath: "/a&b", readOnly: false}]
      volumes: [{name: scratch, emptyDir: {}}, {name: settings, configMap: {name: a, defaultMode: 0644}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  replicas: 0
  serviceName: store
  updateStrategy: {type: OnDelete}
  selector: {matchLabels: {app: store}}
  template: {metadata: {labels: {app: store}}, spec: {containers: [{name: a, image: a}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchExpressions: [{key: app, operator: In, values: [agent]}]}
  template: {metadata: {labels: {app: agent}}, spec: {serviceAccount: old, containers: [{name: a, image: a, imagePullPolicy: ""}]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: cron}
spec:
  schedule: "0 0 1 1 *"
  concurrencyPolicy: ""
  suspend: yes
  jobTemplate: {metadata: {creationTimestamp: null}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: scaler}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: x}, maxReplicas: 3, metrics: [], behavior: {scaleUp: {}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {empty: "", unset: null, "a.b": "é\u2028"}
binaryData:
  wrapped: |
    aGVs
    bG8=
---
apiVersion: v1
kind: Secret
metadata: {name: secret}
type: ""
data: {a: "", c: YQ==}
stringData: {b: ""}
---
apiVersion: v1
kind: Service
metadata: {name: affinity}
spec: {sessionAffinity: None, sessionAffinityConfig: {clientIP: {timeoutSeconds: 100}}, selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: balanced}
spec:
  type: LoadBalancer
  allocateLoadBalancerNodePorts: false
  loadBalancerIP: ""
  externalTrafficPolicy: ""
  ports: [{name: tcp, port: 53, targetPort: dns}, {name: udp, port: 53, protocol: UDP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: open}
spec: {podSelector: {matchLabels: {}}, ingress: [{from: []}], egress: [{}], policyTypes: []}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: narrow}
spec: {podSelector: {}, ingress: [{from: [{podSelector: {matchLabels: {app: web}}}], ports: [{port: 80}]}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: ingress}
spec: {tls: [{}], rules: [{host: a.example.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: builder}
automountServiceAccountToken: false
secrets: [{name: git}]
imagePullSecrets: [{name: registry}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "reader:a,b?"}
rules: [{apiGroups: [""], resources: [pods], verbs: [get], resourceNames: []}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: readers}
roleRef: {apiGroup: "", kind: Role, name: reader}
subjects: [{kind: User, name: a}]
---
apiVersion: v1
kind: LimitRange
metadata: {name: limits}
spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 10240Gi}}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: budget}
spec: {maxUnavailable: 0, selector: {}}
---
apiVersion: v1
kind: Endpoints
metadata: {name: outside}
subsets: [{addresses: [{ip: 192.0.2.2}, {ip: 192.0.2.1}], ports: [{port: 80}]}]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: low}
value: 0
globalDefault: false
description: Low.
---
apiVersion: example.test/v1
kind: Thing
metadata: {name: thing}
spec:
  ratio: 2.0
  tags: [b, a]
  selector: {a: b}
  routes: [{host: a, weight: 1}, {host: b, port: 443}]
  values:
    env: [{name: WORKERS, value: 4}, {name: WORKERS, value: true}]
    podSecurityContext: {runAsNonRoot: true, runAsUser: null}
    nothing: {}
