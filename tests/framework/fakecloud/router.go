package fakecloud

import (
	"net/http"
	"net/netip"
	"slices"
)

// Router is a Neutron router.
type Router struct {
	Meta
	Name    string   `json:"name"`
	Status  string   `json:"status"`
	Gateway *Gateway `json:"external_gateway_info"`
	Routes  []Route  `json:"routes"`

	subnets []*Subnet
}

// Gateway is a router's way out.
type Gateway struct {
	NetworkID string `json:"network_id"`
}

// Route is a static route of a router.
type Route struct {
	Destination string `json:"destination"`
	NextHop     string `json:"nexthop"`
}

const routerInterface = "network:router_interface"

func routerRoutes() []route {
	routers := neutronKind[Router]{
		path: "routers", singular: "router", title: "Router",
		table: func(s *State) *Table[Router] { return &s.Routers },
	}
	return append(routers.routes(),
		on("PUT routers/*", http.StatusOK, routers.change(func(r *call, router *Router) error {
			edited := *router
			if _, err := r.decode("router", &edited, "name description routes"); err != nil {
				return err
			}
			return r.saveRouter(router, edited)
		})),
		on("PUT routers/*/add_extraroutes", http.StatusOK, routers.change((*call).changeExtraRoutes)),
		on("PUT routers/*/remove_extraroutes", http.StatusOK, routers.change((*call).changeExtraRoutes)))
}

func (c *Cloud) joinRouter(router *Router, subnet *Subnet) {
	port := c.newPort(router.ProjectID, subnet.NetworkID)
	port.DeviceID, port.DeviceOwner, port.Status, port.PortSecurityEnabled = router.ID, routerInterface,
		statusActive, false
	port.FixedIPs = []FixedIP{{SubnetID: subnet.ID, IPAddress: subnet.GatewayIP}}
	c.markTaken(port.FixedIPs, true)
	c.state.Ports.add(c.now, port.ID, port.ProjectID, port)
	router.subnets = append(router.subnets, subnet)
}

func (r *call) changeExtraRoutes(router *Router) error {
	if !r.hasExtension("extraroute-atomic") && !r.options.Neutron.UnlistedAtomicRoutes {
		return errNoRoute
	}
	var given Router
	if _, err := r.decode("router", &given, "routes"); err != nil {
		return err
	}
	edited := *router
	for _, route := range given.Routes {
		edited.Routes = without(edited.Routes, route)
		if r.segments[2] == "add_extraroutes" {
			edited.Routes = append(edited.Routes, route)
		}
	}
	return r.saveRouter(router, edited)
}

func (r *call) saveRouter(router *Router, edited Router) error {
	if r.options.exceeds(RouterRoutes, func() int { return len(edited.Routes) }) {
		return neutronError(http.StatusBadRequest, "RoutesExhausted",
			"Unable to complete operation for %s. The number of routes exceeds the maximum %d.",
			router.ID, r.options.limit(RouterRoutes))
	}
	for i, route := range edited.Routes {
		if _, err := netip.ParsePrefix(route.Destination); err != nil {
			return invalid("Invalid input for routes. Reason: '%s' is not a recognized CIDR.", route.Destination)
		}
		if slices.Contains(edited.Routes[:i], route) {
			return invalid("Invalid input for routes. Reason: Duplicate hostroute '%v'.", route)
		}
		if !slices.ContainsFunc(router.subnets, func(s *Subnet) bool { return s.contains(route.NextHop) }) {
			return neutronError(http.StatusBadRequest, "InvalidRoutes",
				"Invalid format for routes: %v, the nexthop is not connected with router", edited.Routes)
		}
	}
	*router = edited
	r.revise(&router.Meta)
	return nil
}
