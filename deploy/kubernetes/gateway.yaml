apiVersion: apps/v1
kind: Deployment
metadata:
  name: agentfold-gateway
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: { app.kubernetes.io/component: gateway }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/component: gateway }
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
            matchLabels: { app.kubernetes.io/component: gateway }
      containers:
        - name: gateway
          image: agentfold
          args: [gateway]
          envFrom:
            - configMapRef: { name: agentfold }
          env:
            - { name: GOMEMLIMIT, value: 800MiB } # keep it under the memory limit below
            - { name: AGENTFOLD_NATS_USER, value: gateway }
            - { name: AGENTFOLD_NATS_INBOX_PREFIX, value: _INBOX_gateway }
            - name: AGENTFOLD_NATS_PASSWORD
              valueFrom:
                secretKeyRef: { name: agentfold, key: GATEWAY_PASSWORD }
            - name: AGENTFOLD_AUTH_SECRET
              valueFrom:
                secretKeyRef: { name: agentfold, key: AUTH_SECRET }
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
          # Viewers reconnect at once when a gateway stops, so the service must have let go of it first.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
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
  name: agentfold-gateway
spec:
  maxUnavailable: 1
  # While NATS is down no pod is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: gateway }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: agentfold-gateway
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: agentfold-gateway }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 75 }
---
apiVersion: v1
kind: Service
metadata:
  name: agentfold
spec:
  selector: { app.kubernetes.io/component: gateway }
  ports:
    - { name: http, port: 80, targetPort: http }
