# Two API replicas behind nginx, a CPU and a GPU worker, PostgreSQL and S3. Set the three secrets
# (letters and digits only), then:
#   docker compose -f docker/compose.fleet.yaml --profile gpu up
name: calibrant-fleet

x-calibrant: &calibrant
  build: ..
  environment: &stores
    CALIBRANT_DATABASE_URL: postgresql://calibrant:${POSTGRES_PASSWORD:?set it}@postgres/calibrant
    CALIBRANT_STORAGE_URL: s3://calibrant/blobs
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_ACCESS_KEY_ID: calibrant
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it}
    AWS_DEFAULT_REGION: us-east-1
  depends_on:
    postgres: { condition: service_healthy }
    s3: { condition: service_healthy }
  restart: unless-stopped
  stop_grace_period: 20s

services:
  proxy:
    image: nginx:1.28-alpine
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    ports:
      - 127.0.0.1:8000:8000
    depends_on:
      api: { condition: service_healthy }
    restart: unless-stopped

  api:
    <<: *calibrant
    command: [serve, --no-worker]
    environment:
      <<: *stores
      CALIBRANT_API_KEY: ${CALIBRANT_API_KEY:?set it to a long random string}
    deploy:
      replicas: 2

  worker:
    <<: *calibrant
    command: [worker, --device, cpu]
    healthcheck: { disable: true }

  gpu-worker:
    <<: *calibrant
    profiles: [gpu]
    build:
      context: ..
      args:
        TORCH_INDEX: "" # pip's default index has the CUDA build, which needs driver 580 or later.
    command: [worker, --device, "cuda:0"]
    healthcheck: { disable: true }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: calibrant
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, calibrant]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # SeaweedFS stands in for a cloud bucket, and makes the bucket on the first write.
  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -volume.max=0, -master.volumeSizeLimitMB=1024, -master.peers=none, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3.ip.bind=0.0.0.0]
    environment:
      AWS_ACCESS_KEY_ID: calibrant
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it}
    volumes:
      - s3:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/status"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
  s3:
