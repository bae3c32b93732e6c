# Serves /srv/datasets from each node with the label penstock/role=storage.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: penstock-server
spec:
  selector:
    matchLabels: {app: penstock-server}
  template:
    metadata:
      labels: {app: penstock-server}
    spec:
      nodeSelector: {penstock/role: storage}
      # Clients dial the node's own address, which RDMA and the handshake both need.
      hostNetwork: true
      automountServiceAccountToken: false
      containers:
        - name: server
          image: penstock
          command: [penstockd, /srv/datasets]
          resources:
            # As your RDMA device plugin names it. Without RDMA, remove this.
            limits: {rdma/hca_shared_devices_a: 1}
          # To export raw drives, mount /dev and put "privileged: true" in place of all this.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # LEASE tells it which files have a writer. SYS_ADMIN would serve trusted.* attributes.
              add: [DAC_READ_SEARCH, IPC_LOCK, LEASE]
            # The runtimes' default profiles forbid io_uring.
            seccompProfile: {type: Unconfined}
          volumeMounts:
            - {name: key, mountPath: /etc/penstock, readOnly: true}
            - {name: datasets, mountPath: /srv/datasets, readOnly: true}
      volumes:
        - name: key
          # A key that a group can read is refused, so set no fsGroup either.
          secret: {secretName: penstock-key, defaultMode: 0400}
        - name: datasets
          hostPath: {path: /srv/datasets, type: Directory}
