"""A Nova driver that runs each server as a qemu guest, with its first port on the switch.

Every server boots the cluster's node.img, whatever its image and flavor.
"""
import json
import re
import shutil
import signal
import socket
import time

import cluster_host as host
from nova import exception
from nova.api.metadata import base as metadata
from nova.virt import configdrive, driver, fake

# With norandmaps, qemu reuses its translation of a program for the next process.
KERNEL_ARGUMENTS = ('root=/dev/nvme0n1 rootwait rw console=ttyS0 loglevel=4 net.ifnames=0 '
                    'tsc=reliable no_timer_check mitigations=off cryptomgr.notests '
                    'norandmaps init_on_alloc=0 audit=0 systemd.default_timeout_start_sec=600')


def folder(instance):
    return host.DIR / 'servers' / instance.uuid


def tap(instance):
    return 'tap' + instance.uuid[:11]


def accelerator():
    # Some sandboxes have a /dev/kvm that opens but runs no guest.
    with open('/proc/cpuinfo') as cpu:
        return ['-accel', 'kvm'] * bool(re.search(r'\b(vmx|svm)\b', cpu.read())) + ['-accel', 'tcg']


def qmp(instance, command, arguments):
    with socket.socket(socket.AF_UNIX) as monitor:
        monitor.connect(str(folder(instance) / 'qmp'))
        replies = (json.loads(line) for line in monitor.makefile())
        for request in {'execute': 'qmp_capabilities'}, {'execute': command, 'arguments': arguments}:
            monitor.sendall(json.dumps(request).encode())
            reply = next(reply for reply in replies if 'return' in reply or 'error' in reply)
            if 'error' in reply:
                raise RuntimeError(f"QMP {command}: {reply['error']['desc']}")
        return reply['return']


def volume_id(connection):
    return connection['data']['volume_id']


def disk_name(connection):
    return 'v' + volume_id(connection)[:18]


def boot(instance, vif):
    files = folder(instance)
    subnet = next(subnet for subnet in vif['network']['subnets'] if subnet['version'] == 4)
    settings = {'NET_ADDRESS': f"{subnet['ips'][0]['address']}/{subnet['cidr'].split('/')[1]}",
                'NET_GATEWAY': subnet['gateway']['address'], 'NET_MTU': vif['network']['meta']['mtu']}
    arguments = [KERNEL_ARGUMENTS, f'systemd.hostname={instance.hostname}',
                 *(f'systemd.setenv={name}={value}' for name, value in settings.items())]
    host.run('ip', 'tuntap', 'add', tap(instance), 'mode', 'tap')
    host.plug(tap(instance), vif['id'])
    host.run(
        'qemu-system-x86_64', *accelerator(), '-machine', 'pc', '-m', 2048, '-nodefaults', '-display', 'none',
        '-uuid', instance.uuid, '-smbios', 'type=1,manufacturer=OpenStack Foundation,product=OpenStack Nova',
        '-daemonize', '-pidfile', files / 'pid', '-serial', f'file:{files}/console.log',
        '-qmp', f'unix:{files}/qmp,server=on,wait=off',
        '-kernel', host.DIR / 'vmlinuz', '-append', ' '.join(arguments),
        '-drive', f'id=root,if=none,cache=unsafe,file={files}/root.qcow2', '-device', 'nvme,drive=root,serial=root',
        '-drive', f'if=virtio,format=raw,readonly=on,file={files}/config.iso', '-device', 'virtio-rng-pci',
        # The switch's userspace datapath takes no checksum or segmentation offload.
        '-netdev', f'tap,id=net,ifname={tap(instance)},script=no,downscript=no,vnet_hdr=off',
        '-device', f"virtio-net-pci,netdev=net,romfile=,mac={vif['address']}")


def cut_power(instance):
    host.stop(folder(instance), signal.SIGKILL)
    host.unplug(tap(instance))


class Driver(fake.FakeDriver):
    def spawn(self, context, instance, image_meta, injected_files, admin_password,
              allocations, network_info=None, block_device_info=None, power_on=True, accel_info=None):
        super().spawn(context, instance, image_meta, injected_files, admin_password, allocations, network_info)
        files = folder(instance)
        files.mkdir()
        host.run('qemu-img', 'create', '-f', 'qcow2', '-F', 'raw', '-b', host.DIR / 'node.img', files / 'root.qcow2')
        content = metadata.InstanceMetadata(instance, network_info=network_info)
        with configdrive.ConfigDriveBuilder(instance_md=content) as builder:
            builder.make_drive(str(files / 'config.iso'))
        boot(instance, network_info[0])

    def destroy(self, context, instance, *args, **kwargs):
        cut_power(instance)
        shutil.rmtree(folder(instance), ignore_errors=True)
        super().destroy(context, instance, *args, **kwargs)

    def power_off(self, instance, *args, **kwargs):
        cut_power(instance)
        super().power_off(instance, *args, **kwargs)

    def power_on(self, context, instance, network_info, block_device_info=None, accel_info=None):
        cut_power(instance)
        boot(instance, network_info[0])
        for volume in driver.block_device_info_get_mapping(block_device_info):
            self.attach_volume(context, volume['connection_info'], instance)
        super().power_on(context, instance, network_info)

    def attach_volume(self, context, connection_info, instance, *args, **kwargs):
        if not host.pid_of(folder(instance)):
            return
        name, volume = disk_name(connection_info), volume_id(connection_info)
        qmp(instance, 'blockdev-add', {'driver': 'file', 'node-name': name, 'locking': 'off',
                                       'filename': str(host.DIR / 'volumes' / volume)})
        qmp(instance, 'device_add', {'driver': 'virtio-blk-pci', 'id': name, 'drive': name, 'serial': volume[:20]})

    def detach_volume(self, context, connection_info, instance, *args, **kwargs):
        if not host.pid_of(folder(instance)):
            return
        name = disk_name(connection_info)
        qmp(instance, 'device_del', {'id': name})
        # qemu refuses this until the guest has let go of the disk.
        for _ in range(180):
            try:
                return qmp(instance, 'blockdev-del', {'node-name': name})
            except RuntimeError:
                time.sleep(1)
        raise exception.DeviceDetachFailed(device=name, reason='the guest keeps the disk')

    def extend_volume(self, context, connection_info, instance, requested_size):
        if host.pid_of(folder(instance)):
            qmp(instance, 'block_resize', {'node-name': disk_name(connection_info), 'size': requested_size})
