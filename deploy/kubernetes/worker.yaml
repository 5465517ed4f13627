apiVersion: apps/v1
kind: Deployment
metadata:
  name: agentfold-worker
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/component: worker }
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set AGENTFOLD_ variables of its own, named for the services.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: worker }
      containers:
        - name: worker
          image: agentfold
          args: [worker]
          envFrom:
            - configMapRef: { name: agentfold }
          env:
            - { name: AGENTFOLD_NATS_USER, value: worker }
            - { name: AGENTFOLD_NATS_INBOX_PREFIX, value: _INBOX_worker }
            - name: AGENTFOLD_NATS_PASSWORD
              valueFrom:
                secretKeyRef: { name: agentfold, key: WORKER_PASSWORD }
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agentfold-worker
spec:
  maxUnavailable: 1
  # While NATS is down no pod is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: agentfold-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: agentfold-worker }
  minReplicas: 2
  # Half of the default 32 partitions. A worker past their number would own none.
  maxReplicas: 16
  metrics:
    # Lag adds workers. It needs an adapter that serves Prometheus's series as custom metrics: see docs/deploy.md.
    - type: Pods
      pods:
        metric: { name: agentfold_worker_lag_seconds }
        target: { type: AverageValue, averageValue: "1" }
    # Workers that keep up have no lag however busy they are, so CPU decides when there are too many.
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 75 }
  behavior:
    # Each change moves partitions, which itself causes a moment of lag.
    scaleUp:
      stabilizationWindowSeconds: 60
      policies: [{ type: Pods, value: 2, periodSeconds: 60 }]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{ type: Pods, value: 1, periodSeconds: 120 }]
