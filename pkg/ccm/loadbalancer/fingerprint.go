package loadbalancer

import (
	"encoding/json"
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ownership"
)

// fingerprint stands for the inputs of a pass, without what the controller itself writes back.
// Of the Nodes it covers those selected, so that an unrelated label costs no request.
type fingerprint struct{ service, nodes, ready string }

// nodePrints shares the work on a version of the Nodes between all Services that select alike.
type nodePrints struct {
	mutex      sync.Mutex
	version    uint64
	bySelector map[string]string
}

func (e *Engine) fingerprint(request Request) fingerprint {
	annotations := cloned(request.Service.Annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return key == annotation.LoadBalancerID || key == annotation.Address || key == annotation.State
	})
	inputs := fingerprint{
		service: ownership.Hash(encode(request.Service.Spec), encode(annotations)),
		nodes:   e.nodePrints.of(request, annotation.SelectorOf(request.Service, e.options.Config)),
	}
	if request.ReadyNodes != nil {
		inputs.ready = ownership.Hash(sets.List(request.ReadyNodes)...)
	}
	return inputs
}

func (n *nodePrints) of(request Request, selector annotation.Selector) string {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if request.NodesVersion == 0 || request.NodesVersion != n.version {
		n.version, n.bySelector = request.NodesVersion, map[string]string{}
	}
	if known, ok := n.bySelector[selector.String()]; ok {
		return known
	}
	var parts []string
	for _, node := range request.Nodes {
		if selector.Matches(node.Labels) {
			parts = append(parts, node.Name, node.Spec.ProviderID)
			for _, address := range node.Status.Addresses {
				parts = append(parts, string(address.Type), address.Address)
			}
		}
	}
	n.bySelector[selector.String()] = ownership.Hash(parts...)
	return n.bySelector[selector.String()]
}

// encode is for plain data, which always has a JSON form.
func encode[T any](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}
