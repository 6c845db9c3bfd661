groups:
  - name: kubeboot
    rules:
      - alert: KubebootIsDown
        expr: up{job="kubeboot"} == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The agent does not answer, so nothing repairs or backs up this master."}
      # A backup of a large database can take a while.
      - alert: KubebootLoopHasStalled
        expr: changes(kubeboot_loop_passes_total[1h]) == 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The loop {{ $labels.loop }} has stopped making passes. Run: kubeboot status"}
      - alert: KubebootEtcdHasNoQuorum
        expr: kubeboot_etcd_quorum_margin < 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "etcd {{ $labels.etcd }} has no quorum. Run: kubeboot status"}
      # A single master always has a margin of 0, so this compares with the day before.
      - alert: KubebootEtcdHasLostAMember
        expr: 0 <= kubeboot_etcd_quorum_margin < max_over_time(kubeboot_etcd_quorum_margin[1d])
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "etcd {{ $labels.etcd }} can lose only {{ $value }} more members."}
      - alert: KubebootNeedsAnOperator
        expr: kubeboot_subject_state{state="blocked"} == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.subject }} is blocked. Run: kubeboot status"}
      - alert: KubebootIsNotConverging
        expr: max without (state) (kubeboot_subject_state{state=~"waiting|failed|unknown"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.subject }} has not converged. Run: kubeboot status"}
      - alert: KubebootEtcdIsFilling
        expr: kubeboot_etcd_quota_used_ratio > 0.8 or kubeboot_etcd_volume_used_ratio > 0.85
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "etcd {{ $labels.etcd }} is near its quota, or its volume is filling."}
      - alert: KubebootBackupIsOld
        expr: time() - kubeboot_backup_newest_timestamp_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "etcd {{ $labels.etcd }} has no backup from the last hour."}
      - alert: KubebootWritesAreNotBackedUp
        expr: min by (etcd) (kubeboot_backup_unstored_seconds) > 120
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A disaster would lose {{ $value | humanizeDuration }} of writes to etcd {{ $labels.etcd }}. Run: kubeboot status"}
      - alert: KubebootBackupIsUnverified
        expr: time() - kubeboot_backup_verified_timestamp_seconds > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "No backup of etcd {{ $labels.etcd }} from the last two days is known to restore."}
      - alert: KubebootCertificateIsExpiring
        expr: kubeboot_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.certificate }} expires within 30 days."}
      - alert: KubebootAddonRolloutHasFailed
        expr: max by (addon) (kubeboot_addon_rollout_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The rollout of addon {{ $labels.addon }} has failed. Run: channels history {{ $labels.addon }}"}
      - alert: KubebootAddonIsRolledBack
        expr: max by (addon) (kubeboot_addon_rolled_back) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Addon {{ $labels.addon }} runs an earlier release than its channel names."}
      - alert: KubebootIsThrottled
        expr: rate(kubeboot_cloud_throttles_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.service }} keeps throttling the agent."}
