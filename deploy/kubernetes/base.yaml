# The namespace, its network policy, and the volume that holds job.toml and its data. Apply it first.
apiVersion: v1
kind: Namespace
metadata:
  name: dpu
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Whoever reaches a scheduler or a worker can run code on it. This has effect only if the cluster's
# network plugin enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dpu
  namespace: dpu
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: dpu}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: dpu-job}
    # The operator asks the scheduler which workers to retire.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - port: 8786
        - port: 8787
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dpu-data
  namespace: dpu
spec:
  accessModes: [ReadWriteMany] # Every pod must see the same files.
  resources:
    requests: {storage: 100Gi}
