"""Adds the folder of sidecars to containerd's default container, from standard input to output.

Their images are then empty. An emulated guest would take ten minutes to pull 400 MB of programs.
"""
import json
import sys

spec = json.load(sys.stdin)
spec['mounts'] = [mount for mount in spec['mounts'] if mount['destination'] != '/run']  # As for every pod.
spec['mounts'].append(
    {'type': 'bind', 'source': '/opt/sidecars', 'destination': '/opt/sidecars', 'options': ['rbind', 'ro']})
del spec['process']['rlimits']
json.dump(spec, sys.stdout)
