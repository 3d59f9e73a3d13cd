package config

import "github.com/moorline/moorline/pkg/setting"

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

func (b *BlockStorage) settings() setting.Table {
	return setting.Table{
		setting.New("node-volume-attach-limit", setting.Int(&b.NodeVolumeAttachLimit, setting.NoMin, setting.NoMax), "",
			"How many volumes one Node can take. If unset, the limit is detected. 0 means no limit. A negative "+
				"number or one above 256 means 256."),
		setting.New("detect-attach-limit", setting.Bool(&b.DetectAttachLimit), "true",
			"Take the limit from the disk bus, or from `node-volume-attach-limit`, and subtract the disks that are "+
				"not this cluster's volumes. The default is `false` if `node-volume-attach-limit` is set."),
		setting.New("rescan-on-resize", setting.Bool(new(bool)), "false",
			"Has no effect. A disk is always rescanned if it is smaller than its volume."),
		setting.New("ignore-volume-az", setting.Bool(&b.IgnoreVolumeAZ), "false",
			"Let a volume be used in any zone. For clouds that attach across zones."),
		setting.New("ignore-volume-microversion", setting.Bool(&b.IgnoreVolumeMicroversion), "false",
			"Refuse to grow an attached volume. You do not need this for a Cinder older than 3.42, which is "+
				"detected."),
		setting.New("zone-map", zoneMap(&b.ZoneMap), "",
			"The volume zone for the Nodes of a compute zone, where the two names differ."),
		setting.New("device-path-fallback", setting.Bool(&b.devicePathFallback), "false",
			"Confirms `trust-device-path`, which has no effect alone."),
		setting.New("trust-device-path", setting.Bool(&b.TrustDevicePath), "false",
			"If no disk has the volume's serial number, use the device name that the cloud reports. Needs "+
				"`device-path-fallback`."),
	}
}

func (b *BlockStorage) check(r sectionReport) {
	if r.given("node-volume-attach-limit") && !r.given("detect-attach-limit") {
		b.DetectAttachLimit = false
	}
	switch {
	case b.TrustDevicePath && !b.devicePathFallback:
		r.warn("trust-device-path", "has no effect: remove it, or set device-path-fallback=true")
		b.TrustDevicePath = false
	case b.devicePathFallback && !b.TrustDevicePath:
		r.warn("device-path-fallback", "has no effect: remove it, or set trust-device-path=true")
	}
}
