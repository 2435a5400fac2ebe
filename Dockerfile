# One image for the API and the workers. For CUDA 13 (driver 580+): --build-arg TORCH_INDEX=
FROM python:3.11-slim AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/calibrant/bin:$PATH
WORKDIR /source
COPY constraints.txt ./
RUN python -m venv /opt/calibrant \
    && pip install --constraint constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} --no-deps torch
COPY pyproject.toml README.md LICENSE ./
COPY alembic alembic
COPY app app
RUN pip install --constraint constraints.txt ".[s3]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home calibrant \
    && install --directory --owner calibrant --mode 700 /data
COPY --from=build /opt/calibrant /opt/calibrant
# Listening on all addresses makes the server refuse to start without CALIBRANT_API_KEY.
ENV PATH=/opt/calibrant/bin:$PATH CALIBRANT_DATA_DIR=/data CALIBRANT_HOST=0.0.0.0 CALIBRANT_PORT=8000
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['CALIBRANT_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["calibrant"]
CMD ["serve"]
