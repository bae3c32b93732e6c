# Alert rules for `penstock stats --listen`. Name this file under rule_files in prometheus.yml.
groups:
  - name: penstock
    rules:
      - alert: PenstockDown
        expr: penstock_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The mount or server is gone. The log of penstock stats says why.

      - alert: PenstockFellBackToTcp
        expr: penstock_mount_rails_fallen_back > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The mount fell back to TCP. Run penstock doctor HOST:/ there.

      - alert: PenstockRailDown
        expr: penstock_mount_rails_down > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The mount cannot reach its server on a rail.

      - alert: PenstockReconnectsOften
        expr: increase(penstock_mount_reconnects_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: The mount keeps losing its connection. Check the link and the server's log.

      - alert: PenstockReadersFail
        expr: >
          increase(penstock_mount_served_errors_total[5m]) > 0
          or increase(penstock_mount_timeouts_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Programs get errors from the mount.

      - alert: PenstockDataDamaged
        expr: increase(penstock_mount_checksum_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Data failed its checksum on the way. Check cables, NICs and memory.

      - alert: PenstockDriveErrors
        expr: increase(penstock_server_export_errors_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Reads of {{ $labels.export }} fail. Check the server's dmesg.

      - alert: PenstockDriveSlow
        expr: >
          rate(penstock_server_export_drive_wait_seconds_total[5m])
          / rate(penstock_server_export_reads_total[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Reads of {{ $labels.export }} wait over half a second for the drive.

      - alert: PenstockClientsRefused
        expr: increase(penstock_server_clients_refused_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: The server keeps refusing clients. Its log says which, and why.
