# perfrecd on every node. docs/fleet.md says what to fill in, and docs/security.md what each privilege is for.
apiVersion: v1
kind: Namespace
metadata:
  name: perfrecd
  labels:
    # The stricter levels forbid hostPID and hostPath.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata: {name: perfrecd, namespace: perfrecd}
data:
  perfrecd.conf: |
    [daemon]
    # In the store, where the other containers find it.
    socket = /var/lib/perfrecd/control

    [recording default]

    [ship]
    remote = store:perfrec
    rclone-config = /etc/rclone/rclone.conf
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: perfrecd, namespace: perfrecd}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: perfrecd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: perfrecd}
    spec:
      hostPID: true
      # The only way to get the node's host name, which goes into files and object names. Nothing listens.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      securityContext:
        runAsUser: 64123
        runAsGroup: 64124
        fsGroup: 64124
        seccompProfile: {type: RuntimeDefault}
        seLinuxOptions: {type: spc_t}

      initContainers:
        # The kubelet makes these folders for root alone, and fsGroup does not apply to them.
        - name: folders
          image: &image localhost/perfrecd:latest
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -ec
            - install -d -g 64124 -m 0770 /var/lib/perfrec-ship;
              install -d -g 64124 -m 0775 /run/perfrec-metrics;
              install -d -g 64124 -m 0750 /var/lib/perfrecd
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /var/lib/perfrecd}
            - {name: ship-state, mountPath: /var/lib/perfrec-ship}
            - {name: metrics, mountPath: /run/perfrec-metrics}

      containers:
        - name: recorder
          image: *image
          imagePullPolicy: IfNotPresent
          command: [perfrecd, --config, /etc/perfrecd/perfrecd.conf]
          securityContext:
            # Kubernetes grants no ambient capabilities, so any other user would have none.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG, IPC_LOCK, BPF]
            # The default profile forbids reading the mappings of processes under another.
            appArmorProfile: {type: Unconfined}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/perfrecd, readOnly: true}
            - {name: store, mountPath: /var/lib/perfrecd}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            # The container's own mount shows no other pod.
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: tracing, mountPath: /sys/kernel/tracing, readOnly: true}

        - name: shipper
          image: *image
          imagePullPolicy: IfNotPresent
          command: [perfrec, ship, --config, /etc/perfrecd/perfrecd.conf]
          securityContext: &unprivileged
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 128Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/perfrecd, readOnly: true}
            - {name: store, mountPath: /var/lib/perfrecd, readOnly: true}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            - {name: ship-state, mountPath: /var/lib/perfrec-ship}
            - {name: rclone, mountPath: /etc/rclone, readOnly: true}
            - {name: scratch, mountPath: /var/tmp}

        - name: metrics
          image: *image
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -ec
            - while perfrec metrics --store /var/lib/perfrecd --ship-state /var/lib/perfrec-ship
              --output /run/perfrec-metrics/perfrec.prom; do sleep 30; done; exit 1
          securityContext: *unprivileged
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          volumeMounts:
            - {name: store, mountPath: /var/lib/perfrecd, readOnly: true}
            - {name: ship-state, mountPath: /var/lib/perfrec-ship, readOnly: true}
            - {name: metrics, mountPath: /run/perfrec-metrics}

      volumes:
        - {name: config, configMap: {name: perfrecd}}
        - {name: rclone, secret: {secretName: perfrecd-rclone, defaultMode: 0440}}
        - {name: scratch, emptyDir: {}}
        - {name: store, hostPath: {path: /var/lib/perfrecd, type: DirectoryOrCreate}}
        - {name: ship-state, hostPath: {path: /var/lib/perfrec-ship, type: DirectoryOrCreate}}
        - {name: metrics, hostPath: {path: /run/perfrec-metrics, type: DirectoryOrCreate}}
        - {name: machine-id, hostPath: {path: /etc/machine-id, type: File}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: tracing, hostPath: {path: /sys/kernel/tracing, type: Directory}}
