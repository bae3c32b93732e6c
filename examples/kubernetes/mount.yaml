# Keeps storage1:/datasets mounted at /mnt/penstock/datasets on each node with the label
# penstock/role=compute.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: penstock-mount
spec:
  selector:
    matchLabels: {app: penstock-mount}
  # A restart costs readers their open files, so an upgrade waits until you delete the pod.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app: penstock-mount}
    spec:
      nodeSelector: {penstock/role: compute}
      priorityClassName: system-node-critical
      hostNetwork: true
      # Or in an outage a killed reader may not end, and a handled signal may fail a call.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        - name: mount
          image: penstock
          command:
            - sh
            - -c
            # mkdir fails on the mount that a crash leaves, which penstock then replaces.
            - mkdir "$2" 2>/dev/null; exec penstock mount "$1" "$2" -f -o wait=900
            - sh
            - storage1:/datasets
            - /mnt/penstock/datasets
          resources:
            limits: {rdma/hca_shared_devices_a: 1}
          # Bidirectional propagation is for privileged containers only.
          securityContext: {privileged: true}
          volumeMounts:
            - {name: key, mountPath: /etc/penstock, readOnly: true}
            - {name: mounts, mountPath: /mnt/penstock, mountPropagation: Bidirectional}
      volumes:
        - name: key
          secret: {secretName: penstock-key, defaultMode: 0400}
        - name: mounts
          hostPath: {path: /mnt/penstock, type: DirectoryOrCreate}
