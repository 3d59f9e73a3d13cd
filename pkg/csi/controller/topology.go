package controller

import (
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/label"
)

// placement is a cloud, and the requested topologies that lie in it, the preferred ones first.
type placement struct {
	*cloud
	topologies []*csi.Topology
}

// place decides where a new volume goes. With no chosen cloud, the topology chooses.
func (s *Server) place(chosen *cloud, requested []*csi.Topology) (placement, error) {
	if !s.options.Topology {
		requested = nil
	}
	if chosen == nil {
		var err error
		if chosen, err = s.cloudFor(requested); err != nil {
			return placement{}, err
		}
	}
	var inside, unknown []*csi.Topology
	for _, topology := range requested {
		if clouds := s.cloudsOf(topology); slices.Contains(clouds, chosen) {
			inside = append(inside, topology)
		} else if len(clouds) == 0 {
			unknown = append(unknown, topology)
		}
	}
	switch {
	case len(inside) > 0 || len(requested) == 0:
		return placement{chosen, inside}, nil
	case len(unknown) == 0:
		return placement{}, status.Errorf(codes.ResourceExhausted,
			"the class's Secret or the claim's source is in cloud %q, but the claim allows only Nodes of cloud %q: "+
				"run the pod on a Node of the first, or use another class or source",
			chosen.name, s.cloudsOf(requested[0])[0].name)
	case len(s.clouds) > 1:
		// These may span clouds, and only the preferred Node is likely to be in this one.
		first := otherSegments(unknown[0])
		unknown = slices.DeleteFunc(unknown, func(t *csi.Topology) bool { return !maps.Equal(otherSegments(t), first) })
	}
	return placement{chosen, unknown}, nil
}

// cloudFor returns the cloud of the first topology that names one, or else the unnamed cloud.
func (s *Server) cloudFor(requested []*csi.Topology) (*cloud, error) {
	candidates := s.clouds
	if i := slices.IndexFunc(requested, func(t *csi.Topology) bool { return len(s.cloudsOf(t)) > 0 }); i >= 0 {
		candidates = s.cloudsOf(requested[i])
	}
	// The unnamed cloud sorts first.
	if len(candidates) == 1 || candidates[0].name == "" {
		return candidates[0], nil
	}
	return nil, invalid("the claim's topology does not choose among the clouds %q: give each node plugin "+
		"--additional-topology=topology.kubernetes.io/region=CLOUD, or name one in the key %q of the class's Secret",
		namesOf(candidates), cloudSecret)
}

// cloudsOf returns the clouds that a segment other than the zone names, by name or else by region.
func (s *Server) cloudsOf(topology *csi.Topology) []*cloud {
	values := slices.Collect(maps.Values(otherSegments(topology)))
	named := func(name string) bool { return name != "" && slices.Contains(values, label.Sanitize(name)) }
	var byName, byRegion []*cloud
	for _, c := range s.clouds {
		if named(c.name) {
			byName = append(byName, c)
		} else if named(c.region) {
			byRegion = append(byRegion, c)
		}
	}
	// Two projects in one region serve the same Nodes only if no name tells them apart.
	if len(byName) > 0 {
		return byName
	}
	return byRegion
}

func otherSegments(topology *csi.Topology) map[string]string {
	segments := map[string]string{}
	maps.Copy(segments, topology.GetSegments())
	delete(segments, contract.ZoneKey)
	return segments
}

func (p placement) nodeZones() []string {
	var zones []string
	for _, topology := range p.topologies {
		if zone := topology.GetSegments()[contract.ZoneKey]; zone != "" && !slices.Contains(zones, zone) {
			zones = append(zones, zone)
		}
	}
	return zones
}

// accessibleTopology says which Nodes can attach a volume in volumeZone. None means all. It keeps
// every segment, since zones of different regions often have one name.
func (s *Server) accessibleTopology(p placement, volumeZone string) []*csi.Topology {
	if !s.options.Topology {
		return nil
	}
	zones := p.NodeZones(volumeZone, p.nodeZones())
	if s.options.Settings().IgnoreVolumeAZ || len(zones) == 0 {
		zones = []string{""}
	}
	var accessible []*csi.Topology
	for _, zone := range zones {
		for _, topology := range p.inZone(zone) {
			segments := otherSegments(topology)
			if zone != "" {
				segments[contract.ZoneKey] = zone
			}
			if len(segments) == 0 {
				return nil
			}
			if !slices.ContainsFunc(accessible,
				func(t *csi.Topology) bool { return maps.Equal(t.Segments, segments) }) {
				accessible = append(accessible, &csi.Topology{Segments: segments})
			}
		}
	}
	return accessible
}

// inZone returns the topologies of a zone. For a zone with none it returns all, and never nothing.
func (p placement) inZone(zone string) []*csi.Topology {
	found := slices.DeleteFunc(slices.Clone(p.topologies), func(t *csi.Topology) bool {
		return t.GetSegments()[contract.ZoneKey] != zone
	})
	switch {
	case len(found) > 0:
		return found
	case len(p.topologies) > 0:
		return p.topologies
	}
	return []*csi.Topology{{}}
}
