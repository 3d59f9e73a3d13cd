package securitygroup

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

const groupPrefix = "lb-sg-"

// What a rule is for, as its description begins.
const (
	forNodes = "Node port"
	forVIP   = "Service port"
)

// groupName is that of cloud-provider-openstack. It holds the Service's UID, so unlike other
// names it proves ownership.
func groupName(owner ownership.Owner) string {
	return ownership.Cut(groupPrefix+owner.UID+"-"+owner.Namespace+"-"+owner.Name, ownership.MaxText)
}

// groupNames gives the Service's name, then the one from before a restore.
func groupNames(access model.Access) []string {
	names := []string{groupName(access.Owner)}
	if access.FormerUID != "" {
		names = append(names, groupName(formerOwner(access)))
	}
	return names
}

func formerOwner(access model.Access) ownership.Owner {
	former := access.Owner
	former.UID = access.FormerUID
	return former
}

// groupDescription records adoptedUntil unless that is zero.
func groupDescription(owner ownership.Owner, cluster ownership.Cluster, adoptedUntil time.Time) string {
	text := fmt.Sprintf("Security Group for %s Service LoadBalancer in cluster %s", owner, cluster.Name)
	if !adoptedUntil.IsZero() {
		// It leads, because a long description is cut from the end.
		text = "Rules up to " + adoptedUntil.UTC().Format(time.RFC3339) + " adopted. " + text
	}
	return owner.Stamp(cluster).Describe(text)
}

var adoptionPattern = regexp.MustCompile(`^Rules up to (\S+) adopted\. `)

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
