services:
  worker:
    build:
      context: .
      args:
        DESK: ${DESK:-desk}
    env_file: ${DESK:-desk}/.env
    environment:
      REDIS_URL: redis://redis:6379
      PORT: 3000
    ports:
      - 127.0.0.1:3000:3000
    depends_on:
      redis:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 30s

  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes:
      - redis-data:/data
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 2s
      retries: 60
    restart: unless-stopped

volumes:
  redis-data:
