package contract

import (
	"strings"
	"testing"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
)

// balancer is a load balancer under test.
type balancer struct {
	api
	id, subnet string
}

func (s *session) newBalancer(provider, attributes string) (balancer, reply) {
	s.Helper()
	b := balancer{api: s.octavia(), subnet: s.neutron().idOf("subnets", "private-v4")}
	var created reply
	b.id, created = b.create(201, "lbaas/loadbalancers", `{"loadbalancer":{"provider":%q,"vip_subnet_id":%q,%s}}`,
		provider, b.subnet, attributes)
	return b, created
}

func (b balancer) settle() reply {
	b.Helper()
	return b.await("lbaas/loadbalancers/"+b.id, "loadbalancer.provisioning_status", "ACTIVE")
}

// change makes a write that must be accepted, and waits for its end.
func (b balancer) change(status int, format string, args ...any) reply {
	b.Helper()
	defer b.settle()
	return b.want(status, format, args...)
}

const (
	newListener = `POST lbaas/listeners {"listener":{"loadbalancer_id":%q,"protocol":%q,"protocol_port":80%s}}`
	newPool     = `POST lbaas/pools {"pool":{%q:%q,"protocol":%q,"lb_algorithm":%q}}`
	newMonitor  = `POST lbaas/healthmonitors {"healthmonitor":{"pool_id":%q,"type":%q,` +
		`"delay":5,"timeout":3,"max_retries":1}}`
	setMembers = `PUT lbaas/pools/%s/members {"members":[{"address":%q,"protocol_port":30000,"subnet_id":%q%s}]}`
)

func TestAmphoraInSteps(t *testing.T) {
	onBoth(t, func(s *session) {
		b, created := s.newBalancer("amphora", `"name":"steps","tags":["x","y"]`)
		created.has("loadbalancer.provisioning_status", "PENDING_CREATE", "loadbalancer.updated_at", null)
		b.want(409, newListener, b.id, "TCP", "").is(openstack.Busy)
		b.want(409, "DELETE lbaas/loadbalancers/%s", b.id).is(openstack.Busy)
		vip := s.neutron().want(200, "GET ports/%s",
			b.settle().get("loadbalancer.vip_port_id")).has("port.device_owner", "Octavia")
		s.neutron().want(404, "GET security-groups/%s", vip.get("port.security_groups.0"))
		b.want(404, "GET lbaas/loadbalancers/%s", missingID).is(openstack.NotFound)
		b.want(200, "GET lbaas/loadbalancers?tags=x&tags=y").has("loadbalancers.#", "1", "loadbalancers_links.#", "0")
		b.want(400, "GET lbaas/loadbalancers?colour=red")
		b.want(200, "GET lbaas/quotas/%s", created.get("loadbalancer.project_id"))
		s.neutron().want(200, "GET quotas/%s/details", created.get("loadbalancer.project_id"))

		b.want(400, newListener, b.id, "TCP", `,"allowed_cidrs":["::/0"]`)
		b.want(400, newListener, b.id, "TCP", `,"insert_headers":{"X-Forwarded-For":"true"}`)
		b.want(400, newListener, b.id, "TERMINATED_HTTPS", "")
		listener := b.change(201, newListener, b.id, "TCP",
			`,"allowed_cidrs":["10.1.2.3/8"]`).has("listener.allowed_cidrs.0", "10.0.0.0/8").get("listener.id")
		b.want(409, newListener, b.id, "HTTP", "").is(openstack.Conflict)
		b.want(400, newPool, "listener_id", listener, "UDP", "ROUND_ROBIN")
		pool := b.change(201, newPool, "listener_id", listener, "TCP", "ROUND_ROBIN").get("pool.id")
		b.want(409, newPool, "listener_id", listener, "TCP", "ROUND_ROBIN").is(openstack.Conflict)
		checkMembers(b, pool)
		b.want(400, newMonitor, pool, "UDP-CONNECT")
		monitor := b.change(201, newMonitor, pool, "HTTP").has("healthmonitor.url_path", "/").get("healthmonitor.id")
		b.want(409, newMonitor, pool, "TCP")
		b.want(200, "GET lbaas/healthmonitors?pool_id=%s", pool).has("healthmonitors.#", "1")
		b.want(200, "GET lbaas/loadbalancers/%s/status", b.id)

		next := b.change(201, newPool, "loadbalancer_id", b.id, "PROXY", "ROUND_ROBIN").get("pool.id")
		b.change(200, `PUT lbaas/listeners/%s {"listener":{"default_pool_id":%q,"allowed_cidrs":[]}}`, listener, next)
		b.want(200, "GET lbaas/listeners?load_balancer_id=%s", b.id).has("listeners.0.allowed_cidrs", null,
			"listeners.0.default_pool_id", next)
		b.want(200, "GET lbaas/pools/%s", pool).has("pool.listeners.#", "0")
		b.want(400, `PUT lbaas/pools/%s {"pool":{"protocol":"TCP"}}`, next)
		b.change(204, "DELETE lbaas/pools/%s", pool)
		b.want(404, "GET lbaas/healthmonitors/%s", monitor)
		b.change(204, "DELETE lbaas/listeners/%s", listener)
		b.want(200, "GET lbaas/pools?loadbalancer_id=%s", b.id).has("pools.#", "1")
		b.want(400, "DELETE lbaas/loadbalancers/%s", b.id)
		b.want(204, "DELETE lbaas/loadbalancers/%s?cascade=true", b.id)
		b.await("lbaas/loadbalancers/"+b.id, "", "404")
		s.neutron().want(404, "GET ports/%s", vip.get("port.id"))
	})
}

