"""Prepares the lab for a cluster: prepare.py cloud ADDRESS | server NAME | group | previous_login | id KEY"""
import base64
import hashlib
import json
import pathlib
import re
import subprocess
import sys

import yaml
from cloud import LAB_DIR, Cloud

DIR = LAB_DIR.parent
SEED = json.loads((LAB_DIR / 'seed.json').read_text())
MANUAL = pathlib.Path(__file__).parents[4] / 'docs/instance-groups.md'
# With norandmaps, qemu reuses its translation of a program for the next process. The switch's userspace datapath
# takes no checksum or segmentation offload.
KERNEL_ARGUMENTS = ('rw console=ttyS0 loglevel=4 net.ifnames=0 tsc=reliable no_timer_check mitigations=off '
                    'cryptomgr.notests norandmaps init_on_alloc=0 audit=0 systemd.default_timeout_start_sec=600 '
                    'virtio_net.csum=0 virtio_net.gso=0')


def upload(admin, name, file, disk_format, container_format, **properties):
    image = admin.glance.post('/images', {'name': name, 'visibility': 'public', 'disk_format': disk_format,
                                          'container_format': container_format, **properties})
    admin.glance.request('PUT', f"/images/{image['id']}/file", (DIR / file).read_bytes(),
                         {'Content-Type': 'application/octet-stream'})
    return image['id']


def cloud(address):
    """Prints the ID, MAC address and MTU of the control plane's port."""
    admin, demo = Cloud('admin'), Cloud('demo')
    for endpoint in admin.keystone.get('/endpoints?interface=public')['endpoints']:
        admin.keystone.request('PATCH', f"/endpoints/{endpoint['id']}",
                               {'endpoint': {'url': endpoint['url'].replace('127.0.0.1', address)}})
    login = yaml.safe_load((LAB_DIR / 'clouds.yaml').read_text().replace('127.0.0.1', address))
    # A password, because Zed does not let Octavia read a certificate for an application credential.
    (DIR / 'clouds.yaml').write_text(yaml.safe_dump({'clouds': {'lab': login['clouds']['lab']}}))

    # Two emulated guests are all that two cores can run.
    admin.nova.put(f'/os-quota-sets/{demo.project_id}', {'quota_set': {'instances': 2}})
    upload(admin, 'node', 'node.qcow2', 'qcow2', 'bare', os_command_line=KERNEL_ARGUMENTS,
           kernel_id=upload(admin, 'node-kernel', 'vmlinuz', 'aki', 'aki'),
           ramdisk_id=upload(admin, 'node-ram-disk', 'initrd', 'ari', 'ari'))

    # A rule for a remote group does not cover its ports' allowed address pairs, and so not the pods.
    group, = demo.neutron.get('/security-groups?name=default')['security_groups']
    demo.neutron.create('/security-group-rules', 'security_group_rule', security_group_id=group['id'],
                        direction='ingress', remote_ip_prefix='10.244.0.0/16')

    network = demo.neutron.get(f"/networks/{SEED['private_network_id']}")['network']
    port = demo.neutron.create('/ports', 'port', name='control-plane', network_id=network['id'],
                               fixed_ips=[{'ip_address': address}])
    admin.neutron.put(f"/ports/{port['id']}", {'port': {'binding:host_id': 'compute-az1'}})
    print(port['id'], port['mac_address'], network['mtu'])


def example():
    """The manual's Secret and InstanceGroup, with the user data as a shell script for this cluster."""
    blocks = re.findall(r'```yaml\n(.*?)```', MANUAL.read_text(), re.DOTALL)
    secret, group = yaml.safe_load_all(next(block for block in blocks if 'JoinConfiguration' in block))
    key = subprocess.check_output('openssl x509 -pubkey -noout -in ca.crt | openssl pkey -pubin -outform der',
                                  shell=True, cwd=DIR / 'kubernetes/pki')
    config = yaml.safe_load(secret['stringData']['user-data'].replace('0' * 64, hashlib.sha256(key).hexdigest()))
    files = [f"install -Dm{file['permissions']} /dev/stdin {file['path']} <<'END'\n{file['content']}END"
             for file in config['write_files']]
    secret['stringData']['user-data'] = '\n'.join(['#!/bin/sh', *files, *config['runcmd'], ''])
    return secret, group


def server(name):
    demo = Cloud('demo')
    port = demo.neutron.create('/ports', 'port', name=name, network_id=SEED['private_network_id'])
    address = next(ip['ip_address'] for ip in port['fixed_ips'] if '.' in ip['ip_address'])
    script = example()[0]['stringData']['user-data']
    script = script.replace('${MOORLINE_NAME}', name).replace('${MOORLINE_FIXED_IP}', address)
    demo.nova.create('/servers', 'server', name=name, flavorRef='2', availability_zone='az1',
                     imageRef=demo.glance.get('/images?name=node')['images'][0]['id'],
                     networks=[{'port': port['id']}], user_data=base64.b64encode(script.encode()).decode())


def group():
    secret, workers = example()
    workers['metadata']['name'] = 'workers'
    del workers['spec']['bootVolume']
    # No surge, because the quota is two servers.
    workers['spec'].update(image='node', rollingUpdate={'maxSurge': 0, 'maxUnavailable': 1})
    print(yaml.safe_dump_all([secret, workers]))


def previous_login():
    """Prints the values that tell cloud-provider-openstack's chart about this cloud."""
    login = yaml.safe_load((DIR / 'clouds.yaml').read_text())['clouds']['lab']
    auth = login['auth']
    print(yaml.safe_dump({'cloudConfig': {
        'global': {'auth-url': auth['auth_url'], 'username': auth['username'], 'password': auth['password'],
                   'tenant-name': auth['project_name'], 'domain-name': auth['user_domain_name'],
                   'region': login['region_name']},
        'route': {'router-id': SEED['router_id']}}}))


if __name__ == '__main__':
    {'cloud': cloud, 'server': server, 'group': group, 'previous_login': previous_login,
     'id': lambda key: print(SEED[key])}[sys.argv[1]](*sys.argv[2:])
