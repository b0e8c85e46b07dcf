# Three nodes, with TLS, passwords and a secret for the peers. It needs Kubernetes 1.28, and the Secret "quipu": see README.md.

# Gives each pod its name, quipu-N.quipu.NAMESPACE.svc.
apiVersion: v1
kind: Service
metadata:
  name: quipu
  labels: {app.kubernetes.io/name: quipu}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # no node is ready until it has found the others
  selector: {app.kubernetes.io/name: quipu}
  ports:
    - {name: inside, port: 9092, targetPort: inside}
    - {name: peers, port: 9093, targetPort: peers}
    - {name: https, port: 9644, targetPort: https}
---
# The bootstrap address for clients in Kubernetes: any node that is ready.
apiVersion: v1
kind: Service
metadata:
  name: quipu-bootstrap
  labels: {app.kubernetes.io/name: quipu}
spec:
  selector: {app.kubernetes.io/name: quipu}
  ports:
    - {name: inside, port: 9092, targetPort: inside}
---
# A node is ready once its replicas are back in sync, so evictions wait for that.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quipu
  labels: {app.kubernetes.io/name: quipu}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: quipu}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quipu
  labels: {app.kubernetes.io/name: quipu}
spec:
  serviceName: quipu
  replicas: 3
  podManagementPolicy: Parallel # the first pod cannot become ready alone
  updateStrategy: {type: RollingUpdate}
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: quipu}
  template:
    metadata:
      labels: {app.kubernetes.io/name: quipu}
    spec:
      # A controlled shutdown hands over the partitions, and spares the next start its log recovery.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity: # two replicas on one machine would fail together
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: quipu}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: quipu}
      containers:
        - name: quipu
          image: registry.example.com/quipu:VERSION # where you have pushed what `make image` built
          args: [serve]
          env:
            - {name: DOMAIN, value: quipu.example.com} # node N is quipu-N.DOMAIN from outside
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: QUIPU_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: QUIPU_VOTERS
              value: 0@quipu-0.quipu.$(NAMESPACE).svc:9093,1@quipu-1.quipu.$(NAMESPACE).svc:9093,2@quipu-2.quipu.$(NAMESPACE).svc:9093
            - {name: QUIPU_PEER_LISTEN, value: ":9093"}
            - {name: QUIPU_PEER_ADVERTISE, value: "$(POD).quipu.$(NAMESPACE).svc:9093"}
            - {name: QUIPU_HTTP, value: ":9644"}
            - {name: QUIPU_LISTENERS, value: "INSIDE://:9092,OUTSIDE://:9094"}
            - {name: QUIPU_ADVERTISED_LISTENERS, value: "INSIDE://$(POD).quipu.$(NAMESPACE).svc:9092,OUTSIDE://$(POD).$(DOMAIN):9094"}
            - {name: QUIPU_LISTENER_SECURITY_PROTOCOL_MAP, value: "INSIDE:SASL_SSL,OUTSIDE:SASL_SSL"}
            - {name: QUIPU_SASL_ENABLED_MECHANISMS, value: "SCRAM-SHA-512,SCRAM-SHA-256"}
            - {name: QUIPU_SSL_KEYSTORE_LOCATION, value: /etc/quipu/secrets/node.pem}
            - {name: QUIPU_SSL_KEY_LOCATION, value: /etc/quipu/secrets/node.key}
            - {name: QUIPU_FIRST_ADMIN_PASSWORD_FILE, value: /etc/quipu/secrets/admin.password}
            - {name: QUIPU_PEER_SECRET_FILE, value: /etc/quipu/secrets/peer.secret}
            - {name: GOMEMLIMIT, value: 3GiB} # three quarters of the limit below
            # For `kubectl exec quipu-0 -- quipu ...`.
            - {name: QUIPU_TLS_CA, value: /etc/quipu/secrets/ca.pem}
            - {name: QUIPU_USER, value: admin}
            - {name: QUIPU_PASSWORD_FILE, value: /etc/quipu/secrets/admin.password}
          ports:
            - {name: inside, containerPort: 9092}
            - {name: peers, containerPort: 9093}
            - {name: outside, containerPort: 9094}
            - {name: https, containerPort: 9644}
          # /healthz also passes while a node waits for its cluster or recovers its logs, which a restart would only prolong.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/quipu}
            - {name: secrets, mountPath: /etc/quipu/secrets, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: quipu, defaultMode: 288} # 0440
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
