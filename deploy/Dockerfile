# From the repository's root:
#   docker build -f deploy/Dockerfile -t lggs --build-arg OPENRECON="$(base64 -w0 deploy/openrecon.json)" .
FROM python:3.11-slim

COPY pyproject.toml README.md LICENSE /src/
COPY gadgets /src/gadgets
COPY lggs /src/lggs
COPY lggs_core /src/lggs_core
COPY pipelines /src/pipelines
COPY prior_store /src/prior_store
RUN pip install --no-cache-dir /src \
    && useradd --create-home --uid 9002 lggs \
    && install -d -o lggs -m 700 /var/lib/lggs

# Open Recon reads the application's specification from this label. Elsewhere it may stay empty.
ARG OPENRECON=""
LABEL "com.siemens-healthineers.magneticresonance.openrecon.metadata:1.1.0"="${OPENRECON}"

USER lggs
ENV LGGS_STORE=/var/lib/lggs/store
VOLUME /var/lib/lggs
EXPOSE 9002
# Every interface of the container, so publish the port only where the scanner alone reaches it.
CMD ["lggs", "serve", "--host", "0.0.0.0", "--memory-gb", "8"]
