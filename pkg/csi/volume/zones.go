package volume

import (
	"context"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/label"
	"github.com/moorline/moorline/pkg/openstack"
)

const (
	zonesMaxAge = 10 * time.Minute
	// zonesRetryAge is the age accepted before refusing a request: a zone may be new or back up.
	zonesRetryAge = 5 * time.Second
)

type zoneCache struct {
	list func(context.Context) ([]string, error)
	// turn is a lock that a waiter can give up on. All its holders want the same answer.
	turn  chan struct{}
	names []string
	read  time.Time
}

func newZoneCache(list func(context.Context) ([]string, error)) *zoneCache {
	return &zoneCache{list: list, turn: make(chan struct{}, 1)}
}

func (c *zoneCache) get(ctx context.Context, maxAge time.Duration) ([]string, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if time.Since(c.read) > maxAge {
		names, err := c.list(ctx)
		if err != nil {
			return nil, err
		}
		c.names, c.read = names, time.Now()
	}
	return c.names, nil
}

// candidateZones returns the volume zones that suit a request, the best first. None leaves the
// choice to Cinder.
func (s *Service) candidateZones(ctx context.Context, req CreateRequest) ([]string, error) {
	if req.Zone != "" {
		return []string{req.Zone}, nil
	}
	if len(req.NodeZones) == 0 {
		return nil, nil
	}
	var known []string
	for _, maxAge := range []time.Duration{zonesMaxAge, zonesRetryAge} {
		var err error
		if known, err = s.zones.get(ctx, maxAge); openstack.KindOf(err) == openstack.Forbidden {
			known = s.presumedZones(req.NodeZones)
		} else if err != nil {
			return nil, err
		}
		if zones := s.matchZones(req.NodeZones, known); len(zones) > 0 || s.options.Settings().IgnoreVolumeAZ {
			return zones, nil
		}
	}
	return nil, fail(NoRoom,
		"none of Cinder's zones %q serves the Nodes' zones %q: pair them with [BlockStorage] zone-map, "+
			"or set ignore-volume-az if this cloud attaches volumes across zones", known, req.NodeZones)
}

// presumedZones stands in for the list on a cloud whose policy hides it.
func (s *Service) presumedZones(nodeZones []string) []string {
	var zones []string
	for _, nodeZone := range nodeZones {
		if mapped, ok := s.mappedZone(nodeZone); ok {
			nodeZone = mapped
		}
		zones = append(zones, nodeZone)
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

func (s *Service) mappedZone(nodeZone string) (string, bool) {
	for compute, volume := range s.options.Settings().ZoneMap {
		if label.Sanitize(compute) == nodeZone {
			return volume, true
		}
	}
	return "", false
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
	namesake := label.Sanitize(volumeZone)
	_, elsewhere := s.mappedZone(namesake)
	if namesake != "" && (len(zones) == 0 || !elsewhere && slices.Contains(asked, namesake)) {
		zones = append(zones, namesake)
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}
