# Slidelane with a second worker, PostgreSQL and Orthanc, reachable only from this machine:
#   DATABASE_PASSWORD=... ORTHANC_PASSWORD=... docker compose -f config/compose.yaml up --build
#   storescu -R -xy -aec SLIDELANE 127.0.0.1 11112 slide/*.dcm

x-slidelane: &slidelane
  build:
    context: ..
    dockerfile: config/Dockerfile
  environment:
    SLIDELANE__DATABASE: postgresql://slidelane:${DATABASE_PASSWORD:?}@database/slidelane
  volumes:
    - ./compose.toml:/etc/slidelane/slidelane.toml:ro
    - spool:/var/lib/slidelane
  depends_on:
    database:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 90s

services:
  slidelane:
    <<: *slidelane
    ports:
      - 127.0.0.1:11112:11112

  worker:
    <<: *slidelane
    command: [worker]

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: slidelane
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=slidelane]
      interval: 2s
      retries: 30
    restart: unless-stopped

  orthanc:
    image: orthancteam/orthanc
    environment:
      DICOM_WEB_PLUGIN_ENABLED: "true"
      WSI_PLUGIN_ENABLED: "true"
      ORTHANC__REGISTERED_USERS: '{"orthanc": "${ORTHANC_PASSWORD:?}"}'
      ORTHANC__DICOM_MODALITIES: '{"slidelane": ["SLIDELANE", "slidelane", 11112]}'
    ports:
      - 127.0.0.1:8042:8042
    volumes:
      - pacs:/var/lib/orthanc/db
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - subnet: 172.30.112.0/24

volumes:
  spool:
  database:
  pacs:
