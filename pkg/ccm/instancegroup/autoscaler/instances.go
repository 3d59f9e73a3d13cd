package autoscaler

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler/protocol"
	"github.com/moorline/moorline/pkg/ccm/providerid"
	"github.com/moorline/moorline/pkg/setting"
)

// placeholderPrefix starts the ID of a member that has no server, by which the autoscaler can give it up.
const placeholderPrefix = "moorline://"

func memberOf(group *v1alpha1.InstanceGroup, node *protocol.Node) (v1alpha1.Member, bool) {
	id, _ := providerid.Parse(node.GetProviderId())
	at := slices.IndexFunc(group.Status.Members, func(m v1alpha1.Member) bool {
		return id.Server != "" && id.Server == m.ServerID || node.GetProviderId() == placeholderPrefix+m.Name
	})
	if at < 0 {
		return v1alpha1.Member{}, false
	}
	return group.Status.Members[at], true
}

// leaving is true from the edit that removes a member, before the controller has seen that.
func leaving(group *v1alpha1.InstanceGroup, m v1alpha1.Member) bool {
	return m.Phase == v1alpha1.Removing ||
		slices.Contains(setting.Split(group.Annotations[v1alpha1.RemoveAnnotation]), m.Name)
}

// NodeGroupNodes lists a group's members, with the reason for each that cannot be built.
func (s *Service) NodeGroupNodes(ctx context.Context, query *protocol.GroupQuery) (*protocol.InstanceList, error) {
	group, err := s.group(ctx, query.GetGroup())
	if err != nil {
		return nil, err
	}
	region := ""
	if s.Regional {
		identity, err := s.Cloud.Identity(ctx)
		if err != nil {
			return nil, err
		}
		region = identity.Region
	}
	surge := -int(group.Spec.Replicas)
	for _, m := range group.Status.Members {
		if !leaving(group, m) {
			surge++
		}
	}
	list := &protocol.InstanceList{}
	for _, m := range slices.Backward(group.Status.Members) {
		// The autoscaler would give up a rolling update's failed server, and lower replicas for it.
		if surge > 0 && m.Node == "" && !leaving(group, m) {
			surge--
			continue
		}
		instance := &protocol.Instance{ProviderId: m.ProviderID, Status: statusOf(group, m)}
		switch {
		case m.ServerID == "":
			instance.ProviderId = placeholderPrefix + m.Name
		case m.ProviderID == "":
			instance.ProviderId = providerid.ID{Region: region, Server: m.ServerID}.String()
		}
		list.Instances = append(list.Instances, instance)
	}
	return list, nil
}

func statusOf(group *v1alpha1.InstanceGroup, m v1alpha1.Member) *protocol.Status {
	switch {
	case leaving(group, m):
		return &protocol.Status{State: protocol.Status_DELETING}
	case m.Phase == v1alpha1.Running, m.Phase == v1alpha1.Impaired:
		return &protocol.Status{State: protocol.Status_RUNNING}
	}
	return &protocol.Status{State: protocol.Status_CREATING, Failure: failureOf(group, m)}
}

// failureOf makes the autoscaler give the member up and try another group.
func failureOf(group *v1alpha1.InstanceGroup, m v1alpha1.Member) *protocol.Failure {
	const outOfResources, other = protocol.Failure_OUT_OF_RESOURCES, protocol.Failure_OTHER
	backoff, ready := group.Status.QuotaBackoff, meta.FindStatusCondition(group.Status.Conditions, v1alpha1.Ready)
	switch {
	// Nova tells this fault from the others only in words.
	case m.Phase == v1alpha1.Failed && strings.Contains(m.Message, "No valid host"):
		return &protocol.Failure{Code: "NoValidHost", Message: m.Message, Class: outOfResources}
	case m.Phase == v1alpha1.Failed:
		return &protocol.Failure{Code: instancegroup.ReasonServerFailed, Message: m.Message, Class: other}
	case m.Phase != v1alpha1.Pending || ready == nil:
	case backoff != nil:
		return &protocol.Failure{Code: backoff.Reason, Message: backoff.Message, Class: outOfResources}
	case ready.Reason == instancegroup.ReasonInvalidSpec,
		ready.Reason == instancegroup.ReasonServerFailed && m.Message != "":
		return &protocol.Failure{Code: ready.Reason, Message: ready.Message, Class: other}
	}
	return nil
}
