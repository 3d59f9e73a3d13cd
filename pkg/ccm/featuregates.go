package ccm

import (
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/component-base/featuregate"
	"k8s.io/klog/v2"
)

// tolerantGates drops the feature gates that this binary does not have. Installers pass one
// list to every control plane component, and cloud-provider-openstack accepts all of them.
type tolerantGates struct {
	pflag.Value
	known map[featuregate.Feature]featuregate.FeatureSpec
}

func (g tolerantGates) Set(list string) error {
	var kept []string
	for item := range strings.SplitSeq(list, ",") {
		name, _, _ := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		if _, known := g.known[featuregate.Feature(name)]; known {
			kept = append(kept, item)
		} else if name != "" {
			klog.InfoS("Ignoring a feature gate that this program does not have", "gate", name)
		}
	}
	return g.Value.Set(strings.Join(kept, ","))
}
