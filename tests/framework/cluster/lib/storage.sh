# shellcheck shell=bash
# The CSI sidecars that Go cannot fetch, and Kubernetes' External Storage suite.

SUITE=$ROOT/tests/framework/storagesuite

link_attacher_and_resizer() {
  local name
  for name in csi-attacher csi-resizer; do
    rm -f "$DIR/bin/$name"
    if [[ -n ${CLUSTER_SIDECARS:-} ]]; then
      [[ -x $CLUSTER_SIDECARS/$name ]] || die "CLUSTER_SIDECARS is $CLUSTER_SIDECARS, which has no program $name"
      ln -s "$(realpath "$CLUSTER_SIDECARS/$name")" "$DIR/bin/$name"
    else
      say "a STAND-IN takes the place of $name; set CLUSTER_SIDECARS to test the real one"
      go -C "$ROOT" build -ldflags '-s -w' -o "$DIR/bin/$name" ./tests/framework/standin
    fi
  done
}

# Only its test builds the suite, which takes minutes. That test runs with no route out.
download_suite() { go -C "$SUITE" mod download; }

# Builds the suite, and publishes the images that it asks for under the name "suite".
cmd_suite() {
  local work=$DIR/suite-image debian=$CACHE/debian name
  GOFLAGS='-buildvcs=false -trimpath' go -C "$SUITE" build -ldflags '-s -w' -o "$DIR/bin/" . ./agnhost
  rm -rf "$work"
  install -d "$work/bin"
  install -dm1777 "$work/tmp"
  install "$debian/bin/busybox" "$work/bin"
  chroot "$work" /bin/busybox --list | grep -vx busybox | xargs -I{} ln -s busybox "$work/bin/{}"
  for name in busybox nginx; do image "suite/$name" "$work" '{"Cmd": ["sh"], "Env": ["PATH=/bin"]}' >/dev/null; done

  install "$DIR/bin/agnhost" "$work"
  image suite/agnhost "$work" '{"Entrypoint": ["/agnhost"], "Cmd": ["pause"], "Env": ["PATH=/bin:/usr/bin"]}' >/dev/null

  # The suite takes this image for GNU dd's flags. Busybox's shell would run its own dd.
  rm "$work"/{agnhost,bin/sh,bin/dd}
  install "$debian/bin/dash" "$work/bin/sh"
  install "$debian/bin/dd" "$work/bin"
  install -D "$debian"/lib/x86_64-linux-gnu/libc.so.6 -t "$work/lib/x86_64-linux-gnu"
  install -D "$debian"/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 -t "$work/lib64"
  image suite/jessie-dnsutils "$work" '{"Cmd": ["sh"], "Env": ["PATH=/bin"]}' >/dev/null
  rm -r "$work"
}
