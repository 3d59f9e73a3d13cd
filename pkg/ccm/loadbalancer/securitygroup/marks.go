package securitygroup

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// groupNames gives the Service's name, then the one from before a restore.
func groupNames(access model.Access) []string {
	names := []string{model.GroupName(access.Owner)}
	if access.FormerUID != "" {
		names = append(names, model.GroupName(formerOwner(access)))
	}
	return names
}

func formerOwner(access model.Access) ownership.Owner {
	former := access.Owner
	former.UID = access.FormerUID
	return former
}

// groupDescription records adoptedUntil unless that is zero.
func groupDescription(id model.Identity, adoptedUntil time.Time) string {
	end := "Service LoadBalancer in cluster " + id.Cluster.Name
	if !adoptedUntil.IsZero() {
		end = "(rules up to " + adoptedUntil.UTC().Format(time.RFC3339) + " adopted) " + end
	}
	return id.Owner.Stamp(id.Cluster).Between("Security Group for ", id.Owner.String(), end)
}

// adoptionPattern also matches format 1, where the date starts the description.
var adoptionPattern = regexp.MustCompile(`(?:^R|\(r)ules up to (\S+) adopted`)

// adoptedUntil dates the last rule that cloud-provider-openstack made in the group. A rule cannot
// be marked afterwards, so its age is what tells it from one added by hand since.
func adoptedUntil(group neutron.SecurityGroup) time.Time {
	var until time.Time
	if _, stamped := ownership.ParseStamp(group.Description); !stamped {
		for _, rule := range group.Rules {
			if rule.CreatedAt.After(until) {
				until = rule.CreatedAt.Time
			}
		}
	} else if match := adoptionPattern.FindStringSubmatch(group.Description); match != nil {
		until, _ = time.Parse(time.RFC3339, match[1])
	}
	return until
}

// inherited reports whether cloud-provider-openstack made the rule.
func inherited(rule neutron.Rule, until time.Time) bool {
	_, plain := openingOf(rule)
	return plain && rule.Description == "" && !until.IsZero() && !rule.CreatedAt.After(until)
}

// builtIn reports whether Neutron made the rule along with a group of ours. We tag a group once
// those are gone.
func builtIn(rule neutron.Rule, group neutron.SecurityGroup) bool {
	_, ours := ownership.ParseStamp(group.Description)
	_, marked := ownership.ParseStamp(rule.Description)
	tagged := slices.ContainsFunc(group.Tags, func(tag string) bool {
		return strings.HasPrefix(tag, ownership.TagPrefix)
	})
	return ours && !marked && !tagged && !adoptionPattern.MatchString(group.Description) &&
		rule.CreatedAt.Sub(group.CreatedAt.Time) < 5*time.Second
}
