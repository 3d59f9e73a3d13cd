package contract

import (
	"fmt"
	"strings"
	"testing"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestNewestVersions(t *testing.T) {
	onBoth(t, func(s *session) {
		got := fmt.Sprint(s.newest(openstack.Compute), s.newest(openstack.Volume), s.newest(openstack.LoadBalancer))
		if want := byRelease(s, "2.93 3.70 2.26", "2.100 3.71 2.30"); got != want {
			s.Errorf("Nova, Cinder and Octavia offer %s, want %s", got, want)
		}
	})
}

func (s *session) secondFamily() string {
	return fmt.Sprintf(`"additional_vips":[{"subnet_id":%q}]`, s.neutron().idOf("subnets", "private-v6"))
}

func TestDualStackAmphoraWithSourceRanges(t *testing.T) {
	onBoth(t, func(s *session) {
		b, _ := s.newBalancer("amphora",
			s.secondFamily()+`,"listeners":[{"protocol":"TCP","protocol_port":80,"allowed_cidrs":["192.0.2.0/24"]}]`)
		lb := b.await("lbaas/loadbalancers/"+b.id, "loadbalancer.provisioning_status", byRelease(s, "ERROR", "ACTIVE")).
			has("loadbalancer.additional_vips.#", "1")
		if s.release == fakecloud.Zed {
			b.want(409, `PUT lbaas/loadbalancers/%s {"loadbalancer":{"tags":["a"]}}`, b.id)
			b.want(204, "DELETE lbaas/loadbalancers/%s?cascade=true", b.id)
			return
		}
		listener := lb.get("loadbalancer.listeners.0.id")
		b.change(200, `PUT lbaas/listeners/%s {"listener":{"allowed_cidrs":["192.0.2.0/24","2001:db8:7::/64"]}}`,
			listener)
		b.want(200, "GET lbaas/listeners/%s", listener).
			has("listener.allowed_cidrs.#", "2", "listener.provisioning_status", "ACTIVE")
	})
}

func TestDualStackOVN(t *testing.T) {
	onBoth(t, func(s *session) {
		n := s.neutron()
		b, _ := s.newBalancer("ovn", s.secondFamily())
		lb := b.settle().has("loadbalancer.additional_vips.#", "1")
		n.want(200, "GET ports/%s", lb.get("loadbalancer.vip_port_id")).has("port.fixed_ips.#", "1")
		const second = "GET ports?name=ovn-lb-vip-additional-1-%s"
		ports := n.want(200, second, b.id).has("ports.#", byRelease(s, "0", "1"))
		if s.release != fakecloud.Zed {
			ports.has("ports.0.fixed_ips.0.ip_address", lb.get("loadbalancer.additional_vips.0.ip_address"))
		}
		pool := b.change(201, newPool, "loadbalancer_id", b.id, "TCP", "SOURCE_IP_PORT").get("pool.id")
		b.change(byRelease(s, 501, 202), setMembers, pool, "2001:db8:1::77", n.idOf("subnets", "private-v6"), "")
		b.want(204, "DELETE lbaas/loadbalancers/%s?cascade=true", b.id)
		b.await("lbaas/loadbalancers/"+b.id, "", "404")
		n.want(200, second, b.id).has("ports.#", "0")
	})
}

func TestVIPSecurityGroupsRuleOutSourceRanges(t *testing.T) {
	onBoth(t, func(s *session) {
		n := s.neutron()
		group, _ := n.create(201, "security-groups", `{"security_group":{"name":"vip"}}`)
		groups := fmt.Sprintf(`"vip_sg_ids":[%q]`, group)
		if s.release == fakecloud.Zed {
			s.octavia().want(400, `POST lbaas/loadbalancers {"loadbalancer":{"vip_subnet_id":%q,%s}}`,
				n.idOf("subnets", "private-v4"), groups)
			return
		}
		b, _ := s.newBalancer("amphora", groups)
		b.settle().has("loadbalancer.vip_sg_ids.0", group)
		n.want(200, "GET ports?security_groups=%s&device_owner=Octavia", group).has("ports.#", "1")
		b.want(400, newListener, b.id, "TCP", `,"allowed_cidrs":["0.0.0.0/0"]`).has("faultstring",
			"Validation failure: Allowed CIDRs are not allowed when using custom VIP Security Groups.")
		listener := b.change(201, newListener, b.id, "TCP", "").get("listener.id")
		b.change(200, `PUT lbaas/listeners/%s {"listener":{"allowed_cidrs":[]}}`, listener)
	})
}

func TestTakenAddressIsAServerError(t *testing.T) {
	onBoth(t, func(s *session) {
		b, _ := s.newBalancer("amphora", `"name":"first"`)
		address := b.settle().get("loadbalancer.vip_address")
		taken := fmt.Sprintf("IP address %s already allocated in subnet %s", address, b.subnet)
		for provider, want := range map[string]string{
			"amphora": byRelease(s, taken, "ConflictException: 409"), "ovn": taken,
		} {
			got := b.want(500, `POST lbaas/loadbalancers {"loadbalancer":{"provider":%q,"vip_subnet_id":%q,`+
				`"vip_address":%q}}`, provider, b.subnet, address).get("faultstring")
			if !strings.HasPrefix(got, "Provider '"+provider+"' reports error: "+want) {
				s.Errorf("%s says %q, want %q", provider, got, want)
			}
		}
	})
}

func TestSessionPersistenceOnOVN(t *testing.T) {
	onBoth(t, func(s *session) {
		b, _ := s.newBalancer("ovn", `"name":"sticky"`)
		b.settle()
		pool := b.change(201, newPool, "loadbalancer_id", b.id, "TCP", "SOURCE_IP_PORT").get("pool.id")
		const edit = `PUT lbaas/pools/%s {"pool":{"session_persistence":{"type":"SOURCE_IP"}%s}}`
		b.change(200, edit, pool, "")
		b.await("lbaas/pools/"+pool, "pool.provisioning_status", byRelease(s, "ACTIVE", "ERROR"))
		b.change(200, edit, pool, `,"admin_state_up":true`)
		b.await("lbaas/pools/"+pool, "pool.provisioning_status", "ACTIVE").
			has("pool.session_persistence.type", "SOURCE_IP")
	})
}

// On Zed this would leave a load balancer that nobody can delete.
func TestOVNTakesAListenerBesideAMonitor(t *testing.T) {
	onBoth(t, func(s *session) {
		if s.release == fakecloud.Zed {
			s.Skip("Zed's provider never finishes such a listener")
		}
		b, _ := s.newBalancer("ovn", `"name":"monitored"`)
		b.settle()
		first := b.change(201, newListener, b.id, "TCP", "").get("listener.id")
		pool := b.change(201, newPool, "listener_id", first, "TCP", "SOURCE_IP_PORT").get("pool.id")
		b.change(202, setMembers, pool, "10.0.7.1", b.subnet, "")
		b.change(201, newMonitor, pool, "TCP")
		second := b.change(201,
			`POST lbaas/listeners {"listener":{"loadbalancer_id":%q,"protocol":"TCP","protocol_port":81}}`, b.id)
		for _, listener := range []string{first, second.get("listener.id")} {
			b.want(200, "GET lbaas/listeners/%s", listener).has("listener.provisioning_status", "ACTIVE")
		}
	})
}

func TestListenerWithAPoolOnThePortOfAnotherTransport(t *testing.T) {
	onBoth(t, func(s *session) {
		// 2025.1 lets such a request through now and then.
		for range 4 {
			b, _ := s.newBalancer("amphora", `"name":"twins"`)
			b.settle()
			udp := b.change(201, newListener, b.id, "UDP", "").get("listener.id")
			first := b.change(201, newPool, "listener_id", udp, "UDP", "ROUND_ROBIN").get("pool.id")
			b.change(202, setMembers, first, "10.0.7.1", b.subnet, "")
			pool := b.change(201, newPool, "loadbalancer_id", b.id, "TCP", "ROUND_ROBIN").get("pool.id")
			withPool := fmt.Sprintf(`,"default_pool_id":%q`, pool)
			if s.release == fakecloud.Zed {
				b.change(201, newListener, b.id, "TCP", withPool)
				return
			}
			got := b.try(newListener, b.id, "TCP", withPool)
			if b.settle(); got.status == 500 {
				got.has("faultstring", "'NoneType' object has no attribute 'ip_address'")
				tcp := b.change(201, newListener, b.id, "TCP", "").get("listener.id")
				b.change(200, `PUT lbaas/listeners/%s {"listener":{"default_pool_id":%q}}`, tcp, pool)
				b.want(200, "GET lbaas/listeners/%s", tcp).has("listener.default_pool_id", pool)
				return
			}
		}
		s.Error("no such listener got HTTP 500")
	})
}

func TestFlavorsAndZones(t *testing.T) {
	onBoth(t, func(s *session) {
		flavors := s.octavia().want(200, "GET lbaas/flavors").has("flavors.#", "2")
		s.octavia().want(200, "GET lbaas/availabilityzones").has("availability_zones.#", "2")
		flavor := flavors.get("flavors.0.id")
		if flavors.get("flavors.0.name") != "large" {
			flavor = flavors.get("flavors.1.id")
		}
		b, _ := s.newBalancer("amphora", fmt.Sprintf(`"flavor_id":%q,"availability_zone":"az2"`, flavor))
		const create = `POST lbaas/loadbalancers {"loadbalancer":{"provider":%q,"vip_subnet_id":%q,%q:%q}}`
		b.want(400, create, "amphora", b.subnet, "flavor_id", missingID)
		b.want(400, create, "amphora", b.subnet, "availability_zone", "az3")
		b.want(400, create, "ovn", b.subnet, "flavor_id", flavor)
		b.want(501, create, "ovn", b.subnet, "availability_zone", "az2")
		b.settle().has("loadbalancer.flavor_id", flavor, "loadbalancer.availability_zone", "az2")
	})
}
