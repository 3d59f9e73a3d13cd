package fakecloud

import (
	"net/http"
	"slices"
	"time"
)

// The provisioning states that lock a load balancer.
const (
	pendingCreate = "PENDING_CREATE"
	pendingUpdate = "PENDING_UPDATE"
	pendingDelete = "PENDING_DELETE"
)

const amphora, ovn = "amphora", "ovn"

// Provisioned is what all of Octavia's resources have.
type Provisioned struct {
	ID                 string   `json:"id"`
	Name               string   `json:"name"`
	ProjectID          string   `json:"project_id"`
	ProvisioningStatus string   `json:"provisioning_status"`
	OperatingStatus    string   `json:"operating_status"`
	AdminStateUp       bool     `json:"admin_state_up"`
	CreatedAt          string   `json:"created_at"`
	UpdatedAt          Nullable `json:"updated_at"`
	Tags               []string `json:"tags"`
}

func (c *Cloud) newProvisioned(project string) Provisioned {
	return Provisioned{
		ID: c.newID(), ProjectID: project, ProvisioningStatus: pendingCreate, OperatingStatus: "OFFLINE",
		AdminStateUp: true, CreatedAt: c.timestamp(bareSeconds), Tags: []string{},
	}
}

func (c *Cloud) setStatus(resource *Provisioned, status string) {
	resource.ProvisioningStatus, resource.UpdatedAt = status, Nullable(c.timestamp(bareSeconds))
	if status == statusActive {
		resource.OperatingStatus = "ONLINE"
	}
}

// withCommon adds the attributes that every Octavia write may have.
func (r *call) withCommon(allowed string) string {
	if r.Method == http.MethodPost {
		allowed += " project_id"
	}
	return allowed + " name admin_state_up" + r.allowedSince(5, "tags")
}

func checkMutable(lb *LoadBalancer) error {
	if lb.ProvisioningStatus != statusActive {
		return conflict("Load Balancer %s is immutable and cannot be updated.", lb.ID)
	}
	return nil
}

// provision locks the load balancer until the children's pending states have run their course.
// If the operation fails, it is the children that show it, and the load balancer is ACTIVE again.
// The function, which may be nil, runs on success.
func (r *call) provision(lb *LoadBalancer, done func(), children ...*Provisioned) {
	r.setStatus(&lb.Provisioned, pendingUpdate)
	r.after(r.options.Delays.LoadBalancerChange, func() {
		outcome := statusActive
		if r.endInError {
			outcome = statusError
		}
		for _, child := range children {
			r.setStatus(child, outcome)
		}
		if done != nil && !r.endInError {
			done()
		}
		if lb.ProvisioningStatus == pendingUpdate {
			r.setStatus(&lb.Provisioned, r.verdict(lb))
		}
	})
}

// provisionIn is provision for a pool's members or monitor.
func (r *call) provisionIn(pool *Pool, lb *LoadBalancer, done func(), children ...*Provisioned) {
	r.touchNowAndLater(pool)
	r.provision(lb, done, children...)
}

// removing returns remove, put off where OVN would report that many removals from the pool as done too early.
func (r *call) removing(count int, lb *LoadBalancer, pool *Pool, remove func()) func() {
	if count < 2 || lb.Provider != ovn || !r.options.Octavia.OVNReportsEarly {
		return remove
	}
	return func() {
		r.after(2*time.Second, func() {
			if r.state.Pools.Get(pool.ID) != nil {
				remove()
				pool.UpdatedAt = Nullable(r.timestamp(bareSeconds))
				lb.UpdatedAt = pool.UpdatedAt
			}
		})
	}
}

// touchNowAndLater moves a pool's time, which Octavia does when a write under it begins and ends.
func (r *call) touchNowAndLater(pool *Pool) {
	touch := func() { pool.UpdatedAt = Nullable(r.timestamp(bareSeconds)) }
	touch()
	r.after(r.options.Delays.LoadBalancerChange, touch)
}

// verdict fails a dual-stack amphora that has source ranges, as Zed's network driver does.
func (r *call) verdict(lb *LoadBalancer) string {
	for _, ref := range lb.Listeners {
		if !r.since(27) && len(lb.AdditionalVIPs) > 0 && len(r.state.Listeners.mustGet(ref.ID).AllowedCIDRs) > 0 {
			return statusError
		}
	}
	return statusActive
}

// findOctavia answers 403 for another project's resource: Octavia does not hide that it exists.
func findOctavia[T any](r *call, table *Table[T], title, id string) (*T, error) {
	if table.Get(id) == nil {
		return nil, notFound("%s %s not found.", title, id)
	}
	if found := table.visible(r.who, id); found != nil {
		return found, nil
	}
	return nil, fail(http.StatusForbidden, "Policy does not allow this request to be performed.")
}

func (c *Cloud) checkOctaviaQuota(quota Quota, wanted func() int) error {
	if c.options.exceeds(quota, wanted) {
		return fail(http.StatusForbidden, "Quota has been met for resources: %s", quota)
	}
	return nil
}

func errUnsupported(what string) error {
	return fail(http.StatusNotImplemented,
		"Provider 'ovn' does not support a requested option: OVN provider does not support %s", what)
}

func errValidation(format string, args ...any) error {
	return invalid("Validation failure: "+format, args...)
}

func checkOneOf(attribute, value string, values ...string) error {
	if !slices.Contains(values, value) {
		return invalid("Invalid input for field/attribute %s. Value: '%s'. Value should be one of: %v",
			attribute, value, values)
	}
	return nil
}

func checkRange(attribute string, value, lowest, highest int) error {
	if value < lowest || value > highest {
		return invalid("Invalid input for field/attribute %s. Value: '%d'. Value should be between %d and %d",
			attribute, value, lowest, highest)
	}
	return nil
}

func checkOctaviaTags(tags []string) error {
	for _, tag := range tags {
		if len([]rune(tag)) > 255 {
			return invalid("Invalid input for field/attribute tags. Value should have a maximum character " +
				"requirement of 255")
		}
	}
	return nil
}

// byParent is the filters by which a child's list is narrowed to its parent.
func byParent[T any](parents func(*T) []Ref, names ...string) map[string]func(*T, []string) bool {
	filters := map[string]func(*T, []string) bool{}
	for _, name := range names {
		filters[name] = func(item *T, values []string) bool { return slices.Contains(values, parents(item)[0].ID) }
	}
	return filters
}

func octaviaFlavors() []string { return []string{"small", "large"} }
func octaviaZones() []string   { return []string{"az1", "az2"} }

func octaviaRoutes() []route {
	return slices.Concat(loadBalancerRoutes(), listenerRoutes(), poolRoutes(), memberRoutes(), monitorRoutes(), []route{
		octaviaQuotaRoute(),
		on("GET lbaas/flavors", http.StatusOK, func(*call) (any, error) {
			var all []object
			for _, id := range octaviaFlavors() {
				all = append(all, object{"id": id, "name": id, "enabled": true})
			}
			return object{"flavors": all, "flavors_links": []object{}}, nil
		}),
		on("GET lbaas/availabilityzones", http.StatusOK, func(*call) (any, error) {
			var all []object
			for _, name := range octaviaZones() {
				all = append(all, object{"name": name, "enabled": true})
			}
			return object{"availability_zones": all, "availability_zones_links": []object{}}, nil
		}),
		on("GET lbaas/providers", http.StatusOK, func(*call) (any, error) {
			return object{"providers": []object{{"name": amphora}, {"name": "octavia"}, {"name": ovn}}}, nil
		}),
	})
}
