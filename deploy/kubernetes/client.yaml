# A pod with no GPU, from an image with no cupatch, that uses one of the servers of server.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: cupatch-client
  labels: {cupatch.io/client: "true"}
spec:
  restartPolicy: Never
  # A server can run code in its clients.
  automountServiceAccountToken: false
  enableServiceLinks: false
  initContainers:
    - name: copy-shim
      image: registry.example/cupatch:0.1.0
      command: [sh, -c, 'cp -R "$(cupatch path client)" "$(cupatch path shim)" /cupatch']
      volumeMounts:
        - {name: cupatch, mountPath: /cupatch}
  containers:
    - name: program
      # Any image with PyTorch for CUDA, glibc 2.28 or later, and the system's OpenSSL.
      image: registry.example/pytorch:latest
      command: [python, -c, "import torch; print(torch.ones(4, device='cuda').sum())"]
      env:
        - {name: LD_LIBRARY_PATH, value: /cupatch/shim}
        - {name: CUPATCH_REMOTE, value: "tls://cupatch-0.cupatch:7400,tls://cupatch-1.cupatch:7400"}
      envFrom:
        - secretRef: {name: cupatch-access}
      volumeMounts:
        - {name: cupatch, mountPath: /cupatch, readOnly: true}
  volumes:
    - name: cupatch
      emptyDir: {}
