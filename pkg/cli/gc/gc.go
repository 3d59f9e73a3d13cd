// Package gc finds what carries a cluster's mark and has no owner, and deletes it on request.
package gc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack"
)

// minAge covers the time in which a controller may have made something for an owner that a
// lagging API server does not show yet.
const minAge = 10 * time.Minute

// Orphan is a resource with the cluster's mark and no owner.
type Orphan struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Owner is the object that it was made for: its name where the mark has it, else its UID.
	Owner   string    `json:"owner,omitempty"`
	Created time.Time `json:"created,omitzero"`
	// Kept says why it is not to be deleted. It is empty for one that may be.
	Kept    string `json:"kept,omitempty"`
	Deleted bool   `json:"deleted,omitempty"`
	Error   string `json:"error,omitempty"`

	// remove deletes it, unless the load balancer engine does, as a step of the cleanup.
	remove   func(context.Context) error
	cleanup  *cleanup
	deletion deletion
}

// Report lists orphans in an order in which they can be deleted.
type Report struct {
	ClusterID string   `json:"clusterID"`
	Orphans   []Orphan `json:"orphans"`
	// OtherClusters are the IDs in the marks of the project's other resources.
	OtherClusters []string `json:"otherClusters,omitempty"`
	// ClusterNames gives the name of each cluster, by its ID, where a description has it.
	ClusterNames map[string]string `json:"clusterNames,omitempty"`
	// Unchecked says what may be this cluster's and is not listed.
	Unchecked []string `json:"unchecked,omitempty"`
}

// Clusters describes the OtherClusters.
func (r Report) Clusters() string {
	var all []string
	for _, id := range r.OtherClusters {
		all = append(all, fmt.Sprintf("%s (%s)", id, cmp.Or(r.ClusterNames[id], "name unknown")))
	}
	return cmp.Or(strings.Join(all, ", "), "none")
}

// Deletable counts the orphans that may be deleted and still exist.
func (r Report) Deletable() int {
	count := 0
	for _, orphan := range r.Orphans {
		if orphan.Kept == "" && !orphan.Deleted {
			count++
		}
	}
	return count
}

// Scope says whose orphans to look for.
type Scope struct {
	// ClusterID need not be that of the installation's cluster, whose objects protect what they name
	// all the same.
	ClusterID string
	// Volumes includes those with the installation's VolumeCluster, which is a name and not the ID.
	// Unless that name is Certain, the report counts those with other names too.
	Volumes, Certain bool
}

// scan is one look at the cloud and the cluster.
type scan struct {
	installed *installation.Installation
	scope     Scope
	cloud     resources
	live      owners

	orphans   []Orphan
	unchecked []string
	// toDelete has the ID of each orphan, and says whether it is to be deleted.
	toDelete map[string]bool
}

// Find writes nothing. Any list that fails is an error: unknown is not absent.
func Find(ctx context.Context, s *installation.Installation, scope Scope) (Report, error) {
	v := scan{
		installed: s, scope: scope, orphans: []Orphan{}, toDelete: map[string]bool{},
	}
	var err error
	s.Progress("the project's resources")
	// The cloud is read first, so that whatever it holds has an owner that is older still.
	if v.cloud, err = readCloud(ctx, s, scope); err != nil {
		return Report{}, fmt.Errorf("reading the cloud: %w", err)
	}
	if v.live, err = readOwners(ctx, s.Kube); err != nil {
		return Report{}, fmt.Errorf("reading the cluster: %w", err)
	}
	if v.unchecked = v.cloud.unchecked; scope.ClusterID != "" {
		if err := v.services(ctx); err != nil {
			return Report{}, fmt.Errorf("reading the cloud: %w", err)
		}
		v.abandoned()
		v.groupResources()
		v.storage()
	}
	// An address goes before the port that it is bound to, so that none is left unbound by a failure.
	slices.SortStableFunc(v.orphans, func(a, b Orphan) int { return rank(a) - rank(b) })
	names := v.cloud.clusterNames()
	report := Report{ClusterID: scope.ClusterID, Orphans: v.orphans, ClusterNames: names, Unchecked: v.unchecked}
	report.OtherClusters = sets.List(sets.KeySet(names).Delete(scope.ClusterID))
	return report, nil
}

func rank(o Orphan) int {
	if o.Kind == kindFloatingIP {
		return 0
	}
	return 1
}

func (v *scan) add(orphan Orphan) {
	v.orphans = append(v.orphans, orphan)
	v.toDelete[orphan.ID] = orphan.Kept == ""
}

// tooYoung goes by the cloud's clock, and takes an unknown age for a young one.
func (v *scan) tooYoung(service openstack.Service, created time.Time) string {
	if created.IsZero() || time.Since(created)+v.installed.Cloud().Skew(service) < minAge {
		return "younger than ten minutes"
	}
	return ""
}

// Delete deletes the deletable orphans of confirmed. It looks again first, since a person may
// have taken long over the answer, and spares any that has found a use meanwhile.
func Delete(
	ctx context.Context, s *installation.Installation, scope Scope, confirmed Report, progress func(Orphan),
) (Report, error) {
	report, err := Find(ctx, s, scope)
	if err != nil {
		return confirmed, err
	}
	spareUnconfirmed(report.Orphans, confirmed.Orphans)
	var failures []error
	for i := range report.Orphans {
		orphan := &report.Orphans[i]
		if orphan.Kept != "" || ctx.Err() != nil {
			continue
		}
		if orphan.cleanup != nil {
			err = orphan.cleanup.remove(ctx, *orphan, report.Orphans)
		} else {
			err = openstack.IgnoreNotFound(orphan.remove(ctx))
		}
		if err != nil {
			orphan.Error = err.Error()
			failures = append(failures, fmt.Errorf("deleting %s %s: %w", orphan.Kind, orphan.ID, err))
		} else {
			orphan.Deleted = true
		}
		progress(*orphan)
	}
	return report, errors.Join(append(failures, ctx.Err())...)
}

// spareUnconfirmed also spares what the engine would delete together with such an orphan.
func spareUnconfirmed(orphans, confirmed []Orphan) {
	for _, orphan := range orphans {
		agreed := func(o Orphan) bool { return o.ID == orphan.ID && o.Kept == "" }
		if orphan.Kept != "" || slices.ContainsFunc(confirmed, agreed) {
			continue
		}
		for i, other := range orphans {
			if other.ID == orphan.ID || other.cleanup != nil && other.cleanup == orphan.cleanup {
				orphans[i].Kept = cmp.Or(other.Kept, "not in the list that was confirmed")
			}
		}
	}
}
