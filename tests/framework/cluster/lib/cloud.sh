# shellcheck shell=bash
# The lab, a switch that forwards its packets, and this namespace's two ways into it.

start_cloud() {
  ip link set lo up
  start_libvirt
  start_ceph
  once start_lab
  start_switch
  once plug_in_outside
  once seed_cloud
  once plug_in_control_plane
  # The lab listens on loopback alone.
  cat >"$DIR/apis.cfg" <<CONFIG
listen apis
  bind $HOST:21000-21007
  timeout connect 1m
  timeout client 10m
  timeout server 10m
  server lab 127.0.0.1
CONFIG
  daemon apis "$DIR/bin/haproxy" -db -n 1000 -f "$DIR/apis.cfg"
  daemon registry /usr/bin/python3 -B "$SRC/tools/registry.py" serve "$DIR/registry" "$HOST"
}

start_lab() {
  LAB_PORT_BASE=21000 lab up
  # One switch serves az1. The gateway must not be placed on the other chassis, which has none.
  ovn-sbctl --db="unix:$DIR/lab/run/ovn-sb.sock" --if-exists chassis-del compute-az2
}

# The netdev datapath needs no kernel module.
start_switch() {
  [[ -e $DIR/switch.db ]] ||
    ovsdb-tool create "$DIR/switch.db" "$CACHE/programs/usr/share/openvswitch/vswitch.ovsschema"
  daemon ovsdb ovsdb-server --remote="punix:$DIR/run/db.sock" -vsyslog:off "$DIR/switch.db"
  await "the switch's database" ovs-vsctl --no-wait init
  local libraries=$CACHE/switch/usr/lib/x86_64-linux-gnu
  daemon vswitchd "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
    "$CACHE/switch/usr/lib/openvswitch-switch/ovs-vswitchd" -vsyslog:off
  ovs-vsctl set Open_vSwitch . external_ids:{system-id,hostname}=compute-az1 \
    external_ids:ovn-remote="unix:$DIR/lab/run/ovn-sb.sock" external_ids:ovn-bridge-datapath-type=netdev \
    external_ids:ovn-encap-type=geneve external_ids:ovn-encap-ip=127.0.0.1 \
    external_ids:ovn-bridge-mappings=public:br-ex external_ids:ovn-cms-options=enable-chassis-as-gw \
    -- --may-exist add-br br-ex -- set Bridge br-ex datapath_type=netdev
  daemon ovn-controller "$DIR/bin/ovn-controller" -vsyslog:off "unix:$DIR/run/db.sock"
  await "the integration bridge" ovs-vsctl br-exists br-int
}

# This namespace is the external network's gateway, and holds two clients beyond it.
plug_in_outside() {
  sysctl -qw net.ipv4.conf.all.arp_announce=2 net.ipv4.conf.all.arp_ignore=1
  ip address replace 198.18.0.1/20 dev br-ex
  ip link set br-ex up
  ip address replace 203.0.113.10/32 dev lo
  ip address replace 203.0.113.20/32 dev lo
}

seed_cloud() { tool prepare cloud "$HOST" >"$DIR/control-plane-port"; }

plug_in_control_plane() {
  local id mac mtu
  read -r id mac mtu <"$DIR/control-plane-port"
  ovs-vsctl --may-exist add-port br-int control -- set Interface control type=internal \
    mac="\"$mac\"" mtu_request="$mtu" external_ids:iface-id="$id"
  ip address replace "$HOST/20" dev control
  ip link set control up
  ip route replace 10.244.0.0/16 via 10.0.0.1
}
