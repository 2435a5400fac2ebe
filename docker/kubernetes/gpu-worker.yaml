# A worker on one GPU. Its node needs NVIDIA's device plugin, and driver 580 or later.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: calibrant-gpu-worker
spec:
  replicas: 1
  strategy: { type: Recreate } # A new pod could not start while the old one held the only GPU.
  selector:
    matchLabels: &gpu { app.kubernetes.io/name: calibrant, app.kubernetes.io/component: gpu-worker }
  template:
    metadata:
      labels: *gpu
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: worker
          image: registry.example/calibrant:cuda
          args: [worker, --device, "cuda:0"]
          envFrom:
            - secretRef: { name: calibrant }
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 16Gi, nvidia.com/gpu: "1" }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - { name: data, emptyDir: {} }
