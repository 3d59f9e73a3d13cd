// Package plan shows what the controllers would do next, from their own planners, and writes
// nothing.
package plan

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	groupplan "github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/cli/installation"
)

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
	// Error is why the controller would stop.
	Error string `json:"error,omitempty"`
	// Busy is set while the cloud is at work on the object, which may hide further steps.
	Busy bool `json:"busy,omitempty"`
}

// Report holds an Object for each one asked about, with or without steps.
type Report struct {
	Objects []Object `json:"objects"`
}

// Settled reports whether the controllers would do nothing.
func (r Report) Settled() bool {
	return !slices.ContainsFunc(r.Objects, func(o Object) bool { return len(o.Steps) > 0 || o.Error != "" || o.Busy })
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
	for _, service := range proposal.services {
		report.Objects = append(report.Objects, planService(ctx, balancers, service))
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

func planService(ctx context.Context, balancers *installation.Balancers, service *v1.Service) Object {
	o := Object{Kind: "Service", Name: service.Namespace + "/" + service.Name, Steps: []Step{}}
	if !balancers.Concerns(service) {
		o.Notes = []string{"The controller manager does not serve it."}
		return o
	}
	preview, err := balancers.Preview(ctx, service)
	if err != nil {
		o.Error = err.Error()
	}
	for _, step := range preview.Steps {
		o.Steps = append(o.Steps, Step{step.Summary, step.Class})
	}
	for _, notice := range preview.Notices {
		o.Notes = append(o.Notes, notice.Type+": "+notice.Message)
	}
	if o.Busy = preview.Waiting != ""; o.Busy {
		o.Notes = append(o.Notes, "More steps may follow the wait for "+preview.Waiting+".")
	}
	if annotation.Paused(service) {
		o.Notes = append(o.Notes,
			"It is paused: no step is taken until the annotation "+annotation.Pause+" is removed.")
	}
	return o
}

func describeGroup(group *v1alpha1.InstanceGroup, next groupplan.Plan, err error) Object {
	o := Object{Kind: v1alpha1.Kind, Name: group.Name, Steps: []Step{}, Notes: next.Failures, Error: next.Conflict}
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
