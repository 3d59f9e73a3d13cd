package doctor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/label"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// joinLimit is far more than a Node needs to be initialised.
const joinLimit = 2 * time.Minute

func checkInitialised(c check, nodes []v1.Node) {
	var late []string
	for _, node := range nodes {
		if time.Since(node.CreationTimestamp.Time) > joinLimit && slices.ContainsFunc(node.Spec.Taints,
			func(t v1.Taint) bool { return t.Key == cloudapi.TaintExternalCloudProvider }) {
			late = append(late, node.Name)
		}
	}
	if len(late) > 0 {
		c.add(Error, "Run `kubectl openstack status node "+late[0]+"`.",
			"%d of %d Nodes are not initialised, so no pod starts on them", len(late), len(nodes))
	}
}

func checkNodes(ctx context.Context, c check, s *installation.Installation) {
	nodes, err := s.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if c.failed("Nodes", err) {
		return
	}
	checkInitialised(c, nodes.Items)
	servers, matched := s.ServerCache(), 0
	for _, node := range nodes.Items {
		switch _, err := servers.Find(ctx, &node, time.Hour); {
		case err == nil:
			matched++
		case errors.Is(err, servercache.ErrElsewhere):
			c.add(Warning, "Nothing, if it is meant to be there. Else check [Global] region.",
				"Node %s is left alone: %v", node.Name, err)
		case errors.Is(err, servercache.ErrAmbiguous), errors.Is(err, servercache.ErrNoServer):
			c.add(Error, installation.NoServerFix(&node), "Node %s: %v", node.Name, err)
		case installation.HasBadProviderID(&node):
			c.add(Error, "Do as the message says.", "Node %s: %v", node.Name, err)
		default:
			c.failed("the server of Node "+node.Name, err)
			return
		}
	}
	if matched == len(nodes.Items) {
		c.ok("%d of %d Nodes have a server", matched, len(nodes.Items))
	}
}

// usedZones returns the zone labels of the Nodes. With none, every compute zone counts.
func usedZones(ctx context.Context, s *installation.Installation, compute []string) ([]string, error) {
	if s.Kube == nil {
		return compute, nil
	}
	nodes, err := s.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	used := sets.New[string]()
	for _, node := range nodes.Items {
		used.Insert(label.Originals(node.Labels[v1.LabelTopologyZone], compute)...)
	}
	if used.Len() == 0 {
		return compute, nil
	}
	return sets.List(used), nil
}

func checkZones(ctx context.Context, c check, s *installation.Installation, cloud *openstack.Client) {
	compute, err := nova.New(cloud).Zones(ctx)
	if c.failed("compute zones", err) {
		return
	}
	storage, err := cinder.New(cloud).Zones(ctx)
	if c.failed("volume zones", err) {
		return
	}
	if compute, err = usedZones(ctx, s, compute); c.failed("the Nodes' zones", err) {
		return
	}
	settings := s.Driver.Config.BlockStorage
	unserved := slices.DeleteFunc(slices.Clone(compute), func(zone string) bool {
		for _, from := range slices.Sorted(maps.Keys(settings.ZoneMap)) {
			if label.Sanitize(from) == label.Sanitize(zone) {
				return slices.Contains(storage, settings.ZoneMap[from])
			}
		}
		return len(label.Originals(label.Sanitize(zone), storage)) == 1
	})
	switch {
	case len(unserved) == 0:
		c.ok("each compute zone has a volume zone: %s", strings.Join(compute, ", "))
	case settings.IgnoreVolumeAZ:
		c.ok("ignore-volume-az lets volumes attach across zones")
	default:
		c.add(Error, "Pair them with [BlockStorage] zone-map, or set ignore-volume-az=true if this cloud attaches "+
			"volumes across zones.",
			"no volume zone serves the compute zones %s; Cinder has %s",
			strings.Join(unserved, ", "), strings.Join(storage, ", "))
	}
}
