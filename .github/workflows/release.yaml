# Publishes the images, the charts and the archives of a tag such as v0.2.0.
# Before tagging, set version and appVersion in both Chart.yaml files and run `make generate`.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: golang:1.26-bookworm
      # The disk tests use loop devices.
      options: --privileged --volume /dev:/dev
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      # The archives hold the charts and manifests as committed, so those must name this release's images.
      - name: Check that the charts have the tag's version
        run: |
          for chart in charts/*/Chart.yaml; do
            if ! grep -qxF "version: ${GITHUB_REF_NAME#v}" "$chart" ||
              ! grep -qxF "appVersion: $GITHUB_REF_NAME" "$chart"; then
              echo "::error file=$chart::Set version and appVersion to match the tag $GITHUB_REF_NAME"
              exit 1
            fi
          done
      - name: Test
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          .ci/run

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache: false
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      # Helm uses Docker's login too.
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build the archives and the charts
        run: |
          make dist VERSION="$GITHUB_REF_NAME"
          helm package charts/* --destination dist
          (cd dist && sha256sum -- *.tgz >>SHA256SUMS)
      - name: Push the images
        run: make images REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" VERSION="$GITHUB_REF_NAME"
      - name: Push the charts
        run: |
          for chart in dist/*.tgz; do
            helm push "$chart" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          done
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--verify-tag --notes "See CHANGELOG.md for the changes and the upgrade steps.")
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/*
