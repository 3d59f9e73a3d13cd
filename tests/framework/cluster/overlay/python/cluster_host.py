"""What the amphora driver needs: the cluster's folder, its switch, and the processes that it starts."""
import os
import pathlib
import subprocess
import time

DIR = pathlib.Path(os.environ['LAB_DIR']).parent


def run(*args):
    done = subprocess.run([str(arg) for arg in args], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f'{args}: {done.stderr.decode()}')
    return done.stdout.decode()


def vsctl(*args):
    run(DIR / 'bin/ovs-vsctl', f'--db=unix:{DIR}/run/db.sock', *args)


def plug(device, port_id):
    """Makes a network device the Neutron port."""
    run('ip', 'link', 'set', device, 'up')
    vsctl('--may-exist', 'add-port', 'br-int', device,
          '--', 'set', 'Interface', device, f'external_ids:iface-id={port_id}')


def unplug(device):
    vsctl('--if-exists', 'del-port', device)
    subprocess.run(['ip', 'link', 'delete', device], capture_output=True, check=False)


def pid_of(folder):
    """The pid in folder/pid, if that process still has the folder on its command line."""
    try:
        pid = int((folder / 'pid').read_text())
        return pid if str(folder) in pathlib.Path(f'/proc/{pid}/cmdline').read_text() else None
    except (OSError, ValueError):
        return None


def stop(folder, signal):
    if pid := pid_of(folder):
        os.kill(pid, signal)
    while pid_of(folder):
        time.sleep(0.1)
