package simulation

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// neighbour is what else lives in the project. Much of it is made to look like ours: another
// cluster has the same name and the same Services, under Moorline and under its predecessor.
type neighbour struct {
	// lent may be written to in the ways that borrowing allows.
	lent struct {
		balancer, address, addressID string
	}
	// nodeGroup is the operator's group on every Node's port.
	nodeGroup string
	routes    []fakecloud.Route
	// fingerprints holds, by ID, everything that must never change.
	fingerprints map[string]string
}

// outside makes a request that must work, and returns the ID of what it made, if anything.
func (w *world) outside(service fakecloud.Service, method, path, format string, args ...any) string {
	var reply map[string]struct{ ID string }
	w.check(w.cloud.Do(service, method, path, fmt.Sprintf(format, args...), &reply))
	w.cloud.Settle()
	for _, created := range reply {
		return created.ID
	}
	return ""
}

func (w *world) addNeighbour() {
	n, other := &w.neighbour, ownership.Cluster{Name: clusterName, ID: w.newUID()}
	server := w.cloud.AddServer(fakecloud.ServerSpec{Name: "node-1"})
	for slot := range 2 {
		owner := ownership.Owner{
			Kind: ownership.Service, UID: w.newUID(), Namespace: "default", Name: serviceName(slot),
		}
		name := "kube_service_kubernetes_default_" + owner.Name
		tags, text := []string{name}, "Floating IP for Kubernetes external service default/"+owner.Name+
			" from cluster kubernetes"
		if slot == 1 {
			tags, text = append(tags, owner.Tag(), other.Tag()), owner.Stamp(other).Describe(text)
		}
		w.cloud.AddFloatingIP(text, w.addForeignBalancer(name, tags, server.Address()).VIPPortID)
		w.cloud.AddFloatingIP(text, "")
		w.outside(fakecloud.Network, http.MethodPost, "security-groups",
			`{"security_group":{"name":"lb-sg-%s-default-%s","description":%q}}`,
			owner.UID, owner.Name, owner.Stamp(other).Describe("Security Group"))
	}
	handmade := w.addForeignBalancer("handmade", []string{"theirs", "moorline.io:share-with=default"}, server.Address())
	w.cloud.AddFloatingIP("handmade", handmade.VIPPortID)
	reserved := w.cloud.AddFloatingIP("reserved", "")
	n.lent.balancer, n.lent.address, n.lent.addressID = handmade.ID, reserved.Address, reserved.ID

	n.nodeGroup = w.cloud.AddSecurityGroup("nodes").ID
	w.addOperatorsRules()
	n.routes = []fakecloud.Route{{Destination: "10.244.200.0/24", NextHop: server.Address()}, {
		Destination: "192.168.0.0/24", NextHop: "10.0.15.1",
	}}
	w.outside(fakecloud.Network, http.MethodPut, "routers/"+fakecloud.RouterID, `{"router":{"routes":%s}}`,
		encode(n.routes))
	w.outside(fakecloud.Compute, http.MethodPost, "os-server-groups",
		`{"server_group":{"name":%q,"policy":"affinity"}}`, groupName)
	volume := w.cloud.AddVolume(fakecloud.VolumeSpec{
		Name: "pvc-theirs", Metadata: map[string]string{"cinder.csi.openstack.org/cluster": clusterName},
	})
	w.outside(fakecloud.BlockStorage, http.MethodPost, "snapshots",
		`{"snapshot":{"name":"snapshot-theirs","volume_id":%q}}`, volume.ID)
	w.cloud.AttachVolume(server.ID, volume.ID)
	uploader := ownership.Owner{Kind: ownership.Service, UID: w.newUID(), Namespace: "default", Name: serviceName(0)}
	w.cloud.AddCertificateSecret(uploader.Stamp(other).Describe("0123456789abcdef default/web-tls"))
	w.cloud.Edit(func(state *fakecloud.State) {
		n.fingerprints = map[string]string{}
		for id, resource := range everything(state) {
			n.fingerprints[id] = w.fingerprint(resource)
		}
	})
}

// addOperatorsRules opens the members' ports too, where the product does not.
func (w *world) addOperatorsRules() {
	ranges := [][]int{{22, 22}}
	if w.groups == "none" {
		ranges = [][]int{{30000, 32767}, targetPorts()}
	}
	for _, ports := range ranges {
		for _, kind := range [][2]string{{"tcp", "IPv4"}, {"udp", "IPv4"}, {"tcp", "IPv6"}, {"udp", "IPv6"}} {
			w.outside(fakecloud.Network, http.MethodPost, "security-group-rules",
				`{"security_group_rule":{"security_group_id":%q,"direction":"ingress","protocol":%q,`+
					`"ethertype":%q,"port_range_min":%d,"port_range_max":%d}}`,
				w.neighbour.nodeGroup, kind[0], kind[1], ports[0], ports[1])
		}
	}
}

func (w *world) addForeignBalancer(name string, tags []string, member string) fakecloud.LoadBalancer {
	algorithm := map[string]string{"amphora": "ROUND_ROBIN", "ovn": "SOURCE_IP_PORT"}[w.provider]
	id := w.outside(fakecloud.LoadBalancing, http.MethodPost, "lbaas/loadbalancers",
		`{"loadbalancer":{"name":%q,"tags":%s,"provider":%q,"vip_subnet_id":%q,`+
			`"listeners":[{"name":"listener_0_%[1]s","tags":%[2]s,"protocol":"TCP","protocol_port":22,`+
			`"default_pool":{"name":"pool_0_%[1]s","protocol":"TCP","lb_algorithm":%[5]q,`+
			`"members":[{"address":%q,"protocol_port":22}]}}]}}`,
		name, encode(tags), w.provider, fakecloud.PrivateSubnetID, algorithm, member)
	var lb fakecloud.LoadBalancer
	w.cloud.Edit(func(state *fakecloud.State) { lb = *state.LoadBalancers.Get(id) })
	return lb
}

func encode(value any) string {
	text, _ := json.Marshal(value) //nolint:errchkjson // Only plain data gets here.
	return string(text)
}

// everything gives by ID each resource of a kind that the product writes to.
func everything(state *fakecloud.State) map[string]any {
	all := map[string]any{}
	collect(all, &state.Servers, func(s *fakecloud.Server) string { return s.ID })
	collect(all, &state.ServerGroups, func(g *fakecloud.ServerGroup) string { return g.ID })
	collect(all, &state.Ports, func(p *fakecloud.Port) string { return p.ID })
	collect(all, &state.FloatingIPs, func(ip *fakecloud.FloatingIP) string { return ip.ID })
	collect(all, &state.SecurityGroups, func(g *fakecloud.SecurityGroup) string { return g.ID })
	collect(all, &state.Rules, func(r *fakecloud.Rule) string { return r.ID })
	collect(all, &state.LoadBalancers, func(lb *fakecloud.LoadBalancer) string { return lb.ID })
	collect(all, &state.Listeners, func(l *fakecloud.Listener) string { return l.ID })
	collect(all, &state.Pools, func(p *fakecloud.Pool) string { return p.ID })
	collect(all, &state.Monitors, func(m *fakecloud.Monitor) string { return m.ID })
	collect(all, &state.Volumes, func(v *fakecloud.Volume) string { return v.ID })
	collect(all, &state.Attachments, func(a *fakecloud.Attachment) string { return a.ID })
	collect(all, &state.Snapshots, func(s *fakecloud.Snapshot) string { return s.ID })
	collect(all, &state.Backups, func(b *fakecloud.Backup) string { return b.ID })
	collect(all, &state.Certificates, func(c *fakecloud.Certificate) string { return c.ID })
	return all
}

func collect[T any](into map[string]any, table *fakecloud.Table[T], id func(*T) string) {
	for _, resource := range table.All() {
		into[id(resource)] = resource
	}
}

// fingerprint leaves out of what is lent the parts that a borrower may change.
func (w *world) fingerprint(resource any) string {
	switch resource := resource.(type) {
	case *fakecloud.LoadBalancer:
		if resource.ID == w.neighbour.lent.balancer {
			return fmt.Sprint(resource.Name, resource.Description, slices.Contains(resource.Tags, "theirs"),
				slices.Contains(resource.Tags, "moorline.io:share-with=default"))
		}
	case *fakecloud.FloatingIP:
		if resource.ID == w.neighbour.lent.addressID {
			return fmt.Sprint(resource.Description, resource.Tags)
		}
	case *fakecloud.SecurityGroup:
		if resource.ID == w.neighbour.nodeGroup {
			return fmt.Sprint(resource.Name, resource.Description, resource.Tags)
		}
	}
	return encode(resource)
}

// checkWriteIsOurs catches a write when it happens, even one that changes nothing.
func (w *world) checkWriteIsOurs(request fakecloud.Request) {
	n := &w.neighbour
	for segment := range strings.SplitSeq(request.Path, "/") {
		lent := request.Method == http.MethodPut && (segment == n.lent.balancer || segment == n.lent.addressID)
		if _, foreign := n.fingerprints[segment]; foreign && !lent {
			w.journal.violate(onlyOurs, "%s", request)
		}
	}
}

func (w *world) checkNeighbourIsIntact(state *fakecloud.State) {
	now := everything(state)
	for id, before := range w.neighbour.fingerprints {
		if after := w.fingerprint(now[id]); after != before {
			w.journal.violate(onlyOurs, "%s became %s", before, after)
		}
	}
}
