FROM python:3.13-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/tunecache \
    && /opt/tunecache/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/tunecache /opt/tunecache
RUN useradd --uid 10001 --home-dir /data --create-home --no-log-init tunecache
ENV PATH=/opt/tunecache/bin:$PATH
USER 10001
# With no TUNECACHE_DATABASE_URL, the SQLite file and the artifacts are kept here.
WORKDIR /data
VOLUME /data
EXPOSE 8731
HEALTHCHECK --interval=10s --timeout=8s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8731); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["tunecache"]
CMD ["serve", "--host", "0.0.0.0"]
