# A CPU worker. Each replica runs one job at a time.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: calibrant-worker
spec:
  replicas: 1
  selector:
    matchLabels: &worker { app.kubernetes.io/name: calibrant, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: *worker
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: worker
          image: registry.example/calibrant:cpu
          args: [worker, --device, cpu]
          envFrom:
            - secretRef: { name: calibrant }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 8Gi }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - { name: data, emptyDir: {} }
