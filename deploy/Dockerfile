# From the repository's root:
#   docker buildx build --file deploy/Dockerfile --platform linux/amd64,linux/arm64 .
# Each platform compiles for itself, so a native builder is far quicker than emulation.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package bellows-autoscaler \
    && deploy/image/rootfs.sh target/release/bellows /rootfs \
    && rm -rf target

# `cargo xtask image` builds this stage alone, from files laid out on the host.
FROM scratch
COPY --from=build /rootfs /
LABEL org.opencontainers.image.title="Bellows" \
      org.opencontainers.image.description="A Kubernetes cluster autoscaler" \
      org.opencontainers.image.licenses="Apache-2.0"
USER 65532:65532
WORKDIR /
EXPOSE 8085
ENTRYPOINT ["/usr/local/bin/bellows"]
