"""Shows, with Cinder's own Ceph backup driver, the behaviour that the fake cloud models.

Only Cinder's database is replaced. Each check prints its claim, and the first false one ends the run.
"""
import io
import os
import types
import uuid
from unittest import mock

import rados
import rbd
from cinder import exception, objects

objects.register_all()
from cinder.backup.drivers import ceph  # noqa: E402
from os_brick.initiator import linuxrbd  # noqa: E402

SIZE = 4 << 20
CONF = os.environ['CEPH_CONF']
for option, value in dict(backup_ceph_conf=CONF, backup_ceph_user='admin', backup_ceph_pool='backups').items():
    ceph.CONF.set_override(option, value)
# Volumes are a few MiB here, which keeps the run short.
ceph.units = types.SimpleNamespace(Gi=SIZE, Ki=1 << 10, Mi=1 << 20)
cluster = rados.Rados(conffile=CONF)
cluster.connect()
pool = cluster.open_ioctx('volumes')
with mock.patch('cinder.db.dispose_engine'):
    driver = ceph.CephBackupDriver(None)
driver.db = mock.Mock()


class Record(types.SimpleNamespace):
    def __getitem__(self, key):
        return getattr(self, key)

    def save(self):
        pass


class Volume(Record):
    def __init__(self):
        identifier = str(uuid.uuid4())
        super().__init__(id=identifier, name='volume-' + identifier, size=1)
        rbd.RBD().create(pool, self.name, SIZE)

    def open(self, image):
        return linuxrbd.RBDVolumeIOWrapper(linuxrbd.RBDImageMetadata(image, 'volumes', 'admin', CONF))

    def back_up(self, data, from_snapshot=False, parent=None):
        backup = Record(id=str(uuid.uuid4()), volume_id=self.id, container=None, service_metadata=None, object_count=0,
                        snapshot_id='snapshot' if from_snapshot else None, parent=parent,
                        parent_id=parent and parent.id, failed=False)
        driver.db.volume_get.return_value = self
        with rbd.Image(pool, self.name) as image:
            image.write(data, 0)
            image.flush()
            try:
                vars(backup).update(driver.backup(backup, self.open(image), backup_metadata=False))
            except (rbd.ImageExists, exception.BackupRBDOperationFailed):
                backup.failed = True
        return backup


def restore(backup):
    target = Volume()
    with rbd.Image(pool, target.name) as image:
        try:
            driver._restore_volume(backup, target, target.open(image))
        except rbd.ImageNotFound:
            return None
    with rbd.Image(pool, target.name) as image:
        return image.read(0, 1)


def check(claim, holds):
    print('ok  ' if holds else 'FAIL', claim, flush=True)
    if not holds:
        raise SystemExit(1)


def failing_transfer():
    return mock.patch.object(driver, '_piped_execute', return_value=(1, 'no space left'))


def from_snapshots():
    volume = Volume()
    first, second = volume.back_up(b'1', from_snapshot=True), volume.back_up(b'2', from_snapshot=True)
    check('a backup has a container and no objects', first.container and not first.object_count)
    check('the second backup from a snapshot fails', second.failed and restore(first) == b'1')
    driver.delete_backup(second)
    check('deleting it destroys the first', restore(first) is None)
    third = volume.back_up(b'3', from_snapshot=True)
    check('the first then restores the data of a third', restore(first) == b'3')
    driver.delete_backup(first)
    check('deleting the first destroys the third', restore(third) is None)


def from_the_volume():
    volume = Volume()
    full, other = volume.back_up(b'1'), volume.back_up(b'2')
    incremental = volume.back_up(b'3', parent=other)
    with failing_transfer():
        failures = [volume.back_up(b'4', parent=incremental), volume.back_up(b'5')]
    for failure in failures:
        driver.delete_backup(failure)
    check('direct backups each restore their own data, after failed ones were deleted',
          all(f.failed for f in failures) and [restore(b) for b in (full, other, incremental)] == [b'1', b'2', b'3'])
    driver.delete_backup(full)
    driver.delete_backup(incremental)
    check('deleting them spares the others', restore(other) == b'2')


def mixed():
    volume = Volume()
    old = volume.back_up(b'1', from_snapshot=True)
    driver.delete_backup(volume.back_up(b'2'))
    check('deleting a sound direct backup spares one from a snapshot', restore(old) == b'1')
    check('an incremental backup on top of it fails and destroys it',
          volume.back_up(b'3', parent=old).failed and restore(old) is None)
    old = volume.back_up(b'4', from_snapshot=True)
    with failing_transfer():
        check('a failed direct backup of a clone spares it', Volume().back_up(b'5').failed and restore(old) == b'4')
        failure = volume.back_up(b'5')
    check('a failed direct backup of the volume destroys it', failure.failed and restore(old) is None)
    old = volume.back_up(b'6', from_snapshot=True)
    driver.delete_backup(failure)
    check('so does deleting that failed backup', restore(old) is None)


def from_other_storage():
    volume = Volume()
    volume.open = lambda image: io.BytesIO(image.read(0, SIZE))
    backup = volume.back_up(b'1')
    check('this Cinder cannot restore a direct backup of a volume that is not on Ceph',
          not backup.failed and restore(backup) is None)


for scenario in from_snapshots, from_the_volume, mixed, from_other_storage:
    scenario()
