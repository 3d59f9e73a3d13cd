package contract

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/moorline/moorline/pkg/openstack"
)

func TestPorts(t *testing.T) {
	onBoth(t, func(s *session) {
		n := s.neutron()
		network, group := n.idOf("networks", "private"), n.idOf("security-groups", "default")
		n.want(200, "GET subnets?network_id=%s&ip_version=6", network).has("subnets.#", "1",
			"subnets.0.name", "private-v6")
		n.want(200, "GET networks?router:external=true").has("networks.0.name", "public")
		n.want(404, "GET ports/%s", missingID).has("NeutronError.type", "PortNotFound").is(openstack.NotFound)
		n.want(404, "GET no-such-things").has("NeutronError.type", "HTTPNotFound")
		n.want(400, "GET ports?colour=red")
		n.want(400, `POST ports {"port":{"network_id":%q,"colour":"red"}}`, network)
		n.want(400, `POST ports {"port":{"network_id":%q,"description":%q}}`, network, strings.Repeat("x", 256))

		id, port := n.create(201, "ports",
			`{"port":{"network_id":%q,"name":"contract","device_id":"d1","tags":["early"]}}`, network)
		port.has("port.fixed_ips.#", "2", "port.security_groups.0", group, "port.status", "DOWN",
			"port.revision_number", "1")
		n.want(200, "GET ports/%s", id).has("port.tags.#", "0")
		second, _ := n.create(201, "ports", `{"port":{"network_id":%q,"name":"contract","device_id":"d2"}}`, network)
		n.want(200, "GET ports?device_id=d1&device_id=d2").has("ports.#", "2", "ports_links", absent)
		n.want(200, "GET ports?name=contract&limit=2").has("ports_links.0.rel", "next")
		n.want(200, "GET ports?device_id=d1&fields=id").has("ports.0.id", id, "ports.0.name", absent)
		n.want(200, "GET ports?fixed_ips=ip_address%%3D%s", port.get("port.fixed_ips.0.ip_address")).has("ports.#", "1")
		n.want(404, "GET ports?limit=1&marker=%s", missingID)

		n.want(200, `PUT ports/%s/tags {"tags":["a","b"]}`, id)
		n.want(201, "PUT ports/%s/tags/a", second)
		n.want(200, "GET ports?tags=a,b").has("ports.#", "1")
		n.want(200, "GET ports?tags-any=a,b").has("ports.#", "2")
		n.want(404, "DELETE ports/%s/tags/b", second)

		guarded := n
		guarded.header = http.Header{
			"If-Match": {"revision_number=" + n.want(200, "GET ports/%s", id).get("port.revision_number")},
		}
		guarded.want(200, `PUT ports/%s {"port":{"allowed_address_pairs":[{"ip_address":"10.244.1.0/24"}]}}`, id).
			has("port.allowed_address_pairs.0.mac_address", port.get("port.mac_address"))
		guarded.want(412, `PUT ports/%s {"port":{"security_groups":[]}}`, id).is(openstack.Stale)
		n.want(404, `PUT ports/%s {"port":{"security_groups":[%q]}}`, id, missingID).has("NeutronError.type",
			"SecurityGroupNotFound")
		n.want(400, `PUT ports/%s {"port":{"security_groups":[%q,%[2]q]}}`, id, group)
		n.want(400, `PUT ports/%s {"port":{"allowed_address_pairs":[%s,%[2]s]}}`, id, `{"ip_address":"10.9.0.0/24"}`)
	})
}

func TestPortTagsAndLimits(t *testing.T) {
	onBoth(t, func(s *session) {
		n := s.neutron()
		id, _ := n.create(201, "ports", `{"port":{"network_id":%q}}`, n.idOf("networks", "private"))
		const tag = "moorline.io:route=ae0bec9e9d33:10.244.0.0_24"
		n.want(201, "PUT ports/%s/tags/%s", id, tag)
		n.want(200, "GET ports/%s", id).has("port.revision_number", "2")
		n.want(201, "PUT ports/%s/tags/%s", id, tag)
		n.want(200, "GET ports?id=%s&fields=id&fields=tags&fields=fixed_ips", id).
			has("ports.0.tags.#", "1", "ports.0.tags.0", tag, "ports.0.fixed_ips.#", "2")
		n.want(204, "DELETE ports/%s/tags/%s", id, tag)
		n.want(404, "DELETE ports/%s/tags/%s", id, tag).is(openstack.NotFound)

		var pairs []string
		for i := range 11 {
			pairs = append(pairs, fmt.Sprintf(`{"ip_address":"192.0.2.%d"}`, i+1))
		}
		n.want(400, `PUT ports/%s {"port":{"allowed_address_pairs":[%s]}}`, id, strings.Join(pairs, ",")).
			has("NeutronError.message",
				"The number of allowed address pair exceeds the maximum 10.").is(openstack.Quota)
	})
}

