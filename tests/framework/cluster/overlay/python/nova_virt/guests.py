"""Nova's libvirt driver for az1. There is one libvirtd, so az2 keeps the lab's fake hypervisor."""
import pathlib
import re

from nova.conf import CONF
from nova.virt import lab, libvirt
from vif_plug_ovs.ovsdb import ovsdb_lib

# Each plug would move the bridge to the kernel's datapath, which this machine may lack.
ovsdb_lib.BaseOVS.ensure_ovs_bridge = lambda *args: None

# Some sandboxes have a /dev/kvm that opens but runs no guest.
if re.search(r'\b(vmx|svm)\b', pathlib.Path('/proc/cpuinfo').read_text()):
    CONF.set_override('virt_type', 'kvm', 'libvirt')

Driver = libvirt.LibvirtDriver if CONF.host == 'compute-az1' else lab.Driver
