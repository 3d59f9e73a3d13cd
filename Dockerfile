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

# Gathers the programs that pkg/csi/host runs, with their libraries and licences.
FROM $DEBIAN_IMAGE AS filesystem-programs
RUN apt-get update && apt-get install --yes --no-install-recommends btrfs-progs e2fsprogs mount util-linux xfsprogs
RUN set -eu; \
    mkdir -p /out/usr/sbin /out/etc /out/licenses /out/run/mount /out/tmp; \
    for name in mount blkid mkfs.ext2 mkfs.ext3 mkfs.ext4 e2fsck resize2fs dumpe2fs mkfs.xfs xfs_growfs mkfs.btrfs btrfs; do \
        cp --dereference --no-preserve=mode "$(command -v $name)" /out/usr/sbin/$name; \
    done; \
    chmod 755 /out/usr/sbin/*; \
    ldd /out/usr/sbin/* | grep -oE '[[:space:]]/[^ ]+' | sort -u | xargs cp --dereference --parents --target-directory=/out; \
    for package in btrfs-progs e2fsprogs libc6 util-linux xfsprogs; do cp /usr/share/doc/$package/copyright /out/licenses/$package; done; \
    cp /etc/mke2fs.conf /out/etc/; \
    ln -s /proc/self/mounts /out/etc/mtab

FROM scratch AS base
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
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
