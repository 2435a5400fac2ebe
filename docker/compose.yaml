# One container, on SQLite:
#   CALIBRANT_API_KEY=$(openssl rand -hex 32) docker compose -f docker/compose.yaml up
name: calibrant

services:
  calibrant:
    build: ..
    environment:
      CALIBRANT_API_KEY: ${CALIBRANT_API_KEY:?set it to a long random string}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - data:/data
    restart: unless-stopped
    stop_grace_period: 20s

volumes:
  data:
