"""A Cinder volume driver that keeps each volume and snapshot in a sparse file."""
import os

import lab_volume
from cluster_host import DIR, run


def path(resource):
    return DIR / 'volumes' / resource.id


def copy(source, target):
    run('cp', '--sparse=always', path(source), path(target))


class Driver(lab_volume.Driver):
    def create_volume(self, volume):
        path(volume).touch()
        self.extend_volume(volume, volume.size)

    def create_cloned_volume(self, volume, source):
        copy(source, volume)
        self.extend_volume(volume, volume.size)

    create_volume_from_snapshot = create_cloned_volume

    def extend_volume(self, volume, new_size):
        os.truncate(path(volume), new_size << 30)

    def create_snapshot(self, snapshot):
        copy(snapshot.volume, snapshot)

    def delete_volume(self, volume):
        path(volume).unlink(missing_ok=True)

    delete_snapshot = delete_volume
