# This needs two secrets, in the environment or in a .env file: see docs/guides/operator.md.
services:
  tunecache:
    build: .
    restart: unless-stopped
    stop_grace_period: 30s
    ports:
      - "8731:8731"
    environment:
      TUNECACHE_ADMIN_TOKEN: ${TUNECACHE_ADMIN_TOKEN:?make one with openssl rand -hex 32}
      TUNECACHE_DATABASE_URL: postgresql://tunecache@postgres/tunecache
      TUNECACHE_REDIS_URL: redis://redis
      TUNECACHE_ARTIFACT_URL: /data/artifacts
      # The password is not in the URL, where some characters would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}
    volumes:
      # A new volume takes its owner from the image's /data, so the server's user can write to it.
      - artifacts:/data
    depends_on:
      postgres:
        condition: service_healthy
      redis:
        condition: service_started

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tunecache
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # The check uses TCP, because the image listens on it only after it has set up the database.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "tunecache"]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # Redis is only a cache of Postgres, so it saves nothing to disk and may evict any key.
    command: ["redis-server", "--save", "", "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"]

volumes:
  artifacts:
  postgres:
