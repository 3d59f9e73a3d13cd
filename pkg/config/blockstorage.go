package config

// BlockStorage is the [BlockStorage] section.
type BlockStorage struct {
	// NodeVolumeAttachLimit is zero when unset.
	NodeVolumeAttachLimit    int
	DetectAttachLimit        bool
	IgnoreVolumeAZ           bool
	IgnoreVolumeMicroversion bool
	// ZoneMap gives the volume zone of a compute zone.
	ZoneMap map[string]string

	// TrustDevicePath is true only if the file also says device-path-fallback.
	TrustDevicePath    bool
	devicePathFallback bool
}

func (b *BlockStorage) settings() []setting {
	return []setting{
		{"node-volume-attach-limit", integer(&b.NodeVolumeAttachLimit, noMinimum, noMaximum), "0", "Volumes that " +
			"one Node can take. 0 is no limit; a negative number or one above 256 means 256."},
		{"detect-attach-limit", boolean(&b.DetectAttachLimit), "false", "Work the limit out from the disk bus, " +
			"or from `node-volume-attach-limit` if that is set, less the disks that are not volumes of this cluster."},
		{"rescan-on-resize", boolean(new(bool)), "false", "Has no effect: a disk is always rescanned if it is " +
			"smaller than it should be."},
		{"ignore-volume-az", boolean(&b.IgnoreVolumeAZ), "false", "Do not tie a volume to its zone, " +
			"for clouds that attach across zones."},
		{"ignore-volume-microversion", boolean(&b.IgnoreVolumeMicroversion), "false", "Refuse to grow an attached " +
			"volume, as a Cinder older than 3.42 must. Not needed, since microversions are negotiated."},
		{"zone-map", zoneMap(&b.ZoneMap), "", "The volume zone for Nodes of a compute zone, where their names differ."},
		{"device-path-fallback", boolean(&b.devicePathFallback), "false", "Lets `trust-device-path` act."},
		{"trust-device-path", boolean(&b.TrustDevicePath), "false", "Use the cloud's device name when no disk has " +
			"the volume's serial. Acts only beside `device-path-fallback`."},
		retired("bs-version", "Cinder v3 is always used"),
	}
}

func (b *BlockStorage) check(r sectionReport) {
	switch {
	case b.TrustDevicePath && !b.devicePathFallback:
		r.warn("trust-device-path", "has no effect: remove it, or set device-path-fallback=true")
		b.TrustDevicePath = false
	case b.devicePathFallback && !b.TrustDevicePath:
		r.warn("device-path-fallback", "has no effect: remove it, or set trust-device-path=true")
	}
}
