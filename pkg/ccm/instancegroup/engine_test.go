package instancegroup_test

import (
	"fmt"
	"regexp"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/config"
)

func TestADryRunWritesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.stop()
		w.create("workers", 1, withFloatingIP)
		next, err := instancegroup.NewEngine(w.connect(), config.Default(), w.cluster).Plan(t.Context(),
			w.get("workers"), nil, nil)
		must(t, err)
		equal(t, "steps", regexp.MustCompile(`workers-[0-9a-f]+`).ReplaceAllString(fmt.Sprint(next.Steps), "X"),
			"[create server group X create port X-1-0 allocate a floating IP for X-1 create server X-1]")
		equal(t, "writes", len(w.cloud.Writes()), 0)
	})
}

func TestResourcesAreOnlyThoseOfTheCluster(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		newWorld(t, w.cloud, "neighbour").create("workers", 1, withFloatingIP)
		w.create("workers", 2, withFloatingIP)
		w.settle()
		must(t, w.groups.Resource(v1alpha1.Resource()).Delete(t.Context(), "workers", metav1.DeleteOptions{}))

		engine := instancegroup.NewEngine(w.connect(), config.Default(), w.cluster)
		resources, err := engine.Resources(t.Context())
		must(t, err)
		equal(t, "resources", len(resources), 7)
		for _, resource := range resources {
			must(t, engine.Delete(t.Context(), resource))
		}
		w.settle()
		w.wantCloud(1, 1, 1, 1)
	})
}
