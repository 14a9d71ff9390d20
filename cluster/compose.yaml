# What a lab shares: MLflow on PostgreSQL, and S3 for workspaces and artifacts.
#   docker compose -f cluster/compose.yaml --env-file lab.env up -d
# lab.env sets the four secrets below, each to something like `openssl rand -hex 24`, and BIND to the address
# that the cluster reaches this machine at. Every port asks for a password, but none speaks TLS: beyond a
# private network, put a proxy that does in front, and add its name to MLflow's allowed hosts and origins.
name: trustlab

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: trustlab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      POSTGRES_DB: mlflow
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql}
    volumes: ["postgres:/var/lib/postgresql/data"]
    ports: ["${BIND:-127.0.0.1}:5432:5432"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, trustlab]
      interval: 2s
      retries: 30

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: server -dir=/data -s3 -s3.config=/etc/s3.json -master.telemetry=false -volume.max=0
    configs:
      - {source: s3, target: /etc/s3.json}
    volumes: ["s3:/data"]
    ports: ["${BIND:-127.0.0.1}:8333:8333"]

  bucket:
    image: trustlab
    build: {context: .., dockerfile: cluster/Dockerfile}
    restart: on-failure
    depends_on: [s3]
    environment: &s3
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_ACCESS_KEY_ID: trustlab
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?}
      AWS_DEFAULT_REGION: us-east-1
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.resource("s3")
        s3.Bucket("trustlab") in s3.buckets.all() or s3.create_bucket(Bucket="trustlab")

  mlflow:
    image: trustlab
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    environment:
      <<: *s3
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://trustlab:${POSTGRES_PASSWORD:?}@postgres/mlflow
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?}
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow-auth.ini
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    configs:
      - {source: auth, target: /etc/mlflow-auth.ini}
    command: >-
      mlflow server --app-name basic-auth --host 0.0.0.0 --port 5000 --workers 4
      --allowed-hosts ${BIND:-127.0.0.1}:5000 --cors-allowed-origins http://${BIND:-127.0.0.1}:5000
      --artifacts-destination s3://trustlab/mlflow
    ports: ["${BIND:-127.0.0.1}:5000:5000"]

configs:
  databases:
    content: CREATE DATABASE mlflow_auth; CREATE DATABASE optuna;
  s3:
    content: |
      {"identities": [{"name": "trustlab", "actions": ["Admin"],
        "credentials": [{"accessKey": "trustlab", "secretKey": "${S3_SECRET_KEY:?}"}]}]}
  auth:
    content: |
      [mlflow]
      default_permission = READ
      database_uri = postgresql+psycopg://trustlab:${POSTGRES_PASSWORD:?}@postgres/mlflow_auth
      admin_username = admin
      admin_password = ${MLFLOW_ADMIN_PASSWORD:?}
      authorization_function = mlflow.server.auth:authenticate_request_basic_auth

volumes:
  postgres:
  s3:
