// Package plan shows what the controllers would do next, from their own planners, and writes
// nothing.
package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	groupplan "github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/cli/installation"
)

const pausedNote = "It is paused: no step is taken until the annotation " + annotation.Pause + " is removed."

// Step is one write to the cloud.
type Step struct {
	Summary string      `json:"summary"`
	Class   model.Class `json:"class"`
}

// Object is the plan for one Service or InstanceGroup.
type Object struct {
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	Steps []Step `json:"steps"`
	// Notes are what the controller would say in Events, and why the steps may not be all.
	Notes []string `json:"notes,omitempty"`
	// Closed is why the controller would close the Service's ports, or keep them closed.
	Closed string `json:"closed,omitempty"`
	// Error is why the controller cannot do what the object asks.
	Error string `json:"error,omitempty"`
	// Unchecked says what the plugin's user may not read, so that steps may be missing.
	Unchecked []string `json:"unchecked,omitempty"`
	// Busy is set while the cloud is at work on the object, which may hide further steps.
	Busy bool `json:"busy,omitempty"`
}

// Report holds an Object for each one asked about, with or without steps.
type Report struct {
	Objects []Object `json:"objects"`
}

// InSync reports whether the controllers would do nothing.
func (r Report) InSync() bool {
	return !slices.ContainsFunc(r.Objects, func(o Object) bool { return !o.Unchanged() })
}

// Unchanged reports whether the cloud matches the object.
func (o Object) Unchanged() bool {
	return len(o.Steps)+len(o.Unchecked) == 0 && o.Error == "" && o.Closed == "" && !o.Busy
}

// Run plans for the proposal or, if that is nil, for the live objects. A namespace leaves out
// the live Services of the others, and the instance groups.
func Run(ctx context.Context, s *installation.Installation, proposal *Proposal, namespace string) (Report, error) {
	balancers, err := s.Balancers(ctx)
	if err != nil {
		return Report{}, err
	}
	groups, err := s.Kube.Groups(ctx)
	if err != nil {
		return Report{}, err
	}
	if proposal == nil {
		proposal = &Proposal{}
		for _, service := range balancers.Services {
			if balancers.Concerns(service) && (namespace == "" || namespace == service.Namespace) {
				proposal.services = append(proposal.services, service)
			}
		}
		if namespace == "" {
			proposal.groups = groups
		}
	}
	report := Report{Objects: []Object{}}
	previews, err := balancers.Previews(ctx, proposal.services)
	if err != nil {
		return Report{}, err
	}
	for _, service := range proposal.services {
		preview := previews[service.UID]
		if installation.IsUnread(preview.Err) {
			return Report{}, fmt.Errorf("cannot plan for Service %s/%s: %w",
				service.Namespace, service.Name, preview.Err)
		}
		report.Objects = append(report.Objects, describeService(balancers, service, preview))
	}
	if len(proposal.groups) == 0 {
		return report, ctx.Err()
	}
	nodes, err := s.Kube.Nodes(ctx)
	if err != nil {
		return Report{}, err
	}
	engine := instancegroup.NewEngine(s.Cloud(), s.Manager.Config, s.Cluster)
	for _, group := range proposal.groups {
		next, err := engine.Plan(ctx, group, groups, nodes)
		report.Objects = append(report.Objects, describeGroup(group, next, err))
	}
	return report, ctx.Err()
}

// isUnmet reports whether a notice says that something which the Service asks for will not be done.
func isUnmet(notice model.Notice) bool {
	return notice.Type == v1.EventTypeWarning && slices.Contains([]string{
		"LoadBalancerSettingFixed", "LoadBalancerNotAdopted", "LoadBalancerInError", "LoadBalancerStuck",
		"LoadBalancerAvailabilityZonesIgnored", "LoadBalancerLbMethodUnknown", "UnAvailableLoadBalancer",
		"LoadBalancerReplacementWaiting",
	}, notice.Reason)
}

func describeService(balancers *installation.Balancers, service *v1.Service, preview installation.Preview) Object {
	o := Object{Kind: "Service", Name: service.Namespace + "/" + service.Name, Steps: []Step{}}
	if !balancers.Concerns(service) {
		o.Notes = []string{"The controller manager does not serve it."}
		return o
	}
	if o.Closed, o.Unchecked = preview.Closed, preview.Unchecked; preview.Err != nil {
		o.Error = preview.Err.Error()
	}
	for _, step := range preview.Steps {
		o.Steps = append(o.Steps, Step{step.Summary, step.Class})
	}
	for _, notice := range preview.Notices {
		switch {
		case isUnmet(notice):
			o.Error = strings.TrimPrefix(o.Error+"\n"+notice.Message, "\n")
		case o.Closed == "" || !strings.Contains(notice.Message, o.Closed):
			o.Notes = append(o.Notes, notice.Type+": "+notice.Message)
		}
	}
	if o.Busy = preview.Waiting != ""; o.Busy {
		o.Notes = append(o.Notes, "More steps may follow the wait for "+preview.Waiting+".")
	}
	if annotation.Paused(service) {
		o.Notes = append(o.Notes, pausedNote)
	}
	return o
}

func describeGroup(group *v1alpha1.InstanceGroup, next groupplan.Plan, err error) Object {
	o := Object{Kind: v1alpha1.Kind, Name: group.Name, Steps: []Step{}, Notes: next.Notes(), Error: next.Conflict}
	// The notes tell of work that has no step yet, such as a roll.
	o.Busy = len(o.Notes) > 0 && len(next.Steps) == 0
	if instancegroup.Paused(group) {
		o.Notes = append(o.Notes, pausedNote)
	}
	if err != nil {
		o.Error = err.Error()
	}
	for _, step := range next.Steps {
		o.Steps = append(o.Steps, Step{step.String(), groupStepClass(step)})
	}
	return o
}

func groupStepClass(step groupplan.Step) model.Class {
	switch step.Action {
	case groupplan.DrainNode, groupplan.DeleteServer, groupplan.DeleteFloatingIP:
		return model.Resets
	default:
		return model.Seamless
	}
}
