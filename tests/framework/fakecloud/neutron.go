package fakecloud

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Meta is what all of Neutron's resources have.
type Meta struct {
	ID             string   `json:"id"`
	ProjectID      string   `json:"project_id"`
	TenantID       string   `json:"tenant_id"`
	Description    string   `json:"description"`
	Tags           []string `json:"tags"`
	CreatedAt      string   `json:"created_at"`
	UpdatedAt      string   `json:"updated_at"`
	RevisionNumber int      `json:"revision_number"`
}

func (m *Meta) meta() *Meta { return m }

func (c *Cloud) newMeta(id, project string) Meta {
	now := c.timestamp(zuluSeconds)
	return Meta{ID: id, ProjectID: project, TenantID: project, Tags: []string{}, CreatedAt: now, UpdatedAt: now}
}

func (c *Cloud) revise(m *Meta) {
	m.RevisionNumber++
	m.UpdatedAt = c.timestamp(zuluSeconds)
}

// maxNeutronTag is the limit of older releases, which the product must also serve.
const maxNeutronTag = 60

// neutronKind serves what is alike for every Neutron resource: reads, lists and tags.
type neutronKind[T any] struct {
	path, singular, title string
	table                 func(*State) *Table[T]
	filters               map[string]func(*T, []string) bool
}

func metaOf[T any](resource *T) *Meta { return any(resource).(interface{ meta() *Meta }).meta() }

func (k neutronKind[T]) find(r *call, id string) (*T, error) {
	if found := k.table(&r.state).visible(r.who, id); found != nil {
		return found, nil
	}
	exception := strings.ReplaceAll(k.title, " ", "") + "NotFound"
	return nil, neutronError(http.StatusNotFound, exception, "%s %s could not be found.", k.title, id)
}

// writable finds the resource in the path, provided that it is ours and has the revision asked for.
func (k neutronKind[T]) writable(r *call) (*T, error) {
	found, err := k.find(r, r.args[0])
	if err != nil {
		return nil, err
	}
	meta := metaOf(found)
	if !r.who.sees(meta.ProjectID) {
		return nil, neutronError(http.StatusForbidden, "PolicyNotAuthorized",
			"rule:update_%s is disallowed by policy", k.singular)
	}
	wanted, guarded := strings.CutPrefix(r.header.Get("If-Match"), "revision_number=")
	if guarded && wanted != strconv.Itoa(meta.RevisionNumber) {
		return nil, neutronError(http.StatusPreconditionFailed, "RevisionNumberConstraintFailed",
			"Constrained to %s, but current revision is %d", wanted, meta.RevisionNumber)
	}
	return found, nil
}

// change adapts a function that edits or deletes the resource in the path.
func (k neutronKind[T]) change(edit func(*call, *T) error) handler {
	return func(r *call) (any, error) {
		found, err := k.writable(r)
		if err == nil {
			err = edit(r, found)
		}
		if err != nil || r.Method == http.MethodDelete {
			return nil, err
		}
		return object{k.singular: found}, nil
	}
}

func (k neutronKind[T]) routes() []route {
	return []route{
		on("GET "+k.path, http.StatusOK, func(r *call) (any, error) {
			return listing[T]{key: k.singular + "s", rows: k.table(&r.state).rows, filters: k.filters}.serve(r)
		}),
		on("GET "+k.path+"/*", http.StatusOK, func(r *call) (any, error) {
			found, err := k.find(r, r.args[0])
			return object{k.singular: found}, err
		}),
		on("GET "+k.path+"/*/tags", http.StatusOK, func(r *call) (any, error) {
			found, err := k.find(r, r.args[0])
			if err != nil {
				return nil, err
			}
			return object{"tags": metaOf(found).Tags}, nil
		}),
		on("PUT "+k.path+"/*/tags", http.StatusOK, k.retag),
		on("PUT "+k.path+"/*/tags/*", http.StatusCreated, k.retag),
		on("DELETE "+k.path+"/*/tags/*", http.StatusNoContent, k.retag),
	}
}

func (k neutronKind[T]) retag(r *call) (any, error) {
	found, err := k.writable(r)
	if err != nil {
		return nil, err
	}
	meta := metaOf(found)
	tags, err := r.editTags(meta.Tags, maxNeutronTag)
	if err != nil {
		return nil, err
	}
	meta.Tags = tags
	r.revise(meta)
	if len(r.args) > 1 {
		return nil, nil
	}
	return object{"tags": tags}, nil
}

// editTags carries out a request to .../tags or .../tags/TAG, which Nova and Neutron share.
func (r *call) editTags(tags []string, maxLength int) ([]string, error) {
	switch {
	case len(r.args) == 1:
		var body struct{ Tags []string }
		if err := json.Unmarshal([]byte(r.Body), &body); err != nil || body.Tags == nil {
			return nil, invalid("Invalid tags body")
		}
		tags = body.Tags
	case r.Method == http.MethodPut:
		tags = append(without(tags, r.args[1]), r.args[1])
	case slices.Contains(tags, r.args[1]):
		tags = without(tags, r.args[1])
	default:
		return nil, neutronError(http.StatusNotFound, "TagNotFound", "Tag %s could not be found.", r.args[1])
	}
	return tags, r.checkTags(tags, maxLength)
}

func (r *call) checkTags(tags []string, maxLength int) error {
	for _, tag := range tags {
		if tag == "" || len([]rune(tag)) > maxLength || r.Service == Compute && strings.ContainsAny(tag, ",/") {
			return invalid("Invalid input for field/attribute tags. Value: '%s'. The limit is %d characters.",
				tag, maxLength)
		}
	}
	return nil
}

func (c *Cloud) checkNeutronQuota(quota Quota, wanted func() int) error {
	if c.options.exceeds(quota, wanted) {
		return neutronError(http.StatusConflict, "OverQuota", "Quota exceeded for resources: ['%s'].", quota)
	}
	return nil
}

func neutronRoutes() []route {
	return slices.Concat(networkRoutes(), portRoutes(), routerRoutes(), floatingIPRoutes(),
		securityGroupRoutes(), []route{
			neutronQuotaRoute(),
			on("GET extensions", http.StatusOK, func(r *call) (any, error) {
				var all []object
				for _, alias := range r.extensions() {
					all = append(all, object{"alias": alias, "name": alias})
				}
				return object{"extensions": all}, nil
			}),
			on("GET extensions/*", http.StatusOK, func(r *call) (any, error) {
				if !r.hasExtension(r.args[0]) {
					return nil, notFound("Extension with alias %s does not exist", r.args[0])
				}
				return object{"extension": object{"alias": r.args[0], "name": r.args[0]}}, nil
			}),
		})
}

func (c *Cloud) extensions() []string {
	all := strings.Fields(`allowed-address-pairs external-net extraroute extraroute-atomic filter-validation
		fip-port-details pagination port-security port-security-groups-filtering revision-if-match router security-group
		standard-attr-description standard-attr-revisions standard-attr-tag standard-attr-timestamp
		trunk trunk-details`)
	return slices.DeleteFunc(all, func(alias string) bool {
		return slices.Contains(c.options.WithoutExtensions, alias)
	})
}

func (c *Cloud) hasExtension(alias string) bool { return slices.Contains(c.extensions(), alias) }
