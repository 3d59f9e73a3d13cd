package controller

import (
	"context"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/volume"
)

// nodeZones returns the zones in a requirement, the preferred ones first.
func (s *Server) nodeZones(requirement *csi.TopologyRequirement) []string {
	if !s.options.Topology {
		return nil
	}
	var zones []string
	for _, topology := range slices.Concat(requirement.GetPreferred(), requirement.GetRequisite()) {
		if zone := topology.GetSegments()[contract.ZoneKey]; zone != "" && !slices.Contains(zones, zone) {
			zones = append(zones, zone)
		}
	}
	return zones
}

// accessibleTopology says which Nodes can attach a volume in volumeZone. None means all.
func (s *Server) accessibleTopology(
	ctx context.Context, cloud *volume.Service, volumeZone string, requirement *csi.TopologyRequirement,
) []*csi.Topology {
	if !s.options.Topology {
		return nil
	}
	if s.options.Settings().IgnoreVolumeAZ {
		return withoutZones(requirement.GetPreferred())
	}
	asked := s.nodeZones(requirement)
	var topologies []*csi.Topology
	reachable := len(asked) == 0
	for _, zone := range cloud.NodeZones(volumeZone, asked) {
		topologies = append(topologies, &csi.Topology{Segments: map[string]string{contract.ZoneKey: zone}})
		reachable = reachable || slices.Contains(asked, zone)
	}
	if !reachable && len(topologies) > 0 {
		klog.FromContext(ctx).Info("No Node is in the volume's zone, so no pod can use it yet; "+
			"see zone-map and ignore-volume-az",
			"volumeZone", volumeZone, "nodeZones", asked)
	}
	return topologies
}

// withoutZones keeps the other segments, such as a region, so that a volume stays in its cloud
// and can still be used from a zone that is added later.
func withoutZones(preferred []*csi.Topology) []*csi.Topology {
	var topologies []*csi.Topology
	for _, topology := range preferred {
		segments := maps.Clone(topology.GetSegments())
		delete(segments, contract.ZoneKey)
		if len(segments) == 0 {
			return nil
		}
		if !slices.ContainsFunc(topologies,
			func(t *csi.Topology) bool { return maps.Equal(t.GetSegments(), segments) }) {
			topologies = append(topologies, &csi.Topology{Segments: segments})
		}
	}
	return topologies
}
