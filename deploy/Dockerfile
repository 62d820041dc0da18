# From the repository's root: docker build -f deploy/Dockerfile -t siding:0.1.0 .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
# Optional extras, such as "tracing".
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY service service
RUN python -m venv /opt/siding \
    && /opt/siding/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
COPY --from=build /opt/siding /opt/siding
# pip has compiled the bytecode, so nothing is written at run time and the root can be read-only.
ENV PATH=/opt/siding/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    SIDING_CONFIG=/etc/siding/siding.yaml \
    SIDING_METRICS__LISTEN=:9464
# Python handlers are imported from here.
WORKDIR /app
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["siding"]
CMD ["run"]
