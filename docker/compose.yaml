# lakemend behind TLS, with an S3 server. docs/operations.md has the commands that start it.
name: lakemend

services:
  s3:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A directory of the data directory is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/lake && exec minio server --address 0.0.0.0:9000 /data"]
    environment:
      MINIO_ROOT_USER: lakemend
      MINIO_ROOT_PASSWORD: ${S3_SECRET_KEY:?choose one of 8 or more characters}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports:
      - 127.0.0.1:9000:9000
    volumes:
      - s3:/data

  lakemend:
    image: lakemend:0.1.0
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [serve, --config, /etc/lakemend/lakemend.toml]
    environment:
      ADMIN_PASSWORD_HASH: ${ADMIN_PASSWORD_HASH:?make one with lakemend hash-password}
      S3_SECRET_KEY: ${S3_SECRET_KEY:?choose one of 8 or more characters}
      AWS_EC2_METADATA_DISABLED: "true"
    # The mounted key keeps its owner, so the server reads it through its group.
    group_add:
      - ${CERTS_GROUP:?give the group id of certs/server-key.pem}
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:9090:9090
    volumes:
      - ./lakemend.toml:/etc/lakemend/lakemend.toml:ro
      - ../certs/server.pem:/etc/tls/tls.crt:ro
      - ../certs/server-key.pem:/etc/tls/tls.key:ro
      - state:/var/lib/lakemend
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    # Longer than --shutdown-timeout.
    stop_grace_period: 40s
    depends_on: [s3]

volumes:
  s3:
  state:
