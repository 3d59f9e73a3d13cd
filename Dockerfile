# Two images, chosen with --target: see `make images`. Neither has an entrypoint, because
# manifests written for cloud-provider-openstack pass the program's path as the first argument.
ARG GO_IMAGE=docker.io/library/golang:1.26-bookworm
ARG DEBIAN_IMAGE=docker.io/library/debian:bookworm-slim

FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY Makefile ./
COPY cmd cmd
COPY pkg pkg
ARG TARGETARCH
ARG VERSION=unknown
RUN GOARCH=$TARGETARCH make build VERSION=$VERSION

FROM $DEBIAN_IMAGE AS filesystem-programs
RUN apt-get update && apt-get install --yes --no-install-recommends \
    btrfs-progs cryptsetup-bin e2fsprogs mount util-linux xfsprogs
COPY cmd/cinder-csi-plugin/gather-programs.sh /
RUN sh /gather-programs.sh /out

FROM scratch AS base
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# Still there when a host's folder, perhaps of dangling links, is mounted over /etc/ssl/certs.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/cert.pem
COPY LICENSE /licenses/moorline
LABEL org.opencontainers.image.source=https://github.com/moorline/moorline

FROM base AS cinder-csi-plugin
COPY --from=filesystem-programs /out /
COPY --from=build /src/bin/cinder-csi-plugin /bin/
ENV PATH=/usr/sbin:/bin
CMD ["/bin/cinder-csi-plugin"]

FROM base AS openstack-cloud-controller-manager
COPY --from=build /src/bin/openstack-cloud-controller-manager /bin/
USER 1001
CMD ["/bin/openstack-cloud-controller-manager"]
