# Two API replicas. The Secret `calibrant` must exist first: see docs/guides/deploying.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: calibrant-api
spec:
  replicas: 2
  selector:
    matchLabels: &api { app.kubernetes.io/name: calibrant, app.kubernetes.io/component: api }
  template:
    metadata:
      labels: *api
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: *api }
      containers:
        - name: api
          image: registry.example/calibrant:cpu
          args: [serve, --no-worker, --port, "8000"]
          envFrom:
            - secretRef: { name: calibrant }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe: # A start may wait for a migration.
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # Requests still arrive for a moment after a pod is told to stop.
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 3Gi }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - { name: data, emptyDir: {} } # Uploads in progress, and the cache in front of S3.
---
apiVersion: v1
kind: Service
metadata:
  name: calibrant
spec:
  selector: { app.kubernetes.io/name: calibrant, app.kubernetes.io/component: api }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: calibrant-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: calibrant, app.kubernetes.io/component: api }
