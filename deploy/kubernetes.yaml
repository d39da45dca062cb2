# This runs three replicas behind one Service. Postgres, Redis and the bucket are elsewhere: see
# docs/guides/operator.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tunecache
spec:
  replicas: 3
  selector:
    matchLabels: {app: tunecache}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: tunecache}
    spec:
      # Otherwise a Service named tunecache would set variables such as TUNECACHE_PORT, which look like settings.
      enableServiceLinks: false
      serviceAccountName: tunecache
      automountServiceAccountToken: false
      # This covers the preStop pause, 20 s for open requests to finish, and saving the last statistics.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: tunecache}
      containers:
        - name: tunecache
          image: registry.example/tunecache:0.2.0 # Build this from the Dockerfile.
          args: [serve, --host, 0.0.0.0]
          envFrom:
            - secretRef: {name: tunecache}
          env:
            # This is required here, because a pod that started without it would use a SQLite file of its own.
            - name: TUNECACHE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: tunecache, key: TUNECACHE_DATABASE_URL}
            # This names the bucket for compiled code, such as s3://BUCKET/tunecache. Without it, none is shared.
            - name: TUNECACHE_ARTIFACT_URL
              valueFrom:
                secretKeyRef: {name: tunecache, key: TUNECACHE_ARTIFACT_URL, optional: true}
          ports:
            - {name: http, containerPort: 8731}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe: # A migration may take minutes.
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          # Without Postgres, a replica still serves cached entries until its lease expires, so the probe
          # keeps it in the Service for that long.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 8
            periodSeconds: 10
            failureThreshold: 3
          lifecycle:
            preStop: # Keep serving until the Service has stopped sending requests.
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  name: tunecache
spec:
  selector: {app: tunecache}
  ports:
    - {name: http, port: 8731, targetPort: http}
---
# Give this account access to the bucket with your cloud's workload identity, or put keys in the secret.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tunecache
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tunecache
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tunecache}
