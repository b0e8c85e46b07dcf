# A load balancer for each node, for clients outside Kubernetes. See README.md.
# A client must reach each partition's leader itself, so one balancer for all nodes would not do.
# Point quipu-N.DOMAIN at the address of the Service quipu-N-outside.
apiVersion: v1
kind: Service
metadata:
  name: quipu-0-outside
  labels: {app.kubernetes.io/name: quipu}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local # so that ACLs and logs see the client's own address
  publishNotReadyAddresses: true # a node that is catching up may lead partitions
  selector: {statefulset.kubernetes.io/pod-name: quipu-0}
  ports:
    - {name: outside, port: 9094, targetPort: outside}
---
apiVersion: v1
kind: Service
metadata:
  name: quipu-1-outside
  labels: {app.kubernetes.io/name: quipu}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: quipu-1}
  ports:
    - {name: outside, port: 9094, targetPort: outside}
---
apiVersion: v1
kind: Service
metadata:
  name: quipu-2-outside
  labels: {app.kubernetes.io/name: quipu}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: quipu-2}
  ports:
    - {name: outside, port: 9094, targetPort: outside}
