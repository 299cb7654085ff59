# The daemon's own image: one static binary and the public CAs. Build it from the top of the repository:
#   docker build -f deploy/Dockerfile --build-arg VERSION=1.2.3 -t reelbolt-sandbox-executor:local .
ARG BUILDER_IMAGE=rust:1-bookworm

FROM ${BUILDER_IMAGE} AS build
# A static binary in the build context, used instead of compiling. `make image` passes one.
ARG PREBUILT=
WORKDIR /src
COPY . .
RUN if [ -z "$PREBUILT" ]; then \
      cargo rustc --locked --release --bin sandbox-executor -- -C target-feature=+crt-static; \
    fi \
 && install -D "${PREBUILT:-target/release/sandbox-executor}" /out/usr/local/bin/sandbox-executor \
 && if [ -f /etc/ssl/certs/ca-certificates.crt ]; then \
      install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt; \
    fi

FROM scratch
ARG VERSION=
COPY --from=build /out/ /
# A published port does not reach a container's loopback.
ENV PATH=/usr/local/bin SANDBOX_BIND=0.0.0.0 SANDBOX_VERSION=${VERSION}
LABEL org.opencontainers.image.title=sandbox-executor org.opencontainers.image.version=${VERSION}
EXPOSE 8080
ENTRYPOINT ["sandbox-executor"]
