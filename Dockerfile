FROM python:3.11-slim
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PORT=3000
WORKDIR /app

COPY requirements.txt .
RUN pip install -r requirements.txt
COPY pyproject.toml README.md manifest.yml ./
COPY bot bot
COPY handoff handoff
RUN pip install --no-deps . && useradd --create-home switchboard

ARG DESK=desk
COPY --chown=switchboard ${DESK} /desk
USER switchboard
WORKDIR /desk
# Stores the embedding model and the vectors of the desk's local documents in the image.
RUN switchboard index

EXPOSE 3000
HEALTHCHECK --start-period=120s CMD python -c "import os, urllib.request as r; r.urlopen(f'http://127.0.0.1:{os.environ[\"PORT\"]}/healthz')"
CMD ["switchboard", "serve"]
