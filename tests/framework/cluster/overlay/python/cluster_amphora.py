"""Amphorae without machines: Octavia's own driver renders the configuration, and haproxy runs it
in a network namespace on the amphora's port. There is no UDP and no health report.
"""
import hashlib
import os
import shutil
import signal
import subprocess
import time

import cluster_host as host
import lab_amphora
from octavia.amphorae.backends.utils import haproxy_query
from octavia.amphorae.drivers.haproxy import rest_api_driver
from octavia.common import utils

HAPROXY = host.DIR / 'bin/haproxy'
AMPHORAE = host.DIR / 'amphorae'


class Machine:
    def __init__(self, compute_id):
        self.folder = AMPHORAE / compute_id
        self.namespace = 'amphora-' + compute_id
        self.device = 'amp' + compute_id[:11]
        self.enter = ['nsenter', '--net=/run/netns/' + self.namespace]

    def run(self, *args):
        return host.run(*self.enter, *args)

    def delete(self):
        if self.folder.exists():
            host.stop(self.folder, signal.SIGTERM)
            host.unplug(self.device)
            host.run('ip', 'netns', 'delete', self.namespace)
            shutil.rmtree(self.folder)


class Agent:
    """Answers what Octavia asks of the agent in an amphora."""

    def get_api_version(self, amphora, **kwargs):
        return {'api_version': '1.0'}

    def get_info(self, amphora, **kwargs):
        return {'api_version': '1.0', 'haproxy_version': '2.6.0'}

    def plug_vip(self, amphora, vip, network):
        machine, prefix = Machine(amphora.compute_id), network['subnet_cidr'].split('/')[1]
        machine.folder.mkdir()
        host.run('ip', 'netns', 'add', machine.namespace)
        host.run('ip', 'link', 'add', machine.device, 'type', 'veth', 'peer', 'eth1', 'netns', machine.namespace)
        machine.run('ip', 'link', 'set', 'eth1', 'address', network['mac_address'], 'mtu', network['mtu'], 'up')
        # The switch's userspace datapath would pass unfinished checksums on.
        machine.run('ethtool', '-K', 'eth1', 'tx', 'off')
        for address in network['vrrp_ip'], vip:
            machine.run('ip', 'address', 'add', f'{address}/{prefix}', 'dev', 'eth1')
        machine.run('ip', 'route', 'add', 'default', 'via', network['gateway'])
        port, = lab_amphora.neutron().list_ports(mac_address=network['mac_address'])['ports']
        lab_amphora.neutron().update_port(port['id'], {'port': {'binding:host_id': 'compute-az1'}})
        host.plug(machine.device, port['id'])

    def plug_network(self, amphora, port):
        if 'vip_net_info' not in port:
            raise NotImplementedError("members must be on the VIP's network")
        machine, vip = Machine(amphora.compute_id), port['vip_net_info']
        wanted = {f"{ip['ip_address']}/{ip['subnet_cidr'].split('/')[1]}" for ip in port['fixed_ips']}
        present = {word for word in machine.run('ip', '-4', '-brief', 'address', 'show', 'eth1').split()[2:]
                   if not word.startswith(vip['vip'] + '/')}
        for action, addresses in ('add', wanted - present), ('delete', present - wanted):
            for address in addresses:
                machine.run('ip', 'address', action, address, 'dev', 'eth1')

    def upload_config(self, amphora, balancer_id, config, timeout_dict=None):
        (Machine(amphora.compute_id).folder / 'haproxy.cfg').write_text(config)

    def get_cert_md5sum(self, amphora, balancer_id, name, ignore=()):
        file = AMPHORAE / balancer_id / name
        return hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest() if file.exists() else None

    def upload_cert_pem(self, amphora, balancer_id, name, pem):
        (AMPHORAE / balancer_id).mkdir(exist_ok=True)
        (AMPHORAE / balancer_id / name).write_bytes(pem)

    def delete_cert_pem(self, amphora, balancer_id, name):
        (AMPHORAE / balancer_id / name).unlink(missing_ok=True)

    def reload_listener(self, amphora, balancer_id, timeout_dict=None):
        machine = Machine(amphora.compute_id)
        arguments = ['-f', machine.folder / 'haproxy.cfg', '-L', utils.base64_sha1_string(amphora.id).rstrip('=')]
        machine.run(HAPROXY, '-c', *arguments)
        if pid := host.pid_of(machine.folder):
            # As the agent does, so that the new process knows which members are down.
            (AMPHORAE / balancer_id).mkdir(exist_ok=True)
            query = haproxy_query.HAProxyQuery(str(AMPHORAE / f'{balancer_id}.sock'))
            query.save_state(AMPHORAE / balancer_id / 'servers-state')
            os.kill(pid, signal.SIGUSR2)
            time.sleep(1)  # haproxy ignores the signal while it reloads.
        else:
            with open(host.DIR / 'log/amphorae.log', 'a') as log:
                subprocess.run([*machine.enter, HAPROXY, '-W', '-p', machine.folder / 'pid', *arguments],
                               stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)

    start_listener = reload_listener

    def delete_listener(self, amphora, balancer_id):
        host.stop(Machine(amphora.compute_id).folder, signal.SIGTERM)


class AmphoraDriver(rest_api_driver.HaproxyAmphoraLoadBalancerDriver):
    def __init__(self):
        super().__init__()
        self.clients = dict.fromkeys(self.clients, Agent())


class ComputeDriver(lab_amphora.ComputeDriver):
    def get_amphora(self, compute_id, management_network_id=None):
        amphora, fault = super().get_amphora(compute_id, management_network_id)
        amphora.compute_id = compute_id
        return amphora, fault

    def delete(self, compute_id):
        if compute_id:
            Machine(compute_id).delete()
        super().delete(compute_id)