func checkMembers(b balancer, pool string) {
	b.change(202, setMembers, pool, "10.0.7.1", b.subnet,
		`,"weight":7,"admin_state_up":false,"monitor_port":31000,"name":"n"`)
	id := b.want(200, "GET lbaas/pools/%s/members", pool).has("members.0.weight", "7").get("members.0.id")
	b.change(202, setMembers, pool, "10.0.7.1", b.subnet, "")
	b.want(200, "GET lbaas/pools/%s/members", pool).has("members.0.id", id, "members.0.weight", "1",
		"members.0.admin_state_up", "true", "members.0.monitor_port", null, "members.0.name", "n")
	b.change(202, setMembers, pool, "10.0.7.2", b.subnet, "")
	b.want(200, "GET lbaas/pools/%s/members", pool).has("members.#", "1", "members.0.address", "10.0.7.2")
}

func graph(algorithm string) string {
	return `"listeners":[{"protocol":"TCP","protocol_port":80,"default_pool":{"name":"p","protocol":"TCP",` +
		`"lb_algorithm":"` + algorithm + `","members":[{"address":"10.0.7.1","protocol_port":30000}],` +
		`"healthmonitor":{"type":"TCP","delay":5,"timeout":3,"max_retries":1}}}]`
}

func TestAmphoraInOneRequest(t *testing.T) {
	onBoth(t, func(s *session) {
		b, _ := s.newBalancer("amphora", graph("ROUND_ROBIN"))
		lb, status := b.settle(), byRelease(s, "PENDING_CREATE", "ACTIVE")
		b.want(200, "GET lbaas/listeners/%s", lb.get("loadbalancer.listeners.0.id")).
			has("listener.provisioning_status", status)
		pool := b.want(200, "GET lbaas/pools/%s", lb.get("loadbalancer.pools.0.id")).
			has("pool.provisioning_status", status, "pool.members.#", "1")
		b.want(200, "GET lbaas/healthmonitors/%s", pool.get("pool.healthmonitor_id")).
			has("healthmonitor.provisioning_status", status)
		if status != "ACTIVE" {
			b.want(409, setMembers, pool.get("pool.id"), "10.0.7.1", b.subnet, "")
			b.want(409, "DELETE lbaas/healthmonitors/%s", pool.get("pool.healthmonitor_id"))
			b.change(200, `PUT lbaas/pools/%s {"pool":{"name":"p"}}`, pool.get("pool.id"))
		}
		b.change(202, setMembers, pool.get("pool.id"), "10.0.7.1", b.subnet, "")
		b.want(200, "GET lbaas/pools/%s", pool.get("pool.id")).has("pool.provisioning_status", "ACTIVE")
	})
}

