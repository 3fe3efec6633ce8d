# kubectl apply -f cronjob.yaml
# A nightly run from bucket to bucket, on the cluster in kubernetes.yaml. It needs Dask's operator,
# and a secret ebem-s3 with the AWS_ variables. Without --cluster it runs in its own pod, and then
# needs neither the operator nor the role.
apiVersion: v1
kind: ServiceAccount
metadata: {name: ebem}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ebem}
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters]
    verbs: [create, delete, get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [ebem-tls]
    verbs: [delete, get, list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ebem}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ebem}
subjects:
  - {kind: ServiceAccount, name: ebem}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: ebem-nightly}
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      ttlSecondsAfterFinished: 3600
      backoffLimit: 3   # each attempt goes on from the last
      podFailurePolicy:
        rules:   # wrong usage and unreadable inputs are not mended by another attempt
          - action: FailJob
            onExitCodes: {containerName: ebem, operator: In, values: [2, 3, 4]}
      template:
        spec:
          serviceAccountName: ebem
          restartPolicy: Never
          terminationGracePeriodSeconds: 120
          containers:
            - name: ebem
              image: ebem-dist:0.2.1
              args:
                - segment
                - s3://my-bucket/images
                - --output=s3://my-bucket/labels.zarr
                - --cluster=/opt/ebem/cluster_configs/kubernetes.yaml
                - --log-json
              env:   # so that the Dask cluster is deleted with this pod, even if the command is killed
                - {name: EBEM_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                - {name: EBEM_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
              envFrom:
                - secretRef: {name: ebem-s3}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext:
                runAsNonRoot: true
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: tmp, emptyDir: {}}
