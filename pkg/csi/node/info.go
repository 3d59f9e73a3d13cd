package node

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/label"
)

// How many disks a guest takes.
const (
	// slotDisks is for buses on which each disk takes one of 32 PCI slots.
	slotDisks = 26
	// esxiDisks is four adapters of 15 disks.
	esxiDisks = 60
	// maxDisks is what one virtio-scsi adapter takes, and the most that is ever reported.
	maxDisks = 256
)

// NodeGetInfo reports the server's ID, its zone and how many volumes it takes.
func (s *Server) NodeGetInfo(ctx context.Context, _ *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	instance, err := s.options.Metadata.Instance(ctx)
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "read instance metadata: %v", err)
	}
	limit, err := s.attachLimit()
	if err != nil {
		return nil, status.Errorf(codes.Internal, "work out the attach limit: %v. "+
			"To skip this, set [BlockStorage] node-volume-attach-limit without detect-attach-limit", err)
	}
	response := &csi.NodeGetInfoResponse{NodeId: instance.UUID, MaxVolumesPerNode: int64(limit)}
	if s.options.Topology {
		segments := map[string]string{contract.ZoneKey: label.Sanitize(instance.AvailabilityZone)}
		maps.Copy(segments, s.options.AdditionalTopology)
		response.AccessibleTopology = &csi.Topology{Segments: segments}
	}
	return response, nil
}

func (s *Server) attachLimit() (int, error) {
	settings := s.options.Settings()
	limit := settings.NodeVolumeAttachLimit
	if limit < 0 || limit > maxDisks {
		limit = maxDisks
	}
	if !settings.DetectAttachLimit {
		return limit, nil
	}
	disks, err := s.machine.Disks()
	if err != nil {
		return 0, err
	}
	bus := volumeBus(disks)
	if limit == 0 {
		limit = busLimit(bus)
	}
	for _, disk := range disks {
		if disk.Bus != bus || disk.State.Stale() {
			continue
		}
		ours, err := s.isOurs(disk)
		if err != nil {
			return 0, err
		}
		if !ours {
			limit--
		}
	}
	return max(limit, 1), nil // Zero would mean no limit.
}

// volumeBus is the bus of an attached volume. With none attached, it is the bus in use that takes the
// fewest disks: Nova attaches volumes beside the root disk, and we cannot tell which disk that is.
func volumeBus(disks []host.Disk) host.Bus {
	if at := slices.IndexFunc(disks, host.Disk.NamesAVolume); at >= 0 {
		return disks[at].Bus
	}
	for _, bus := range []host.Bus{host.Virtio, host.Xen, host.ESXi, host.SCSI, host.NVMe} {
		if slices.ContainsFunc(disks, func(d host.Disk) bool { return d.Bus == bus }) {
			return bus
		}
	}
	return host.Virtio
}

func busLimit(bus host.Bus) int {
	switch bus {
	case host.SCSI:
		return maxDisks
	case host.ESXi:
		return esxiDisks
	default:
		return slotDisks
	}
}

// isOurs reports whether the scheduler already counts the disk. Such a volume is mounted in kubelet's
// folder or, as after a reboot, not in use yet. A boot volume or the operator's own is neither.
func (s *Server) isOurs(disk host.Disk) (bool, error) {
	if slices.ContainsFunc(s.machine.Mappings(), func(m host.Mapping) bool { return m.Backing == disk.Number }) {
		return true, nil
	}
	mounts, err := s.machine.MountsOf(disk)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(mounts, func(m host.Mount) bool { return strings.Contains(m.Path, "/kubernetes.io/csi/") }) {
		return true, nil
	}
	// A disk that does not run cannot be opened, and must not keep the node from registering.
	if !disk.NamesAVolume() || disk.State != host.Running {
		return false, nil
	}
	used, err := s.machine.InUse(disk)
	return !used, err
}
