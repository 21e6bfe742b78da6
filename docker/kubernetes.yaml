# One gateway on the embedded catalog. Set the image and the S3 options, and make the two secrets:
#
#   kubectl create secret tls lakemend-tls --cert certs/server.pem --key certs/server-key.pem
#   kubectl create secret generic lakemend --from-literal admin-password-hash="$(lakemend hash-password)" \
#       --from-literal s3-access-key=... --from-literal s3-secret-key=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: lakemend
data:
  lakemend.toml: |
    tls_cert = "/etc/tls/tls.crt"
    tls_key = "/etc/tls/tls.key"
    allow_root = ["s3://lake"]
    log_format = "json"

    [options]
    warehouse = "s3://lake/warehouse"
    "s3.endpoint" = "http://s3:9000"
    "s3.region" = "us-east-1"
    "s3.path-style-access" = true
    "s3.access-key" = "${file:/etc/secrets/s3-access-key}"
    "s3.secret-key" = "${file:/etc/secrets/s3-secret-key}"

    [[users]]
    name = "admin"
    password_hash = "${file:/etc/secrets/admin-password-hash}"
    role = "admin"
---
apiVersion: v1
kind: Service
metadata:
  name: lakemend
spec:
  clusterIP: None
  selector: {app: lakemend}
  ports:
    - {name: flight, port: 50051}
    - {name: http, port: 9090}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: lakemend
spec:
  serviceName: lakemend
  # A second replica would have an embedded catalog of its own.
  replicas: 1
  selector:
    matchLabels: {app: lakemend}
  template:
    metadata:
      labels: {app: lakemend}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than --shutdown-timeout.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: lakemend
          image: lakemend:0.1.0
          args: [serve, --config, /etc/lakemend/lakemend.toml]
          ports:
            - {name: flight, containerPort: 50051}
            - {name: http, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            # Above limits.query_memory_bytes, which does not count repairs.
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/lakemend}
            - {name: config, mountPath: /etc/lakemend, readOnly: true}
            - {name: secrets, mountPath: /etc/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: lakemend}}
        - {name: secrets, secret: {secretName: lakemend}}
        - {name: tls, secret: {secretName: lakemend-tls}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
