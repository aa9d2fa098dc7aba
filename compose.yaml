# Two workers on PostgreSQL and a Chroma server. See docs/deployment.md.
services:
  contextmode:
    build: .
    command: ["serve", "--host", "0.0.0.0", "--workers", "2"]
    environment:
      CONTEXTMODE_DATABASE_URL: postgresql://contextmode@postgres/contextmode
      CONTEXTMODE_CHROMA_URL: http://chroma:8000
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 90s
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }
      chroma: { condition: service_started }

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: contextmode
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "contextmode"]
      interval: 2s
      retries: 30

  # It has no sign-in, so it publishes no port.
  chroma:
    image: chromadb/chroma:1.5.9
    environment:
      ANONYMIZED_TELEMETRY: "False"
    volumes: ["chroma:/data"]
    restart: unless-stopped

volumes:
  postgres:
  chroma:
