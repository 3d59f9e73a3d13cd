package fakecloud

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"unique"
)

// Member is one backend of a pool.
type Member struct {
	Provisioned
	Address        string      `json:"address"`
	ProtocolPort   int         `json:"protocol_port"`
	SubnetID       Nullable    `json:"subnet_id"`
	Weight         int         `json:"weight"`
	Backup         bool        `json:"backup"`
	MonitorAddress Nullable    `json:"monitor_address"`
	MonitorPort    NullableInt `json:"monitor_port"`
}

type endpoint struct {
	Address      string `json:"address"`
	ProtocolPort int    `json:"protocol_port"`
}

func (m *Member) endpoint() endpoint { return endpoint{m.Address, m.ProtocolPort} }

const memberAttributes = "weight backup monitor_address monitor_port"

func memberRoutes() []route {
	return []route{
		on("GET lbaas/pools/*/members", http.StatusOK, (*call).listMembers),
		on("POST lbaas/pools/*/members", http.StatusCreated, (*call).createMember),
		on("PUT lbaas/pools/*/members", http.StatusAccepted, func(r *call) (any, error) {
			_, err := withPool((*call).replaceMembers)(r)
			return nil, err
		}),
		on("GET lbaas/pools/*/members/*", http.StatusOK, (*call).actOnMember),
		on("PUT lbaas/pools/*/members/*", http.StatusOK, (*call).actOnMember),
		on("DELETE lbaas/pools/*/members/*", http.StatusNoContent, (*call).actOnMember),
	}
}

func (r *call) listMembers() (any, error) {
	pool, err := r.pool(r.args[0])
	if err != nil {
		return nil, err
	}
	rows := make([]*row[Member], len(pool.Members))
	for i, member := range pool.Members {
		rows[i] = &row[Member]{id: member.ID, value: member}
	}
	return listing[Member]{key: "members", rows: rows}.serve(r)
}

// readMembers returns a copy of the existing member, edited, for each address and port it knows.
func (r *call) readMembers(lb *LoadBalancer, list json.RawMessage, existing []*Member) ([]*Member, error) {
	var raws []json.RawMessage
	var endpoints []endpoint
	if err := cmp.Or(json.Unmarshal(list, &raws), json.Unmarshal(list, &endpoints)); err != nil {
		return nil, invalid("Invalid input for field/attribute members. %v", err)
	}
	known, seen := map[endpoint]*Member{}, map[endpoint]bool{}
	for _, member := range existing {
		known[member.endpoint()] = member
	}
	members, allowed := make([]*Member, len(raws)),
		r.withCommon(memberAttributes+" address protocol_port subnet_id project_id")
	for i, raw := range raws {
		if seen[endpoints[i]] {
			return nil, errDuplicateMember(endpoints[i])
		}
		seen[endpoints[i]], members[i] = true, &Member{Weight: 1}
		if old := known[endpoints[i]]; old != nil {
			// A batch resets all but the name, subnet and tags unless it repeats them.
			*members[i] = *old
			members[i].MonitorAddress, members[i].MonitorPort = "", 0
			members[i].Weight, members[i].AdminStateUp, members[i].Backup, members[i].ProvisioningStatus = 1, true,
				false, pendingUpdate
		} else {
			members[i].Provisioned = r.newProvisioned(lb.ProjectID)
		}
		if _, err := r.merge(raw, members[i], allowed); err != nil {
			return nil, err
		}
		if err := r.checkMember(lb, members[i]); err != nil {
			return nil, err
		}
	}
	return members, nil
}

func errDuplicateMember(at endpoint) error {
	return conflict("Another member on this pool is already using ip %s on protocol_port %d",
		at.Address, at.ProtocolPort)
}

func (r *call) checkMember(lb *LoadBalancer, member *Member) error {
	// A large cluster has a million members, and a thousand names and addresses.
	member.Name, member.Address = unique.Make(member.Name).Value(), unique.Make(member.Address).Value()
	member.SubnetID, member.CreatedAt = unique.Make(member.SubnetID).Value(), unique.Make(member.CreatedAt).Value()
	address, err := netip.ParseAddr(member.Address)
	switch {
	case err != nil:
		return invalid("Invalid input for field/attribute address. Value: '%s'. Value should be IPv4 or IPv6 format",
			member.Address)
	case member.SubnetID != "" && r.state.Subnets.visible(r.who, string(member.SubnetID)) == nil:
		return notFound("Subnet %s not found.", member.SubnetID)
	case lb.Provider == ovn && (member.MonitorPort != 0 || member.MonitorAddress != ""):
		return errUnsupported("monitor options")
	case lb.Provider == ovn && !r.hasFamily(lb, address):
		return errUnsupported("mixing IPv4/IPv6 configuration within the same Load Balancer.")
	case lb.Provider == ovn && member.SubnetID == "" &&
		!netip.MustParsePrefix(r.state.Subnets.mustGet(lb.VIPSubnetID).CIDR).Contains(address):
		return fail(http.StatusNotImplemented,
			"Provider 'ovn' does not support a requested option: Subnet is required, "+
				"or Loadbalancer associated with Pool must have a subnet, for Member batch update with OVN Provider "+
				"Driver if it is not the same as LB VIP subnet")
	default:
		return cmp.Or(checkRange("protocol_port", member.ProtocolPort, 1, 65535),
			checkRange("weight", member.Weight, 0, 256))
	}
}