func TestOVNInOneRequest(t *testing.T) {
	onBoth(t, func(s *session) {
		b, _ := s.newBalancer("ovn", strings.Replace(graph("SOURCE_IP_PORT"), `30000`,
			`30000,"subnet_id":"`+s.neutron().idOf("subnets", "private-v4")+`"`, 1))
		pool := b.await("lbaas/pools/"+b.settle().get("loadbalancer.pools.0.id"), "pool.provisioning_status", "ACTIVE")
		b.await("lbaas/healthmonitors/"+pool.get("pool.healthmonitor_id"), "healthmonitor.provisioning_status",
			byRelease(s, "PENDING_CREATE", "ACTIVE"))
	})
}

func TestOVN(t *testing.T) {
	onBoth(t, func(s *session) {
		b, _ := s.newBalancer("ovn", `"name":"ovn"`)
		s.neutron().want(200, "GET ports/%s", b.settle().get("loadbalancer.vip_port_id")).
			has("port.name", "ovn-lb-vip-"+
				b.id, "port.security_groups.0", s.neutron().idOf("security-groups", "default"))
		b.want(501, newListener, b.id, "HTTP", "")
		b.want(501, newListener, b.id, "TCP", `,"allowed_cidrs":["0.0.0.0/0"]`)
		listener := b.change(201, newListener, b.id, "TCP", "").get("listener.id")
		b.want(501, newPool, "listener_id", listener, "TCP", "ROUND_ROBIN")
		b.want(501, newPool, "listener_id", listener, "PROXY", "SOURCE_IP_PORT")
		pool := b.change(201, newPool, "listener_id", listener, "TCP", "SOURCE_IP_PORT").get("pool.id")
		b.change(202, setMembers, pool, "10.0.7.1", b.subnet, "")
		b.want(501, newMonitor, pool, "HTTP")
		b.want(501, setMembers, pool, "10.0.7.1", b.subnet, `,"monitor_port":31000`)
	})
}

func TestAListenerCanBeMadeDisabled(t *testing.T) {
	onBoth(t, func(s *session) {
		for _, provider := range []string{"amphora", "ovn"} {
			b, _ := s.newBalancer(provider, `"name":"closed"`)
			b.settle()
			listener := b.change(201, newListener, b.id, "TCP", `,"admin_state_up":false`).get("listener.id")
			b.want(200, "GET lbaas/listeners/%s", listener).has("listener.admin_state_up", "false")
			b.change(200, `PUT lbaas/listeners/%s {"listener":{"admin_state_up":true,"tags":["a"]}}`, listener)
			b.want(200, "GET lbaas/listeners/%s", listener).
				has("listener.admin_state_up", "true", "listener.provisioning_status", "ACTIVE")
		}
	})
}

// The controller reads a pool's members again only when these timestamps have moved.
func TestAWriteToMembersMovesTheTimestampsOfItsParents(t *testing.T) {
	onBoth(t, func(s *session) {
		for provider, method := range map[string]string{"amphora": "ROUND_ROBIN", "ovn": "SOURCE_IP_PORT"} {
			b, _ := s.newBalancer(provider, `"name":"dated"`)
			b.settle()
			listener := b.change(201, newListener, b.id, "TCP", "").get("listener.id")
			pool := b.change(201, newPool, "listener_id", listener, "TCP", method).get("pool.id")
			times := func() (string, string) {
				return b.settle().get("loadbalancer.updated_at"),
					b.want(200, "GET lbaas/pools/%s", pool).get("pool.updated_at")
			}
			for _, address := range []string{"10.0.7.1", "10.0.7.2"} {
				lbBefore, poolBefore := times()
				time.Sleep(1100 * time.Millisecond)
				b.change(202, setMembers, pool, address, b.subnet, "")
				if lbAfter, poolAfter := times(); lbAfter == lbBefore || poolAfter == poolBefore {
					s.Errorf("%s: updated_at went from %s and %s to %s and %s",
						provider, lbBefore, poolBefore, lbAfter, poolAfter)
				}
			}
		}
	})
}
