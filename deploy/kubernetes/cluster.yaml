# A standing cluster, which the Dask operator keeps up. Name your own build of deploy/Dockerfile as
# the image, here and in cronjob.yaml.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dpu
  namespace: dpu
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: &image dpu:local
          args:
            - dask
            - scheduler
            - --host=0.0.0.0
            - --port=8786
            - --no-dashboard
            - --dashboard-address=0.0.0.0:8787
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {path: /health, port: http-dashboard}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          envFrom: &credentials
            - secretRef: {name: dpu-s3, optional: true} # AWS_* variables, for s3:// addresses
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes: &volumes
        - {name: data, persistentVolumeClaim: {claimName: dpu-data}}
        - {name: tmp, emptyDir: {}}
    service:
      type: ClusterIP # Never NodePort or LoadBalancer.
      selector: {dask.org/cluster-name: dpu, dask.org/component: scheduler}
      ports: # The operator looks for these names.
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *pod-security
      containers:
        - name: worker
          image: *image
          args: # The operator sets both variables.
            - dask
            - worker
            - $(DASK_SCHEDULER_ADDRESS)
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=1
            - --memory-limit=3GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          resources: # Above Dask's limit, so that the nanny restarts a worker before the kernel acts.
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          envFrom: *credentials
          securityContext: *container-security
          volumeMounts: *mounts
      volumes: *volumes
