# Patches each GPU node's own driver, again at each boot, and writes the CDI device
# cupatch.io/driver=patched. The bundle must not leave its node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cupatch-patch
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cupatch-patch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cupatch-patch}
    spec:
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      initContainers:
        - name: patch
          image: registry.example/cupatch:0.1.0
          command: [cupatch, patch, -o, /var/lib/cupatch/bundle, --cdi, /etc/cdi/cupatch.json]
          # NVIDIA's runtime then mounts the node's driver, and no GPU is taken from other pods.
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: compute}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # At the node's own paths, because the spec names them.
          volumeMounts:
            - {name: bundles, mountPath: /var/lib/cupatch}
            - {name: cdi, mountPath: /etc/cdi}
      containers:
        - name: pause
          image: registry.example/cupatch:0.1.0
          command: [sleep, infinity]
          resources:
            requests: {cpu: 1m, memory: 8Mi}
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      terminationGracePeriodSeconds: 1
      volumes:
        - name: bundles
          hostPath: {path: /var/lib/cupatch, type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: /etc/cdi, type: DirectoryOrCreate}