func (c *Cloud) checkMemberQuota(project string, added int) error {
	if added <= 0 {
		return nil
	}
	return c.checkOctaviaQuota(Members, func() int {
		for _, pool := range c.state.Pools.Where(func(p *Pool) bool { return p.ProjectID == project }) {
			added += len(pool.Members)
		}
		return added
	})
}

func (r *call) createMember() (any, error) {
	var member *Member
	_, err := withPool(func(r *call, lb *LoadBalancer, pool *Pool) error {
		raw, _ := r.newChild("member")
		members, err := r.readMembers(lb, slices.Concat([]byte("["), raw, []byte("]")), pool.Members)
		if err != nil || len(members) == 0 {
			return cmp.Or(err, invalid("Missing argument: \"member\""))
		}
		if member = members[0]; member.ProvisioningStatus != pendingCreate {
			return errDuplicateMember(member.endpoint())
		}
		if err := cmp.Or(pool.checkMutable(), r.checkMemberQuota(lb.ProjectID, 1)); err != nil {
			return err
		}
		pool.Members = append(pool.Members, member)
		r.provisionIn(pool, lb, nil, &member.Provisioned)
		return nil
	})(r)
	return object{"member": member}, err
}

func (r *call) replaceMembers(lb *LoadBalancer, pool *Pool) error {
	raw, _ := r.newChild("members")
	members, err := r.readMembers(lb, raw, pool.Members)
	if err = cmp.Or(pool.checkMutable(), err); err != nil || len(members)+len(pool.Members) == 0 {
		return err
	}
	wanted, changed := map[string]bool{}, []*Provisioned{}
	for _, member := range members {
		wanted[member.ID], changed = true, append(changed, &member.Provisioned)
	}
	others := slices.DeleteFunc(slices.Clone(pool.Members), func(m *Member) bool { return wanted[m.ID] })
	if strings.EqualFold(r.Query.Get("additive_only"), "true") {
		members, others = slices.Concat(others, members), nil
	}
	if err := r.checkMemberQuota(lb.ProjectID, len(members)-len(pool.Members)); err != nil {
		return err
	}
	unwanted := map[string]bool{}
	for _, member := range others {
		r.setStatus(&member.Provisioned, pendingDelete)
		unwanted[member.ID], changed = true, append(changed, &member.Provisioned)
	}
	pool.Members = slices.Concat(others, members)
	r.provisionIn(pool, lb, r.removing(len(others), lb, pool, func() {
		pool.Members = slices.DeleteFunc(slices.Clone(pool.Members), func(m *Member) bool { return unwanted[m.ID] })
	}), changed...)
	return nil
}

func (r *call) actOnMember() (any, error) {
	pool, err := r.pool(r.args[0])
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(pool.Members, func(m *Member) bool { return m.ID == r.args[1] })
	if at < 0 {
		return nil, notFound("Member %s not found.", r.args[1])
	}
	member := pool.Members[at]
	return r.actOnChild(pool.LoadBalancers[0].ID, object{"member": member}, func(lb *LoadBalancer) error {
		if err := pool.checkMutable(); err != nil && r.IsWrite() {
			return err
		}
		switch r.Method {
		case http.MethodPut:
			edited := *member
			_, err := r.decode("member", &edited, r.withCommon(memberAttributes))
			if err = cmp.Or(err, r.checkMember(lb, &edited)); err != nil {
				return err
			}
			*member = edited
			r.setStatus(&member.Provisioned, pendingUpdate)
			r.provisionIn(pool, lb, nil, &member.Provisioned)
		case http.MethodDelete:
			r.setStatus(&member.Provisioned, pendingDelete)
			r.provisionIn(pool, lb, func() { pool.Members = without(pool.Members, member) }, &member.Provisioned)
		}
		return nil
	})
}
