package build

import (
	"cmp"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// hosts are the Nodes that run the Service's members, if those are pods.
func (b builder) hosts() sets.Set[string] {
	names := sets.New[string]()
	if b.Pods != nil {
		for _, pod := range b.Pods.All {
			names.Insert(pod.Node)
		}
	}
	return names
}

// podMembers gives the pods of one port, each with the subnet and Neutron port of its Node.
func (b builder) podMembers(port v1.ServicePort, nodes []model.Backend) (members []model.Backend) {
	type hostKey struct {
		node   string
		family v1.IPFamily
	}
	hosts, families := map[hostKey]model.Backend{}, sets.New[v1.IPFamily]()
	for _, node := range nodes {
		family := model.FamilyOf(node.Address)
		hosts[hostKey{node.Node, family}], families[family] = node, sets.Empty{}
	}
	taken := map[netip.AddrPort]int{}
	for i, pod := range b.Pods.All {
		target, family := pod.Ports[port.Name], model.FamilyOf(pod.Address)
		if target == 0 || !families.Has(family) {
			continue
		}
		member, known := hosts[hostKey{pod.Node, family}]
		member.Node, member.Address, member.Pod, member.Port = pod.Node, pod.Address, &b.Pods.All[i], target
		// A new Node's pods wait for the next batch of Nodes.
		member.Down, member.Unusable = member.Down || !pod.Ready, !known
		// A pod that has just ended may have the address of a new one.
		at := netip.AddrPortFrom(pod.Address, uint16(target)) //nolint:gosec // The API server checked it.
		if earlier, duplicate := taken[at]; !duplicate {
			taken[at], members = len(members), append(members, member)
		} else if members[earlier].Down {
			members[earlier] = member
		}
	}
	if !slices.ContainsFunc(members, func(member model.Backend) bool { return !member.Down && !member.Unusable }) {
		return b.keepPresent(members)
	}
	return members
}

// targetPorts has an entry for each number that a port's target has among the pods.
func (b builder) targetPorts() (ports []model.AccessPort) {
	for _, port := range b.Object.Spec.Ports {
		numbers := sets.New[int]()
		if port.TargetPort.Type == intstr.Int {
			numbers.Insert(int(cmp.Or(port.TargetPort.IntVal, port.Port)))
		}
		for _, pod := range b.Pods.All {
			numbers.Insert(pod.Ports[port.Name])
		}
		if numbers.Delete(0); len(numbers) == 0 {
			numbers.Insert(0)
		}
		for _, number := range sets.List(numbers) {
			ports = append(ports, model.AccessPort{Protocol: protocolOf(port), Port: int(port.Port), NodePort: number})
		}
	}
	return ports
}
