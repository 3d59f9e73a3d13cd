package fakecloud

// CinderOptions are the ways in which one Cinder differs from another.
type CinderOptions struct {
	// CephBackups stores backups as Cinder's Ceph driver does, which tests/lab/ceph shows.
	CephBackups bool
	// BackupZones are the zones that have a backup service. Empty means all but az2, as on the lab.
	BackupZones []string
	// SharedBackend lets a copy have another type than its source.
	SharedBackend bool
	// HiddenExtraSpecs leaves extra_specs out of volume types, as Cinder does before Xena.
	HiddenExtraSpecs bool
}

// VolumeSize is the quota of a single volume's size. It is reported, and not enforced.
const VolumeSize Quota = "per_volume_gigabytes"

// OfType returns the quota that limits one volume type, for Volumes and Gigabytes. It is
// reported, and not enforced.
func (q Quota) OfType(volumeType string) Quota { return q + "_" + Quota(volumeType) }
