# A pod that reads. It needs no key, privilege or RDMA device.
apiVersion: v1
kind: Pod
metadata:
  name: penstock-reader
spec:
  nodeSelector: {penstock/role: compute}
  restartPolicy: OnFailure
  automountServiceAccountToken: false
  containers:
    - name: reader
      image: docker.io/library/debian:12-slim
      command:
        - sh
        - -c
        - |
          until mountpoint -q /penstock/datasets; do sleep 1; done
          find /penstock/datasets -type f -exec sha256sum {} +
      securityContext:
        runAsUser: 65534
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        # The parent, not the mount itself, so that the next mount shows after a restart.
        - {name: mounts, mountPath: /penstock, mountPropagation: HostToContainer}
  volumes:
    - name: mounts
      hostPath: {path: /mnt/penstock, type: DirectoryOrCreate}
