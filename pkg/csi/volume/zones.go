package volume

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/label"
	"github.com/moorline/moorline/pkg/openstack"
)

// candidateZones returns the volume zones that suit a request, the best first. None leaves the
// choice to Cinder. retryAge is how old Cinder's list of zones may be for a refusal.
func (s *Service) candidateZones(ctx context.Context, req CreateRequest, retryAge time.Duration) ([]string, error) {
	if req.Zone != "" {
		if !s.reachable(req.Zone, req.NodeZones) {
			return nil, fail(NoZone, "the class has availability: %s, which Nodes in the claim's zones %q cannot "+
				"attach: change the class, or %s", req.Zone, req.NodeZones, zoneRemedy)
		}
		return []string{req.Zone}, nil
	}
	if len(req.NodeZones) == 0 {
		return nil, nil
	}
	var known []string
	for _, maxAge := range []time.Duration{catalogMaxAge, retryAge} {
		var err error
		if known, err = s.zones.Get(ctx, maxAge); openstack.KindOf(err) == openstack.Forbidden {
			known = s.presumedZones(req.NodeZones)
		} else if err != nil {
			return nil, err
		}
		if zones := s.matchZones(req.NodeZones, known); len(zones) > 0 || s.options.Settings().IgnoreVolumeAZ {
			return zones, nil
		}
	}
	return nil, fail(NoZone, "none of Cinder's zones %q serves the Nodes' zones %q: %s%s",
		known, req.NodeZones, zoneRemedy, s.ambiguities(req.NodeZones, known))
}

const zoneRemedy = "pair the zones with [BlockStorage] zone-map, " +
	"or set ignore-volume-az if this cloud attaches volumes across zones"

// reachable reports whether a Node in one of nodeZones can attach a volume in volumeZone.
func (s *Service) reachable(volumeZone string, nodeZones []string) bool {
	return len(nodeZones) == 0 || volumeZone == "" || s.options.Settings().IgnoreVolumeAZ ||
		slices.ContainsFunc(s.NodeZones(volumeZone, nodeZones), func(zone string) bool {
			return slices.Contains(nodeZones, zone)
		})
}

// presumedZones stands in for the list on a cloud whose policy hides it.
func (s *Service) presumedZones(nodeZones []string) []string {
	var zones []string
	for _, nodeZone := range nodeZones {
		if mapped, ok := s.mappedZone(nodeZone); ok {
			nodeZone = mapped
		}
		if nodeZone != "" {
			zones = append(zones, nodeZone)
		}
	}
	return zones
}

func (s *Service) matchZones(nodeZones, known []string) []string {
	var zones []string
	for _, nodeZone := range nodeZones {
		if mapped, ok := s.mappedZone(nodeZone); ok {
			if slices.Contains(known, mapped) {
				zones = append(zones, mapped)
			}
		} else if originals := label.Originals(nodeZone, known); len(originals) == 1 {
			zones = append(zones, originals[0])
		}
	}
	return zones
}

// mappedZone gives no zone, yet ok, if the Node's label stands for several entries that disagree.
func (s *Service) mappedZone(nodeZone string) (zone string, ok bool) {
	zoneMap := s.options.Settings().ZoneMap
	for _, compute := range label.Originals(nodeZone, slices.Sorted(maps.Keys(zoneMap))) {
		if ok && zoneMap[compute] != zone {
			return "", true
		}
		zone, ok = zoneMap[compute], true
	}
	return zone, ok
}

// ambiguities names the zones that one label value stands for, where there are several.
func (s *Service) ambiguities(nodeZones, known []string) (text string) {
	for _, names := range [][]string{slices.Sorted(maps.Keys(s.options.Settings().ZoneMap)), known} {
		for _, nodeZone := range nodeZones {
			if originals := label.Originals(nodeZone, names); len(originals) > 1 {
				text += fmt.Sprintf(". The label %q could mean any of %q", nodeZone, originals)
			}
		}
	}
	return text
}

// NodeZones returns the topology values of the Nodes that can attach a volume in volumeZone.
// asked holds values that Nodes are known to have.
func (s *Service) NodeZones(volumeZone string, asked []string) []string {
	var zones []string
	for compute, volume := range s.options.Settings().ZoneMap {
		if volume == volumeZone {
			zones = append(zones, label.Sanitize(compute))
		}
	}
	sameName := label.Sanitize(volumeZone)
	_, elsewhere := s.mappedZone(sameName)
	if sameName != "" && (len(zones) == 0 || !elsewhere && slices.Contains(asked, sameName)) {
		zones = append(zones, sameName)
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}
