# ebem segment s3://bucket/images -o s3://bucket/out.zarr --cluster cluster_configs/kubernetes.yaml
# A DaskCluster for Dask's operator. The command runs in a pod (see cronjob.yaml), creates this
# cluster and the secret ebem-tls with one-off keys, and deletes both when it ends.
# Jobs that run at the same time need different names.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: ebem
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: scheduler
          image: &image ebem-dist:0.2.1   # built from the Dockerfile
          command: [dask, scheduler]
          args:
            - --protocol=tls
            - --host=$(POD_IP)
            - --port=8786
            - --dashboard-address=127.0.0.1:8787   # reach it with kubectl port-forward
            - --tls-ca-file=/tls/tls.crt
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          env:
            - &ip {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext: &confined
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes: &volumes
        - {name: tls, secret: {secretName: ebem-tls}}
        - {name: tmp, emptyDir: {}}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: ebem
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
  worker:
    replicas: 8
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: *image
          command: [dask, worker]
          args:
            - $(DASK_SCHEDULER_ADDRESS)
            - --host=$(POD_IP)
            - --nthreads=1
            - --memory-limit=2GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
            - --tls-ca-file=/tls/tls.crt
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          env:
            - *ip
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://ebem-scheduler:8786"}
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE, value: "False"}
          envFrom:
            - secretRef: {name: ebem-s3, optional: true}   # AWS_ACCESS_KEY_ID and the like
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext: *confined
          volumeMounts: *mounts
      volumes: *volumes