func TestSecurityGroups(t *testing.T) {
	onBoth(t, func(s *session) {
		n := s.neutron()
		n.want(400, `POST security-groups {"security_group":{"name":"contract","tags":["a"]}}`)
		group, created := n.create(201, "security-groups", `{"security_group":{"name":"contract","description":"d"}}`)
		created.has("security_group.security_group_rules.#", "2")
		const rule = `POST security-group-rules {"security_group_rule":{"security_group_id":%q,"direction":"ingress",` +
			`"protocol":"TCP","port_range_min":80,"port_range_max":80,"remote_ip_prefix":%q,"description":%q}}`
		id := n.want(201, rule, group, "10.1.2.3/8", "one").
			has("security_group_rule.protocol", "tcp", "security_group_rule.remote_ip_prefix",
				"10.1.2.3/8").get("security_group_rule.id")
		n.want(409, rule, group, "10.1.2.3/8", "two").has("NeutronError.type", "SecurityGroupRuleExists")
		n.want(400, rule, group, "2001:db8::/64", "")
		n.want(201, rule, group, "0.0.0.0/0", "")
		n.want(409, `POST security-group-rules {"security_group_rule":{"security_group_id":%q,"direction":"ingress",`+
			`"protocol":"tcp","port_range_min":80,"port_range_max":80}}`, group)
		n.want(201, `POST security-group-rules {"security_group_rules":[`+
			`{"security_group_id":%q,"direction":"ingress","protocol":"udp"},`+
			`{"security_group_id":%[1]q,"direction":"ingress","protocol":"sctp"}]}`, group)
		n.want(204, "DELETE security-group-rules/%s", id)
		n.want(404, "DELETE security-group-rules/%s", id).is(openstack.NotFound)
		n.want(200, "GET security-groups/%s", group).has("security_group.security_group_rules.#", "5")

		n.create(201, "ports", `{"port":{"network_id":%q,"security_groups":[%q]}}`,
			n.idOf("networks", "private"), group)
		n.want(200, "GET ports?security_groups=%s", group).has("ports.#", "1")
		n.want(409, "DELETE security-groups/%s", group).has("NeutronError.type", "SecurityGroupInUse")
	})
}

func TestFloatingIPs(t *testing.T) {
	onBoth(t, func(s *session) {
		n := s.neutron()
		public, private := n.idOf("networks", "public"), n.idOf("networks", "private")
		n.want(200, "GET subnets?network_id=%s", public).has("subnets.#", byRelease(s, "0", "2"))
		n.want(400, `POST floatingips {"floatingip":{"floating_network_id":%q}}`, private)
		n.want(403, `POST floatingips {"floatingip":{"floating_network_id":%q,"floating_ip_address":"198.18.9.9"}}`,
			public).is(openstack.Forbidden)
		first, _ := n.create(201, "ports", `{"port":{"network_id":%q}}`, private)
		second, _ := n.create(201, "ports", `{"port":{"network_id":%q}}`, private)
		bound, _ := n.create(201, "floatingips",
			`{"floatingip":{"floating_network_id":%q,"port_id":%q,"description":"contract"}}`, public, first)
		spare, created := n.create(201, "floatingips", `{"floatingip":{"floating_network_id":%q}}`, public)
		created.has("floatingip.port_id", null, "floatingip.status", "DOWN")
		n.want(200, "GET floatingips?description=contract").has("floatingips.#", "1")
		n.want(409, `PUT floatingips/%s {"floatingip":{"port_id":%q}}`, spare, first).has("NeutronError.type",
			"FloatingIPPortAlreadyAssociated")
		n.want(200, `PUT floatingips/%s {"floatingip":{"description":"renamed"}}`, bound).has("floatingip.port_id",
			first)
		n.want(200, `PUT floatingips/%s {"floatingip":{"port_id":%q}}`, bound, second).has("floatingip.port_id", second)
		n.want(204, "DELETE ports/%s", second)
		n.want(200, "GET floatingips/%s", bound).has("floatingip.port_id", null)
	})
}

func TestRouterRoutes(t *testing.T) {
	onBoth(t, func(s *session) {
		n := s.neutron()
		router := n.idOf("routers", "router")
		const change = `PUT routers/%s/%s_extraroutes {"router":{"routes":[{"destination":%q,"nexthop":%q}]}}`
		s.undo = append(s.undo, func() { s.neutron().want(200, change, router, "remove", "10.244.9.0/24", "10.0.9.9") })
		n.want(200, change, router, "add", "10.244.9.0/24", "10.0.9.9").has("router.routes.#", "1")
		n.want(200, change, router, "add", "10.244.9.0/24", "10.0.9.9").has("router.routes.#", "1")
		n.want(200, change, router, "add", "10.244.9.0/24", "10.0.9.8").has("router.routes.#", "2")
		n.want(200, change, router, "remove", "10.244.9.0/24", "10.0.9.8").has("router.routes.#", "1")
		n.want(200, change, router, "remove", "10.244.9.0/24", "10.0.9.8").has("router.routes.#", "1")
		n.want(400, change, router, "add", "10.244.9.0/24", "192.168.0.1").has("NeutronError.type", "InvalidRoutes")
		n.want(200, change, router, "add", "10.244.9.1/24", "10.0.9.9")
		n.want(200, change, router, "remove", "10.244.9.1/24", "10.0.9.9").has("router.routes.#", "1")
		n.header = http.Header{"If-Match": {"revision_number=0"}}
		n.want(412, `PUT routers/%s {"router":{"routes":[]}}`, router)
	})
}
